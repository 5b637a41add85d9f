"""A speech head that predicts each latent's median: `head=py:examples.laplace.LaplaceHead`."""

from collections.abc import Sequence

from torch import Tensor, nn

from vocable.lm.heads.base import SpeechHead, Targets
from vocable.noise import Noise


class LaplaceHead(SpeechHead):
    temperature = 0.3

    def __init__(self, hidden_width: int, step_width: int) -> None:
        super().__init__()
        self.median = nn.Linear(hidden_width, step_width)

    def loss(self, hidden: Tensor, targets: Targets) -> dict[str, Tensor]:
        return {"l1": -self.score(hidden, targets.steps, targets.places)}

    def sample(self, hidden: Tensor, noise: Noise, temperature: float, pasts: Sequence[object] = ()) -> Tensor:
        first, second = (1 - noise.uniform(2, self.median.out_features)).log().unbind(1)
        return self.median(hidden).float() + temperature * (first - second)

    def score(self, hidden: Tensor, steps: Tensor, places: Tensor) -> Tensor:
        return -(self.median(hidden).float() - steps).abs().mean(1)
