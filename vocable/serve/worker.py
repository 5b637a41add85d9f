"""The one thread that touches the model.

A job is a generator, and the jobs take turns at `next`. The model's generators share one running batch, so each turn
advances them all.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, Self

from vocable.progress import log

_AHEAD = 4  # items that a job may make before its client has taken them


class Job[T]:
    """The event loop's side of a generator that the worker runs."""

    def __init__(self, items: Generator[T, None, None], wake: Callable[[], None]) -> None:
        self._items, self._wake, self._loop = items, wake, asyncio.get_running_loop()
        self._ready: asyncio.Queue[T | Exception] = asyncio.Queue()
        self._made = self._taken = 0  # Each is written by one thread only.
        self.dropped = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        item = await self._ready.get()
        self._taken += 1
        self._wake()
        if isinstance(item, Exception):
            raise item
        return item

    def drop(self) -> None:
        self.dropped = True
        self._wake()

    @property
    def due(self) -> bool:
        return self.dropped or self._made - self._taken < _AHEAD

    def step(self) -> bool:
        """On the worker: make one item, and say whether there may be more."""
        item: T | Exception
        if self.dropped:
            self._items.close()
            return False
        try:
            item = next(self._items)
        except StopIteration:
            item = StopAsyncIteration()
        except Exception as error:
            item = error
        self._made += 1
        with suppress(RuntimeError):  # The loop has closed, after a forced stop.
            self._loop.call_soon_threadsafe(self._ready.put_nowait, item)
        return not isinstance(item, Exception)


class Worker:
    def __init__(self, most_running: int) -> None:
        self._most, self._changed, self._stopped = most_running, threading.Condition(), False
        self._waiting: deque[Job[Any]] = deque()
        self._running: list[Job[Any]] = []  # The next in turn is first.

    @property
    def load(self) -> dict[str, int]:
        with self._changed:
            return {"running": len(self._running), "waiting": len(self._waiting)}

    def submit[T](self, items: Generator[T, None, None]) -> Job[T]:
        job = Job(items, self._wake)
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()
        return job

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()

    def run(self) -> None:
        """Work on the calling thread until `stop`."""
        while jobs := self._next_jobs():
            while jobs:  # Popped, so that no finished job's audio stays in memory while the worker sleeps.
                self._step(jobs.pop(0))

    def _next_jobs(self) -> list[Job[Any]]:
        """All newcomers, whose clients have heard nothing yet, and then one other, so that no stream starves."""
        with self._changed:
            while not self._stopped:
                due = [job for job in self._running if job.due][:1]
                new = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._most - len(self._running)))]
                self._running += new
                if new or due:
                    return new + due
                self._changed.wait()
        return []

    def _step(self, job: Job[Any]) -> None:
        try:
            goes_on = job.step()
        except Exception:
            log.exception("A dropped request failed to clean up.")
            goes_on = False
        with self._changed:
            self._running.remove(job)
            if goes_on:
                self._running.append(job)

    def _wake(self) -> None:
        with self._changed:
            self._waiting = deque(job for job in self._waiting if not job.dropped)
            self._changed.notify()
