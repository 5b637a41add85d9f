"""Where each parameter's fp32 master lies: in the parameter itself, or spread over the ranks' flat partitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, distributed


@dataclass(frozen=True, eq=False)
class Shard:
    """This rank has `size` elements of a flattened parameter, from `offset` on. They lie at `start` in `master`."""

    name: str
    shape: torch.Size
    master: Tensor
    start: int
    offset: int
    size: int

    def within(self, tensor: Tensor) -> Tensor:
        """A view of these elements in `master`, or in optimiser state that is shaped like it."""
        return tensor.detach().view(-1)[self.start : self.start + self.size]

    def of(self, whole: Tensor) -> Tensor:
        """These elements of a tensor that is shaped like the parameter."""
        return whole.detach().flatten()[self.offset : self.offset + self.size]


def assemble(shards: Sequence[Shard], source: Callable[[Tensor], Tensor], across: torch.device | None) -> list[Tensor]:
    """Whole tensors from `source(master)`. With `across`, all ranks must call it, and the result is on that device."""
    if across is None:
        return [shard.within(source(shard.master)).view(shard.shape) for shard in shards]
    sizes = [shard.shape.numel() for shard in shards]
    joined = torch.zeros(sum(sizes), device=across)
    wholes = joined.split(sizes)
    for shard, whole in zip(shards, wholes, strict=True):
        shard.of(whole).copy_(shard.within(source(shard.master)))
    distributed.all_reduce(joined)
    return [whole.view(shard.shape) for shard, whole in zip(shards, wholes, strict=True)]
