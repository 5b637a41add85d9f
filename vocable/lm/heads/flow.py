"""The flow-matching head: a denoiser turns noise into the next latent."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from vocable.diffusion_head.flow import flow_loss, solve
from vocable.diffusion_head.mlp import FlowMLP
from vocable.lm.heads.base import SpeechHead, Targets
from vocable.noise import Noise
from vocable.settings import bounded


@dataclass
class FlowConfig:
    width: int = bounded(512, 1)
    layers: int = bounded(3, 1)
    draws: int = bounded(1, 1)
    steps: int = bounded(4, 1)
    temperature: float = bounded(0.5, 0)


class FlowHead(SpeechHead):
    def __init__(self, config: FlowConfig, hidden_width: int, width: int) -> None:
        super().__init__()
        self.config, self.temperature, self.width = config, config.temperature, width
        self.denoiser = FlowMLP(width, hidden_width, config.width, config.layers)

    def loss(self, hidden: Tensor, targets: Targets) -> dict[str, Tensor]:
        noise = targets.noise.normal(self.config.draws, self.width)
        # Half of the draws fall on time 0, where all of the answer must come from the backbone.
        time = (2 * targets.noise.uniform(self.config.draws, 1) - 1).clamp(min=0)
        denoise = partial(self.denoiser, condition=hidden[:, None])
        return {"flow": flow_loss(denoise, targets.steps[:, None], noise, time).mean(1)}

    def sample(self, hidden: Tensor, noise: Noise, temperature: float) -> Tensor:
        return solve(
            partial(self.denoiser, condition=hidden), temperature * noise.normal(self.width), self.config.steps
        )

    def score(self, hidden: Tensor, steps: Tensor) -> Tensor:
        """Minus the mean squared error of the denoiser's guess at time 0, which is its idea of the mean."""
        nothing = steps.new_zeros(steps.shape)
        return -flow_loss(partial(self.denoiser, condition=hidden), steps, nothing, nothing[:, :1])
