"""Discriminators on complex spectrograms (Défossez et al., 2022), and their hinge and feature losses."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from vocable.tokenizers.losses.spectra import spectrogram

_SIZES = (1024, 2048, 512, 256, 128)
_SLOPE = 0.3


class Verdict(NamedTuple):
    logits: Tensor
    features: list[Tensor]


class SpectrogramCritics(nn.Module):
    """One network for each resolution."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # Not a list: ZeRO-3 would release each member after one backward pass, and the balancer makes several.
        self.critics = nn.ModuleDict({str(size): _Critic(size, width) for size in _SIZES})

    def forward(self, wave: Tensor) -> list[Verdict]:
        return [critic(wave) for critic in self.critics.values()]


def spectrum_layers(width: int) -> tuple[nn.Sequential, nn.Module]:
    """The hidden layers and the last one of a critic of [batch, real and imaginary, frames, frequencies]."""
    layers = nn.Sequential(
        nn.Conv2d(2, width, (3, 9), padding=(1, 4)),
        *(weight_norm(nn.Conv2d(width, width, (3, 9), (1, 2), (gap, 4), (gap, 1))) for gap in (1, 2, 4)),
        weight_norm(nn.Conv2d(width, width, 3, padding=1)),
    )
    return layers, weight_norm(nn.Conv2d(width, 1, 3, padding=1))


class _Critic(nn.Module):
    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.size = size
        self.layers, self.output = spectrum_layers(width)

    def forward(self, wave: Tensor) -> Verdict:
        x, features = spectrogram(wave, self.size).permute(0, 3, 1, 2), []  # Channels stay last in memory.
        for layer in self.layers:
            features.append(x := F.leaky_relu(layer(x), _SLOPE, inplace=True))
        return Verdict(self.output(x), features)


def hinge_loss(real: list[Verdict], fake: list[Verdict]) -> Tensor:
    """What the critics learn from."""
    return _mean([F.relu(1 - each.logits) for each in real]) + _mean([F.relu(1 + each.logits) for each in fake])


def adversarial_loss(fake: list[Verdict]) -> Tensor:
    return -_mean([each.logits for each in fake])


def feature_loss(real: list[Verdict], fake: list[Verdict]) -> Tensor:
    theirs, ours = ([feature for each in verdicts for feature in each.features] for verdicts in (real, fake))
    return _mean([(one - other).abs() for one, other in zip(ours, theirs, strict=True)])


def _mean(maps: list[Tensor]) -> Tensor:
    return torch.stack([each.mean((1, 2, 3), dtype=torch.float32) for each in maps]).mean(0)
