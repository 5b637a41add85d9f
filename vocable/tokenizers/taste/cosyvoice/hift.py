"""HiFT (Li et al., 2023): a mel's pitch drives a harmonic source, which a network shapes into short spectra."""

from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.causal_conv import DilatedConv
from vocable.layers.conv import ELU, Conv, ConvTranspose
from vocable.layers.linear import Linear
from vocable.layers.modules import in_dtype_of
from vocable.layers.snake import BareSnake
from vocable.layers.streaming import Chain, State, Tiled
from vocable.noise import Noise
from vocable.tokenizers.taste.cosyvoice.config import HOP, SAMPLE_RATE, VocoderSettings

HARMONICS = 9
_AMPLITUDE, _VOICED_NOISE, _LOWEST_HZ = 0.1, 0.003, 10
_PITCH_LAYERS = 5
_UPSAMPLING, _FFT, _FFT_HOP = 8, 16, 4
_KERNELS, _DILATIONS = (3, 7, 11), (1, 3, 5)
_SLOPE, _LOUDEST_BIN, _PEAK = 0.1, 100, 0.99
_TILE_FRAMES = 1024
_REACH_FRAMES = 16  # No sample depends on a frame further away.


class HiFT(nn.Module):
    def __init__(self, settings: VocoderSettings) -> None:
        super().__init__()
        width, pitch = settings.pitch_width, Chain()
        for inputs in (settings.mels, *[width] * (_PITCH_LAYERS - 1)):
            pitch.extend([Conv(inputs, width, 3, causal=False), ELU()])
        self.pitch = Tiled(pitch.append(Conv(width, 1, 1)), _TILE_FRAMES, halo=_PITCH_LAYERS)
        self.mix = Linear(HARMONICS, 1)
        self.filter = Tiled(Filter(settings), _TILE_FRAMES, halo=_REACH_FRAMES)

    def forward(self, mel: Tensor, rng: np.random.Generator) -> Tensor:
        """[frames, mels] to [frames * HOP]."""
        pitch = self.pitch(in_dtype_of(self.pitch, mel[None]), {}).flatten().float().abs()
        return self.filter(torch.cat([mel, self._source(pitch, rng)], 1)[None], {}).flatten()

    def _source(self, pitch: Tensor, rng: np.random.Generator) -> Tensor:
        """Hertz [frames] to samples [frames, HOP]. Phases add up in float64, which holds hours of them."""
        device = pitch.device
        offsets = F.pad(Noise([rng], [1], device).uniform(HARMONICS - 1)[0] * 2 * torch.pi - torch.pi, (1, 0))
        rates = (pitch[:, None] * torch.arange(1, HARMONICS + 1, device=device) / SAMPLE_RATE).double()
        starts = (rates.cumsum(0) - rates) * HOP
        samples, pieces = torch.arange(1, HOP + 1, device=device)[:, None], []
        for hertz, rate, start in zip(
            *(each[:, None].split(_TILE_FRAMES) for each in (pitch, rates, starts)), strict=True
        ):
            turns = (start + rate * samples).frac().float()
            noise = Noise([rng], [len(hertz)], device).normal(HOP, HARMONICS)
            voiced = _AMPLITUDE * (2 * torch.pi * turns + offsets).sin() + _VOICED_NOISE * noise
            harmonics = torch.where(hertz[..., None] > _LOWEST_HZ, voiced, _AMPLITUDE / 3 * noise)
            pieces.append(self.mix(in_dtype_of(self.mix, harmonics))[..., 0].float().tanh())
        return torch.cat(pieces)


class Filter(nn.Module):
    """[batch, frames, mels + HOP], each frame's mel and source, to samples [batch, frames, HOP]."""

    def __init__(self, settings: VocoderSettings) -> None:
        super().__init__()
        width, bins = settings.hift_width, _FFT + 2
        self.inputs = Conv(settings.mels, width, 7, causal=False)
        self.coarse = Stage(width, Conv(bins, width // 2, 2 * _UPSAMPLING, _UPSAMPLING, causal=False), 7)
        self.fine = Stage(width // 2, Conv(bins, width // 4, 1), 11)
        self.output = Conv(width // 4, bins, 7, causal=False)

    def forward(self, x: Tensor, state: State) -> Tensor:
        window = torch.hann_window(_FFT, device=x.device)
        spectrum = torch.stft(x[..., -HOP:].flatten(1), _FFT, _FFT_HOP, window=window, return_complex=True).mT
        source = in_dtype_of(self, torch.cat([spectrum.real, spectrum.imag], 2))
        y = self.inputs(in_dtype_of(self, x[..., :-HOP]), {})
        y = self.coarse(self.coarse.upsample(y), source)
        y = self.fine.upsample(y)
        y = self.fine(torch.cat([y[:, 1:2], y], 1), source)  # A centred transform has one more spectrum than hops.
        loudness, angle = self.output(F.leaky_relu(y), {}).float().mT.chunk(2, 1)
        spectrum = torch.polar(loudness.exp().clamp(max=_LOUDEST_BIN), angle.sin())
        return torch.istft(spectrum, _FFT, _FFT_HOP, window=window).clamp(-_PEAK, _PEAK).unflatten(1, (-1, HOP))


class Stage(nn.Module):
    """It hears the source's spectra through `listen`, which brings them to its rate and to half of `inputs`."""

    def __init__(self, inputs: int, listen: Conv, source_kernel: int) -> None:
        super().__init__()
        self.up = ConvTranspose(inputs, inputs // 2, 2 * _UPSAMPLING, _UPSAMPLING, causal=False)
        self.listen, self.source = listen, _branch(inputs // 2, source_kernel)
        self.branches = nn.ModuleList(_branch(inputs // 2, kernel) for kernel in _KERNELS)

    def upsample(self, x: Tensor) -> Tensor:
        return self.up(F.leaky_relu(x, _SLOPE), {})

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        x = x + self.source(self.listen(source, {})[:, : x.shape[1]])
        return reduce(Tensor.add_, (branch(x) for branch in self.branches)).div_(len(self.branches))


def _branch(channels: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(*(Unit(channels, kernel, dilation) for dilation in _DILATIONS))


class Unit(nn.Module):
    """Two convolutions, each after a Snake with a frequency for each channel, added to the input."""

    def __init__(self, channels: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.before, self.between = BareSnake(channels), BareSnake(channels)
        self.first, self.second = DilatedConv(channels, kernel, dilation), DilatedConv(channels, kernel, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.second.centred(self.between(self.first.centred(self.before(x))), onto=x)
