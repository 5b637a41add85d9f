"""The processes that a launcher started for one job, and how they agree. Alone, a process is the only rank."""

import atexit
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import Tensor, distributed

from vocable.devices import pick_device
from vocable.errors import VocableError
from vocable.launcher import launched

# A rank may wait for as long as another tokenizes its share of a corpus.
_PATIENCE = timedelta(days=30)


@dataclass(frozen=True)
class Ranks:
    """Every rank must make the same calls in the same order. Values travel between CPUs, apart from tensors."""

    device: torch.device
    number: int = 0
    size: int = 1
    group: Any = None

    @property
    def is_first(self) -> bool:
        return self.number == 0

    def waiting(self, patience: timedelta) -> "Ranks":
        """The same ranks, which give up on each other after `patience`."""
        return replace(self, group=_cpu_group(patience)) if self.size > 1 else self

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, in their order."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self.group)
        return values

    def sum(self, *figures: Mapping[str, float]) -> dict[str, float]:
        """The total under each name, over all the given mappings of all ranks."""
        totals: Counter[str] = Counter()
        for given in self.gather(figures):
            for each in given:
                totals.update(each)
        return dict(totals)

    def reduce(self, tensor: Tensor, largest: bool = False) -> Tensor:
        """The sum, or the largest, of a tensor on this rank's device over all ranks. It is written in place."""
        if self.size > 1:
            distributed.all_reduce(tensor, distributed.ReduceOp.MAX if largest else distributed.ReduceOp.SUM)
        return tensor

    def each[T](self, work: Callable[[], T]) -> T:
        """Do `work` on every rank. A user's mistake that one meets is raised on all, so that none is left waiting."""
        try:
            result = work()
        except VocableError as error:
            self.gather(str(error))
            raise
        if message := next(filter(None, self.gather("")), None):
            raise VocableError(message)
        return result

    def first(self, work: Callable[[], Any]) -> Any:
        """Do `work` on the first rank alone, and give its result or its mistake to all."""
        return self.gather(self.each(work if self.is_first else lambda: None))[0]


def join_ranks(device: str | torch.device | None = None) -> Ranks:
    """Meet the launcher's other processes, if there are any, and take this one's own GPU."""
    where = pick_device(device)
    if not launched() or os.environ["WORLD_SIZE"] == "1":
        return Ranks(where)
    if where.type == "cuda":
        if where.index is not None:
            raise VocableError(f"Every rank would share {where}. Leave the device out, or give 'cuda'.")
        local = int(os.environ.get("LOCAL_RANK", 0))
        if local >= torch.cuda.device_count():
            raise VocableError(f"This node has {torch.cuda.device_count()} GPUs. Start at most that many ranks on it.")
        where = torch.device("cuda", local)
    open_process_group(where)
    return Ranks(where, distributed.get_rank(), distributed.get_world_size(), _cpu_group(_PATIENCE))


def open_process_group(device: torch.device) -> None:
    """Open torch's default group, for one process if need be. DeepSpeed keeps hold of it, so it lasts until exit."""
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    if not distributed.is_initialized():
        alone: dict[str, Any] = {} if launched() else {"store": distributed.HashStore(), "rank": 0, "world_size": 1}
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", **alone)
        atexit.register(distributed.destroy_process_group)


@cache
def _cpu_group(patience: timedelta) -> Any:
    return distributed.new_group(backend="gloo", timeout=patience)
