"""The MELLE head (Meng et al., 2024): sample a Gaussian, map it to a latent, and refine the result causally.

TASLM-emb's is a part of it: one variance for all steps, no MLP, and only the squared error and the KL term.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocable.diffusion_head.dit import Past
from vocable.lm.heads.base import SpeechHead, Targets
from vocable.noise import Noise
from vocable.settings import bounded

_POSTNET_KERNEL = 5
_LOG_VARIANCE_LIMIT = 14.0


@dataclass
class GaussianConfig:
    width: int = bounded(256, 1)
    mlp: bool = True
    shared_variance: bool = False
    postnet_layers: int = bounded(0, 0)
    l1_weight: float = bounded(1.0, 0)
    l2_weight: float = bounded(1.0, 0)
    kl_weight: float = bounded(0.1, 0)
    kl_start: int = bounded(0, 0)
    flux_weight: float = bounded(0.5, 0)
    temperature: float = bounded(1.0, 0)


class GaussianHead(SpeechHead):
    def __init__(self, config: GaussianConfig, hidden_width: int, width: int) -> None:
        super().__init__()
        self.config, self.temperature = config, config.temperature
        self.moments = nn.Linear(hidden_width, width if config.shared_variance else 2 * width)
        self.log_variance = nn.Parameter(torch.zeros(width)) if config.shared_variance else None
        self.mlp = _mlp(width, config.width) if config.mlp else None
        self.postnet = PostNet(width, config.width, config.postnet_layers) if config.postnet_layers else None
        self.refine_context = config.postnet_layers * (_POSTNET_KERNEL - 1)

    def loss(self, hidden: Tensor, targets: Targets) -> dict[str, Tensor]:
        truth = targets.steps
        mean, log_variance = self._moments(hidden)
        coarse = self._latent(mean + (log_variance / 2).exp() * targets.noise.normal(truth.shape[1]))
        regression = self._regression(coarse, truth)
        if self.postnet:
            regression = regression + self._regression(self.postnet(coarse, targets.places), truth)
        # The prior is a unit Gaussian around the true latent.
        kl = (log_variance.exp() + (mean - truth).square() - 1 - log_variance).mean(-1) / 2
        kl_weight = self.config.kl_weight * (targets.train_step >= self.config.kl_start)
        # Flux rewards moving away from the previous step. The reward stops where the truth itself stops, or a mean
        # could grow without bound while the MLP scales it back.
        previous = truth.roll(1, 0)
        change = torch.minimum((mean - previous).abs().mean(-1), (truth - previous).abs().mean(-1))
        flux = -change * (targets.places > 0)
        return {"regression": regression, "kl": kl_weight * kl, "flux": self.config.flux_weight * flux}

    def sample(self, hidden: Tensor, noise: Noise, temperature: float, pasts: Sequence[Past] = ()) -> Tensor:
        mean, log_variance = self._moments(hidden)
        return self._latent(mean + temperature * (log_variance / 2).exp() * noise.normal(mean.shape[1]))

    def score(self, hidden: Tensor, steps: Tensor, places: Tensor) -> Tensor:
        """Minus the mean squared error of the latent at the Gaussian's mean."""
        return -(self._latent(self._moments(hidden)[0]) - steps).square().mean(-1)

    def refine(self, steps: Tensor) -> Tensor:
        return self.postnet(steps, torch.arange(len(steps), device=steps.device)) if self.postnet else steps

    def _moments(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        moments = self.moments(hidden).float()
        mean, log_variance = moments.chunk(2, -1) if self.log_variance is None else (moments, self.log_variance.float())
        return mean, log_variance.clamp(-_LOG_VARIANCE_LIMIT, _LOG_VARIANCE_LIMIT)

    def _latent(self, draw: Tensor) -> Tensor:
        return draw + self.mlp(draw) if self.mlp else draw

    def _regression(self, found: Tensor, truth: Tensor) -> Tensor:
        error = found - truth
        return (self.config.l1_weight * error.abs() + self.config.l2_weight * error.square()).mean(-1)


def _mlp(width: int, inner: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width, inner), nn.SiLU(), nn.Linear(inner, inner), nn.SiLU(), nn.Linear(inner, width)
    )


class PostNet(nn.Module):
    """Causal convolutions over packed utterances, added to their input."""

    def __init__(self, width: int, channels: int, layers: int) -> None:
        super().__init__()
        widths = [width, *[channels] * (layers - 1), width]
        self.layers = nn.ModuleList(nn.Linear(_POSTNET_KERNEL * widths[i], widths[i + 1]) for i in range(layers))

    def forward(self, steps: Tensor, places: Tensor) -> Tensor:
        """`steps` is [n, width], and `places` [n] is each one's index in its utterance."""
        own = places[:, None, None] >= torch.arange(_POSTNET_KERNEL - 1, -1, -1, device=places.device)
        x = steps
        for number, layer in enumerate(self.layers):
            # One more zero row than needed, so that a batch without speech still has a window to drop.
            windows = F.pad(x.tanh() if number else x, (0, 0, _POSTNET_KERNEL, 0)).unfold(0, _POSTNET_KERNEL, 1)[1:]
            x = layer((windows * own).flatten(1))
        return steps + x
