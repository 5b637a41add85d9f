"""What the trainer needs to know about the thing that it trains."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor, nn

from vocable.training.optimizer import Optimizer


@dataclass(frozen=True)
class Update:
    """One optimiser step: a language model has one a batch, a GAN two. `losses` gives scalar terms to add up."""

    optimizer: Optimizer
    losses: Callable[[Any], dict[str, Tensor]]


@dataclass(frozen=True)
class Stage:
    steps: int
    updates: list[Update]


class Recipe(Protocol):
    stages: list[Stage]

    @property
    def module(self) -> nn.Module:
        """All the weights that a checkpoint must hold."""

    def batch(self, step: int) -> tuple[Any, float]:
        """The next batch, and how many seconds of audio it holds."""

    def validate(self, step: int) -> dict[str, float]:
        """Figures on held-out data; none if there is no such data."""

    def export(self, folder: Path) -> None:
        """Write the usable result as it stands."""

    def state_dict(self) -> dict[str, Any]:
        """Whatever, beside weights and optimisers, a resumed run needs."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...
