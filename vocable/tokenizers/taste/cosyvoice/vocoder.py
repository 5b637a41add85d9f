"""The whole vocoder: S3 units and a speaker vector in, a waveform out."""

from typing import Self

import torch
from torch import Tensor, nn

from vocable.devices import autocast
from vocable.errors import VocableError
from vocable.layers.streaming import even_pieces
from vocable.noise import Noise, keyed
from vocable.tokenizers.taste.cosyvoice.config import UNIT_RATE, VocoderSettings, frames_of
from vocable.tokenizers.taste.cosyvoice.flow import MelFlow
from vocable.tokenizers.taste.cosyvoice.hift import HiFT

_WINDOW_UNITS, _OVERLAP_UNITS = 30 * UNIT_RATE, UNIT_RATE


class Vocoder(nn.Module):
    """It takes one utterance at a time: its norms and attention span the whole clip, so padding would be heard."""

    def __init__(self, settings: VocoderSettings, fingerprint: str) -> None:
        super().__init__()
        self.settings, self.fingerprint = settings, fingerprint
        self.flow, self.hift = MelFlow(settings), HiFT(settings)

    def train(self, mode: bool = True) -> Self:
        """It stays frozen under a parent that trains."""
        return super().train(False)

    def use_bf16(self) -> None:
        """For the U-Net alone, which does most of the work."""
        self.flow.unet.bfloat16()

    def forward(self, units: Tensor, speaker: Tensor, seed: int = 0) -> Tensor:
        """units [n] and speaker [width] to fp32 samples [frames_of(n) * HOP], on the vocoder's device."""
        return self.wave(self.mel(units, speaker, seed), seed)

    @torch.no_grad()
    def mel(self, units: Tensor, speaker: Tensor, seed: int = 0) -> Tensor:
        """[frames_of(n), mels]. Beyond 30 s, windows fade into each other over a second whose noise they share."""
        self._check(units, speaker)
        device = self.flow.embedding.weight.device
        units, speaker = units.to(device, torch.long), speaker.to(device, torch.float32)
        noise = Noise([keyed(seed, "mel")], [frames_of(len(units))], device).normal(self.settings.mels)
        mel, done = torch.empty_like(noise), 0
        with autocast(device, "fp32"):
            for start, stop in _windows(len(units)):
                first, last = frames_of(start), frames_of(stop)
                own = self.flow(units[start:stop], speaker, noise[first:last])
                fade = torch.linspace(0, 1, done - first, device=device)[:, None]
                mel[first:done].lerp_(own[: len(fade)], fade)
                mel[done:last], done = own[len(fade) :], last
        return mel

    @torch.no_grad()
    def wave(self, mel: Tensor, seed: int = 0) -> Tensor:
        """[frames, mels] to [frames * HOP]."""
        if mel.shape[1:] != (self.settings.mels,):
            raise VocableError(f"A mel must have the shape [frames, {self.settings.mels}], not {list(mel.shape)}.")
        mel = mel.to(self.hift.mix.weight.device, torch.float32)
        if not len(mel):
            return mel.new_zeros(0)
        with autocast(mel.device, "fp32"):
            return self.hift(mel, keyed(seed, "source"))

    def _check(self, units: Tensor, speaker: Tensor) -> None:
        count, width = self.settings.units, self.settings.speaker_width
        if units.ndim != 1 or units.is_floating_point():
            raise VocableError(f"Units must be one row of whole numbers, not {units.dtype} {list(units.shape)}.")
        if len(outside := units[(units < 0) | (units >= count)]):
            raise VocableError(f"The vocoder's units run from 0 to {count - 1}, so {int(outside[0])} is not one.")
        if speaker.shape != (width,):
            raise VocableError(f"The speaker vector must have the shape [{width}], not {list(speaker.shape)}.")
        if not speaker.isfinite().all():
            raise VocableError("The speaker vector holds NaN or infinity. Take it from a recording again.")


def _windows(units: int) -> list[tuple[int, int]]:
    if units <= _WINDOW_UNITS:
        return [(0, units)] if units else []
    pieces = even_pieces(units - _OVERLAP_UNITS, _WINDOW_UNITS - _OVERLAP_UNITS)
    return [(start, stop + _OVERLAP_UNITS) for start, stop in pieces]
