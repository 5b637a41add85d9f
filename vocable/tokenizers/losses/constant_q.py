"""The constant-Q transform: one octave's kernels on a signal that is halved again and again."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.devices import autocast

OCTAVES = 9
LOWEST = 32.7 / 48000  # in cycles a sample: the note C1 at 48 kHz

_HALVING_TAPS, _HALVING_BETA = 47, 8.0


class ConstantQ(nn.Module):
    """Wave [batch, time] to [batch, octaves from the lowest, real and imaginary, time / hop, bins]."""

    kernels: Tensor
    halving: Tensor

    def __init__(self, hop: int, bins: int) -> None:
        super().__init__()
        self.hop, frequencies = hop, LOWEST * 2 ** (OCTAVES - 1 + torch.arange(bins)[:, None] / bins)
        lengths = 1 / (2 ** (1 / bins) - 1) / frequencies
        places = torch.arange(-(half := math.ceil(lengths.max() / 2)), half + 1)
        windows = (math.pi * places / lengths).cos().square() * (places.abs() < lengths / 2)
        windows, angles = windows / windows.sum(1, keepdim=True) * lengths.sqrt(), 2 * math.pi * frequencies * places
        self.register_buffer("kernels", torch.cat([windows * angles.cos(), -windows * angles.sin()]), persistent=False)
        places = torch.arange(_HALVING_TAPS) - _HALVING_TAPS // 2
        taps = torch.kaiser_window(_HALVING_TAPS, False, _HALVING_BETA) * (places / 2).sinc()
        self.register_buffer("halving", (taps / taps.sum())[None, None], persistent=False)

    def forward(self, wave: Tensor) -> Tensor:
        x, frames, octaves = wave.float()[:, None], wave.shape[1] // self.hop, []
        with autocast(wave.device, "fp32"):
            for octave in range(OCTAVES):
                parts = F.conv1d(
                    x, self.kernels[:, None], stride=self.hop >> octave, padding=self.kernels.shape[1] // 2
                )
                # A lower octave's windows last twice as long, and noise should weigh alike in all.
                octaves.append(parts[:, :, :frames].unflatten(1, (2, -1)).mT * 2 ** (octave / 2))
                x = F.conv1d(x, self.halving, stride=2, padding=_HALVING_TAPS // 2)
        return torch.stack(octaves[::-1], 1)
