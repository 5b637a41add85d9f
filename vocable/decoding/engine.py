"""The decoding engine: runs one small program per row over any step function, as a batch whose rows join and leave."""

from collections import deque
from collections.abc import Callable, Generator, Sequence, Sized
from typing import Generic, TypeVar

import torch

from vocable.decoding.cache import Cache
from vocable.layers.packing import Packing

Ask = TypeVar("Ask", bound=Sized)
Reply = TypeVar("Reply")


class Engine(Generic[Ask, Reply]):
    """A program is a generator that yields asks and is sent replies, until it returns.

    An ask's length is the number of positions that it adds to its row. `step` answers every row's ask in one pass,
    attending through the packing that it is given.
    """

    def __init__(
        self, step: Callable[[Sequence[Ask], Packing], Sequence[Reply]], rows: int, device: torch.device
    ) -> None:
        self._step = step
        self._cache = Cache(rows, device)
        self._waiting: deque[Generator[Ask, Reply, None]] = deque()
        self._running: dict[int, tuple[Generator[Ask, Reply, None], Ask]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, program: Generator[Ask, Reply, None]) -> None:
        self._waiting.append(program)

    @torch.inference_mode()
    def advance(self) -> None:
        """Fill the free rows with waiting programs, and take one step for all rows."""
        for slot in range(len(self._cache.lengths)):
            if self._waiting and slot not in self._running:
                program = self._waiting.popleft()
                self._running[slot] = program, next(program)
        slots = sorted(self._running)
        asks = [self._running[slot][1] for slot in slots]
        replies = self._step(asks, self._cache.extend(slots, [len(ask) for ask in asks]))
        for slot, reply in zip(slots, replies, strict=True):
            program, _ = self._running.pop(slot)
            try:
                self._running[slot] = program, program.send(reply)
            except StopIteration:
                self._cache.release(slot)
