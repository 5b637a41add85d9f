"""The flow-matching head: a network, an MLP or a DiT, turns noise into the next step."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vocable.diffusion_head.dit import DiT, History, Past
from vocable.diffusion_head.flow import Field, flow_loss, guided, solve, towards
from vocable.diffusion_head.mlp import FlowMLP
from vocable.errors import VocableError
from vocable.layers.frozen import freeze
from vocable.layers.graphs import Graphs
from vocable.lm.heads.base import SpeechHead, Targets
from vocable.noise import Noise
from vocable.settings import bounded, choice


@dataclass
class FlowConfig:
    network: str = choice("mlp", "dit")
    predicts: str = choice("latent", "velocity")
    width: int = bounded(512, 1)
    layers: int = bounded(3, 1)
    heads: int = bounded(8, 1)
    window: int = bounded(8, 1, 1024)
    history_noise: float = bounded(0.0, 0)
    draws: int = bounded(1, 1)
    unconditioned: float = bounded(0.0, 0, 0.9)
    solver: str = choice("euler", "midpoint")
    steps: int = bounded(4, 1)
    guidance: float = bounded(0.0, 0, 10)
    temperature: float = bounded(0.5, 0)

    def __post_init__(self) -> None:
        if self.network == "dit" and self.width % (2 * self.heads):
            raise VocableError(f"flow.width ({self.width}) must be a multiple of twice flow.heads ({self.heads}).")
        if self.guidance and not self.unconditioned:
            raise VocableError("flow.guidance needs training without the condition too. Set flow.unconditioned=0.1.")


class FlowHead(SpeechHead):
    def __init__(self, config: FlowConfig, hidden_width: int, width: int, patch: int = 1) -> None:
        super().__init__()
        self.config, self.temperature, self.width = config, config.temperature, width
        self._velocity, sizes = config.predicts == "velocity", (hidden_width, config.width, config.layers)
        self.denoiser = (
            DiT(width // patch, patch, *sizes, config.heads, config.window)
            if config.network == "dit"
            else FlowMLP(width, *sizes)
        )
        self.graphs: Graphs | None = None

    def freeze(self, precision: str, kernels: bool, fused: bool) -> None:
        if fused and isinstance(self.denoiser, DiT):
            self.denoiser.fuse(precision)
        freeze(self.denoiser, precision, kernels)

    def loss(self, hidden: Tensor, targets: Targets) -> dict[str, Tensor]:
        config, steps = self.config, targets.steps
        noise, time = targets.noise.normal(config.draws, self.width), targets.noise.uniform(config.draws, 1)
        if not self._velocity:  # Half of the draws fall on time 0, where all of the answer must come from the backbone.
            time = (2 * time - 1).clamp(min=0)
        if config.unconditioned:
            hidden = hidden * (targets.noise.uniform(1) >= config.unconditioned)
        blurs = self.training and config.history_noise
        heard = steps + config.history_noise * targets.noise.normal(self.width) if blurs else steps
        predict = self._field(hidden[:, None], self._taught(heard, targets.places))
        return {"flow": flow_loss(predict, steps[:, None], noise, time, self._velocity).mean(1)}

    def sample(self, hidden: Tensor, noise: Noise, temperature: float, pasts: Sequence[Past] = ()) -> Tensor:
        inputs = [hidden, temperature * noise.normal(1, self.width)]
        if isinstance(self.denoiser, DiT):
            inputs += self.denoiser.pending(pasts := pasts or [Past() for _ in hidden], hidden.device)
        steps, *kept = self.graphs.by_rows(self._solve, *inputs) if self.graphs else self._solve(*inputs)
        if isinstance(self.denoiser, DiT):
            self.denoiser.settle(pasts, *kept)
        return steps

    def score(self, hidden: Tensor, steps: Tensor, places: Tensor) -> Tensor:
        """Minus the mean squared error of the network's guess at time 0, which is its idea of the mean."""
        predict, nothing = self._field(hidden[:, None], self._taught(steps, places)), torch.zeros_like(steps[:, None])
        return -flow_loss(predict, steps[:, None], nothing, nothing[..., :1], self._velocity)[:, 0]

    def flops(self) -> int:
        if isinstance(self.denoiser, DiT):
            return self.denoiser.flops(self.config.draws)
        return self.config.draws * super().flops()

    def _solve(self, hidden: Tensor, start: Tensor, *pending: Tensor) -> tuple[Tensor, ...]:
        """The steps, and after them a DiT's keys to keep."""
        config = self.config
        history, *kept = self.denoiser.following(*pending) if isinstance(self.denoiser, DiT) else (None,)
        # The two branches of guidance are two draws of one pass.
        conditions = torch.stack([hidden, torch.zeros_like(hidden)], 1) if config.guidance else hidden[:, None]
        branches = self._field(conditions, history)
        field = (lambda x, time: guided(branches(x, time), config.guidance)) if config.guidance else branches
        velocity = field if self._velocity else towards(field)
        return solve(velocity, start, config.steps, config.solver == "midpoint")[:, 0], *kept

    def _taught(self, steps: Tensor, places: Tensor) -> History | None:
        return self.denoiser.taught(steps, places) if isinstance(self.denoiser, DiT) else None

    def _field(self, condition: Tensor, history: History | None) -> Field:
        def predict(noisy: Tensor, time: Tensor) -> Tensor:
            # Early on the path the input is nearly all noise. Fading it in spares the network learning to ignore it.
            inputs = noisy if self._velocity else noisy * time, time, condition
            return (self.denoiser(*inputs, history) if history else self.denoiser(*inputs)).float()

        return predict
