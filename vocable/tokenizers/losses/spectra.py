"""Spectrograms, and the distance between two waves' mel spectrograms at several resolutions."""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

_SIZES = (64, 128, 256, 512, 1024)
_LOG_SIZES = (32, 64, 128, 256, 512, 1024, 2048)
_BANDS = 64
_LOWEST_HZ = 64
_FLOOR = 1e-5


def spectrogram(wave: Tensor, size: int) -> Tensor:
    """[batch, frames, frequencies, real and imaginary], under a Hann window of unit energy that hops by a quarter."""
    window = torch.hann_window(size, device=wave.device)
    frames = wave.float().unfold(1, size, size // 4)
    return torch.view_as_real(torch.fft.rfft(frames * (window / torch.linalg.vector_norm(window))))


class MelDistance(nn.Module):
    """The mean, over resolutions, of the mel powers' absolute error and their logarithms' squared error."""

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        with warnings.catch_warnings(action="ignore"):  # Short windows leave some bands empty, which does no harm.
            for size in _SIZES:
                bands = melscale_fbanks(size // 2 + 1, _LOWEST_HZ, sample_rate / 2, _BANDS, sample_rate)
                # A row each for the real and the imaginary part, so that one product also sums their squares.
                self.register_buffer(f"bands{size}", bands.repeat_interleave(2, 0), persistent=False)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        terms = []
        for size in _SIZES:
            ours, theirs = self._mel(output, size), self._mel(target, size)
            terms += [(ours - theirs).abs().mean((1, 2)), (ours / theirs).log10().square().mean((1, 2))]
        return torch.stack(terms).mean(0)

    def _mel(self, wave: Tensor, size: int) -> Tensor:
        hop = size // 4
        wave = F.pad(wave[:, None], ((size - hop) // 2,) * 2, "reflect")[:, 0]
        parts = spectrogram(F.pad(wave, (0, -wave.shape[1] % hop)), size).flatten(2)
        return parts.square() @ self.get_buffer(f"bands{size}").float() + _FLOOR


class LogMelDistance(nn.Module):
    """BigVGAN-v2's: the sum, over windows of 32 to 2048 samples, of the absolute error of log10 mel magnitudes."""

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        with warnings.catch_warnings(action="ignore"):
            for size in _LOG_SIZES:
                sizes = size // 2 + 1, 0, sample_rate / 2, size * 5 // 32, sample_rate
                self.register_buffer(f"bands{size}", melscale_fbanks(*sizes, "slaney", "slaney"), persistent=False)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        errors = ((self._mel(output, size) - self._mel(target, size)).abs().mean((1, 2)) for size in _LOG_SIZES)
        return torch.stack(list(errors)).sum(0)

    def _mel(self, wave: Tensor, size: int) -> Tensor:
        parts = spectrogram(F.pad(wave, (size // 2, size // 2)), size)
        # The window has unit energy, and this undoes that. The root's slope at 0 is infinite.
        magnitudes = (parts[..., 0].square() + parts[..., 1].square() + 1e-20).sqrt()
        return (magnitudes @ (self.get_buffer(f"bands{size}") * (3 * size / 8) ** 0.5)).clamp(min=_FLOOR).log10()
