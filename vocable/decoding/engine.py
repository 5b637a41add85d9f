"""The decoding engine: runs one small program per row over any step function, as a batch whose rows join and leave."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Hashable, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import torch

from vocable.decoding.cache import Cache, Snapshot
from vocable.layers.packing import Packing

_OPENINGS = 64  # that are remembered


@dataclass(eq=False)
class Job:
    """A program in an engine. Setting `dropped`, from any thread, frees its row at the next step."""

    program: Generator[Any, Any, None]
    opening: Hashable = None
    ask: Any = None
    done: bool = False
    dropped: bool = False
    error: BaseException | None = None


class Engine[Ask: Sized, Reply]:
    """A program is a generator that yields asks and is sent replies, until it returns.

    An ask's length is the number of positions that it adds to its row. `step` answers every row's ask in one pass,
    attending through the packing that it is given. Whoever waits for a job advances all of them.
    """

    def __init__(
        self, step: Callable[[Sequence[Ask], Packing], Sequence[Reply]], rows: int, device: torch.device
    ) -> None:
        self._step, self._rows, self._cache = step, rows, Cache(device)
        self._waiting: deque[Job] = deque()
        self._running: dict[int, Job] = {}
        self._openings: OrderedDict[Hashable, Snapshot] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, program: Generator[Ask, Reply, None], opening: Hashable = None) -> Job:
        """Programs with the same `opening` have the same first ask, and ignore its reply. It is computed once."""
        self._waiting.append(job := Job(program, opening))
        return job

    def advance(self, job: Job) -> bool:
        """Take one step for all rows, unless `job` is done. Returns whether it goes on, or raises what ended it."""
        with self._lock, torch.inference_mode():
            if not job.done:
                self._advance()
        if job.error:
            raise job.error
        return not job.done

    def finish(self, jobs: Sequence[Job]) -> None:
        try:
            for job in jobs:
                while self.advance(job):
                    pass
        finally:
            for job in jobs:
                job.dropped = True

    def _advance(self) -> None:
        try:
            self._admit()
            if slots := sorted(self._running):
                asks = [self._running[slot].ask for slot in slots]
                replies = self._step(asks, self._cache.extend(slots, [len(ask) for ask in asks]))
                for slot, reply in zip(slots, replies, strict=True):
                    self._remember(slot)
                    self._resume(slot, reply)
        except BaseException as error:  # The pass is half done, so no row can go on.
            for job in self._running.values():
                job.done, job.error = True, error
            self._running, self._cache = {}, Cache(self._cache.device)
            raise

    def _admit(self) -> None:
        for slot in [slot for slot, job in self._running.items() if job.dropped]:
            self._end(slot)
        while self._waiting and len(self._running) < self._rows:
            if (job := self._waiting.popleft()).dropped:
                job.done = True
                continue
            slot = next(slot for slot in range(self._rows) if slot not in self._running)
            self._running[slot] = job
            self._resume(slot, None)
            if not job.done and job.opening in self._openings:
                self._openings.move_to_end(job.opening)
                self._cache.restore(slot, self._openings[job.opening])
                job.opening = None
                self._resume(slot, None)

    def _remember(self, slot: int) -> None:
        if (job := self._running[slot]).opening is not None:
            self._openings[job.opening], job.opening = self._cache.snapshot(slot), None
            if len(self._openings) > _OPENINGS:
                self._openings.popitem(last=False)

    def _resume(self, slot: int, reply: Reply | None) -> None:
        job = self._running[slot]
        try:
            job.ask = job.program.send(reply)
        except StopIteration:
            self._end(slot)
        except Exception as error:  # It is this program's alone.
            job.error = error
            self._end(slot)

    def _end(self, slot: int) -> None:
        self._running.pop(slot).done = True
        self._cache.release(slot)
