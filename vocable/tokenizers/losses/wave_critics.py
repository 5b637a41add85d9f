"""BigVGAN-v2's discriminators, on folded waves and on constant-Q spectra, and their least-squares losses.

The first kind is HiFi-GAN's (Kong et al., 2020), and the second follows Gu et al. (2024).
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from vocable.tokenizers.losses.constant_q import OCTAVES, ConstantQ
from vocable.tokenizers.losses.critics import Verdict, spectrum_layers

_PERIODS = (2, 3, 5, 7, 11)
_TRANSFORMS = ((512, 24), (256, 36), (256, 48))  # hop, and bins to the octave
_SLOPE = 0.1


class WaveCritics(nn.Module):
    def __init__(self, period_width: int, spectrum_width: int) -> None:
        super().__init__()
        folded = [_PeriodCritic(period, period_width) for period in _PERIODS]
        self.critics = nn.ModuleList([*folded, *(_SpectrumCritic(*each, spectrum_width) for each in _TRANSFORMS)])

    def forward(self, real: Tensor, fake: Tensor) -> tuple[list[Verdict], list[Verdict]]:
        """Both waves [batch, time] take one pass."""
        rows, verdicts = len(real), [critic(torch.cat([real, fake])) for critic in self.critics]
        first, second = (
            [Verdict(logits[part], [each[part] for each in features]) for logits, features in verdicts]
            for part in (slice(rows), slice(rows, None))
        )
        return first, second


class _Critic(nn.Module):
    layers: nn.Sequential
    output: nn.Module

    def judge(self, x: Tensor) -> Verdict:
        features = []
        for layer in self.layers:
            features.append(x := F.leaky_relu(layer(x), _SLOPE))
        return Verdict(self.output(x), features)


class _PeriodCritic(_Critic):
    def __init__(self, period: int, width: int) -> None:
        super().__init__()
        self.period, widths = period, [1, width, 4 * width, 16 * width, 32 * width, 32 * width]
        sizes = zip(pairwise(widths), (3, 3, 3, 3, 1), strict=True)
        self.layers = nn.Sequential(*(weight_norm(nn.Conv2d(*pair, (5, 1), (step, 1), (2, 0))) for pair, step in sizes))
        self.output = weight_norm(nn.Conv2d(widths[-1], 1, (3, 1), padding=(1, 0)))

    def forward(self, wave: Tensor) -> Verdict:
        padded = F.pad(wave[:, None], (0, -wave.shape[1] % self.period), "reflect")
        return self.judge(padded.unflatten(2, (-1, self.period)))


class _SpectrumCritic(_Critic):
    def __init__(self, hop: int, bins: int, width: int) -> None:
        super().__init__()
        self.transform = ConstantQ(hop, bins)
        # Octaves come from different sample rates, and are out of step until each has had a filter of its own.
        self.octaves = nn.Conv2d(2 * OCTAVES, 2 * OCTAVES, (3, 9), padding=(1, 4), groups=OCTAVES)
        self.layers, self.output = spectrum_layers(width)

    def forward(self, wave: Tensor) -> Verdict:
        x = self.octaves(self.transform(wave).flatten(1, 2)).unflatten(1, (OCTAVES, 2))
        return self.judge(x.permute(0, 2, 3, 1, 4).flatten(3))


def critic_loss(real: list[Verdict], fake: list[Verdict]) -> Tensor:
    """Like the two below, it is [batch], and a sum over critics."""
    return _sum([(1 - each.logits).square() for each in real] + [each.logits.square() for each in fake])


def adversarial_loss(fake: list[Verdict]) -> Tensor:
    return _sum([(1 - each.logits).square() for each in fake])


def feature_loss(real: list[Verdict], fake: list[Verdict]) -> Tensor:
    theirs, ours = ([x for each in side for x in (*each.features, each.logits)] for side in (real, fake))
    return _sum([(one - other.detach()).abs() for one, other in zip(ours, theirs, strict=True)])


def _sum(maps: list[Tensor]) -> Tensor:
    return torch.stack([each.mean((1, 2, 3), dtype=torch.float32) for each in maps]).sum(0)
