"""What the trainer needs to know about the thing that it trains."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor, nn

from vocable.audio import Audio
from vocable.data.sampling import Pick, Sampler
from vocable.ranks import Ranks


class Batch(Protocol):
    @property
    def counts(self) -> Mapping[str, float]:
        """Whatever the losses are divided by, such as targets. "tokens" and "flops", if there, give the speed."""


# From the model, one batch, and the counts of all batches of the step on all ranks, to the batch's share of each mean.
# It must use the same weights in the same order whatever the batch holds, even if that is nothing: ranks wait for each
# other at every weight.
Losses = Callable[[Any, Any, Mapping[str, float]], dict[str, Tensor]]


@dataclass(frozen=True)
class Update:
    """One optimiser step on the submodule `part`, for the sum of `losses`. A language model has one, a GAN two.

    `settle` follows it, for what the model learns without gradients. Its flag is false if the step was skipped. An
    update that is not `scheduled` keeps the peak learning rate.
    """

    losses: Losses
    part: str = ""
    settle: Callable[[Any, Ranks, bool], None] | None = None
    scheduled: bool = True


@dataclass(frozen=True)
class Stage:
    """A stretch of training with optimisers and a schedule of its own. The submodules in `frozen` stay as they are."""

    steps: int
    updates: Sequence[Update]
    frozen: Sequence[str] = ()
    name: str | None = None  # With one, its result is kept in a folder of that name.


def stage_of(stages: Sequence[Stage], step: int) -> int:
    """The number of the stage that `step`, counted from 1, belongs to."""
    return bisect_left(list(accumulate(stage.steps for stage in stages)), step)


class Recipe(Protocol):
    """`module` holds the whole weights whenever the trainer asks for an export. Losses may be handed a sharded copy."""

    stages: list[Stage]
    sampler: Sampler
    validation: list[list[Pick]]

    @property
    def module(self) -> nn.Module: ...

    def batch(self, picks: Sequence[Pick], step: int | None, stage: int) -> Batch:
        """Some examples of a step or of a stage's validation, on the CPU. It may run in a process without the model."""

    def measure(self, module: Any, batch: Any, totals: Mapping[str, float]) -> dict[str, Tensor]:
        """Like `Losses`, for validation. The term "loss" picks the best checkpoint."""

    def export(self, folder: Path, stage: int) -> None:
        """Write the usable result as it stands in `stage`."""

    def samples(self, folder: Path, count: int) -> list[Audio]:
        """Something to listen to from the export in `folder`."""
