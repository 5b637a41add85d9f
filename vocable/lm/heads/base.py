"""What every speech head offers the model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from vocable.diffusion_head.dit import Past
from vocable.layers.modules import training_flops
from vocable.noise import Noise


@dataclass(frozen=True)
class Targets:
    """The speech steps that a batch should predict, example after example."""

    steps: Tensor  # [n, levels] codes or [n, width] latents
    places: Tensor  # [n]: how many steps of the same example come before
    noise: Noise
    train_step: int


class SpeechHead(nn.Module, ABC):
    """Predicts one speech step from each of `hidden` [n, backbone width]."""

    temperature: float
    refine_context = 0  # how many earlier steps `refine` looks at

    @abstractmethod
    def loss(self, hidden: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Weighted terms, each [n]. Their means add up to the head's loss."""

    @abstractmethod
    def sample(self, hidden: Tensor, noise: Noise, temperature: float, pasts: Sequence[Past] = ()) -> Tensor:
        """One step for each row. At temperature 0 the noise has no effect. A head may read the rows' `pasts`."""

    @abstractmethod
    def score(self, hidden: Tensor, steps: Tensor, places: Tensor) -> Tensor:
        """[n], higher where `steps` fit better, and free of noise. `places` are as in `Targets`."""

    def flops(self) -> int:
        """Training operations for a step."""
        return training_flops(self)

    def vectors(self, steps: Tensor) -> Tensor:
        """[n, width]: steps as the adapter takes them."""
        return steps

    def refine(self, steps: Tensor) -> Tensor:
        """One utterance's sampled steps, as the tokenizer should get them. It never looks ahead."""
        return steps
