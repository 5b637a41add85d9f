"""HoliTok's streams. Each side gives a frame as soon as the two after it have begun."""

from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vocable.audio import Audio
from vocable.devices import autocast
from vocable.tokenizers.causal import Stream
from vocable.tokenizers.holitok.config import AHEAD
from vocable.tokens import Tokens

if TYPE_CHECKING:
    from vocable.tokenizers.holitok.model import HoliTok


class LatentStream(Stream):
    def __init__(self, tokenizer: "HoliTok") -> None:
        super().__init__()
        self._tokenizer, self._hop = tokenizer, tokenizer.hop
        self._read = self._given = 0  # samples that the encoder has read, and that the tokens so far stand for

    def push(self, samples: Tensor | np.ndarray) -> Tokens:
        self._hold(samples)
        total = self._read + len(self._pending)
        return self._take(self._advance(total - (total - 1) % self._hop), None)

    def finish(self) -> Tokens:
        total, ended = self._read + len(self._pending), self._finished
        self._finished, steps = True, int(self._tokenizer.steps_of(torch.tensor(total)))
        if ended or not steps:
            return self._take(None, 0)
        x = self._advance((steps - 1) * self._hop + 1)
        width = self._tokenizer.saved.codec.encoder_channels[-1]
        x = torch.zeros(1, 0, width, device=self._tokenizer.device) if x is None else x
        return self._take(F.pad(x, (0, 0, 0, AHEAD)), total - self._given)

    @torch.no_grad()
    def _advance(self, end: int) -> Tensor | None:
        """The features of the frames that begin before the sample `end`."""
        if (count := end - self._read) <= 0:
            return None
        wave, self._pending, self._read = self._pending[:count], self._pending[count:], end
        with autocast(self._tokenizer.device, "fp32"):
            wave = F.pad(wave, (0, count - len(wave))).to(self._tokenizer.device)
            return self._tokenizer.features(wave[None], self._state)

    @torch.no_grad()
    def _take(self, x: Tensor | None, samples: int | None) -> Tokens:
        encoder, moments = self._tokenizer.encoder, torch.zeros(2, 1, 0, self._tokenizer.spec.width).unbind()
        with autocast(self._tokenizer.device, "fp32"):
            if x is not None and (x := encoder.ahead(x.to(encoder.ahead.linear.weight.dtype), self._state)).shape[1]:
                moments = encoder.posterior(x, self._state)
        mean, log_deviation = (each[0].cpu() for each in moments)
        samples = len(mean) * self._hop if samples is None else samples
        self._given += samples
        return Tokens(None, mean, samples, self._tokenizer.fingerprint, deviation=log_deviation.exp())


class WaveStream(Stream):
    def __init__(self, tokenizer: "HoliTok") -> None:
        super().__init__()
        self._tokenizer, self._owed = tokenizer, 0  # samples that the tokens so far stand for, and that are yet to come

    @torch.no_grad()
    def push(self, tokens: Tokens) -> Audio:
        self._check_open()
        latents = self._tokenizer.latents_of(self._tokenizer.check(tokens))[None]
        self._owed += tokens.num_samples
        with autocast(latents.device, "fp32"):
            return self._render(self._tokenizer.decoder.frames(latents, self._state) if tokens.steps else latents)

    @torch.no_grad()
    def finish(self) -> Audio:
        self._finished, device = True, self._tokenizer.device
        with autocast(device, "fp32"):
            return self._render(torch.zeros(1, AHEAD * bool(self._owed), self._tokenizer.spec.width, device=device))

    def _render(self, x: Tensor) -> Audio:
        wave = self._tokenizer.render_chunk(x, self._state)[:, : self._owed]
        self._owed -= wave.shape[1]
        return Audio(wave, self._tokenizer.spec.sample_rate)
