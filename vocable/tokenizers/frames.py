"""Tokenizers with a step for each frame: checking padded batches, and keeping their padding at zero."""

from abc import abstractmethod

import torch
from torch import Tensor

from vocable.devices import autocast
from vocable.errors import VocableError
from vocable.layers.modules import within
from vocable.tokenizers.base import Encoded, Tokenizer


class FrameTokenizer(Tokenizer):
    """A subclass gets rows that are zero beyond their lengths, and may give anything beyond them."""

    @abstractmethod
    def _encode_rows(self, wave: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Wave [batch, time] to codes [batch, steps, levels] and latents [batch, steps, width]."""

    @abstractmethod
    def _decode_rows(self, latents: Tensor, lengths: Tensor) -> Tensor:
        """Latents [batch, steps, width] to wave [batch, steps * hop]."""

    @property
    def hop(self) -> int:
        assert self.spec.hop is not None
        return self.spec.hop

    def forward(self, wave: Tensor, lengths: Tensor | None = None) -> Encoded:
        if wave.ndim != 2 or not wave.is_floating_point():
            raise VocableError(f"The wave must be floats [batch, time], not {wave.dtype} {list(wave.shape)}.")
        lengths = _row_lengths(wave, lengths)
        with autocast(wave.device, "fp32"):
            codes, latents = self._encode_rows(_zero_padding(wave, lengths), lengths)
        steps = -(-lengths // self.hop)
        return Encoded(_zero_padding(codes, steps) if self.spec.levels else None, _zero_padding(latents, steps), steps)

    def decode_padded(self, latents: Tensor, lengths: Tensor | None = None) -> Tensor:
        if latents.ndim != 3 or latents.shape[2] != self.spec.width:
            raise VocableError(f"The latents must be [batch, steps, {self.spec.width}], not {list(latents.shape)}.")
        lengths = _row_lengths(latents, lengths)
        with autocast(latents.device, "fp32"):  # The decoder's own weights set its precision.
            return _zero_padding(self._decode_rows(_zero_padding(latents, lengths), lengths), lengths * self.hop)


def _row_lengths(padded: Tensor, lengths: Tensor | None) -> Tensor:
    batch, time = padded.shape[:2]
    if lengths is None:
        return torch.full((batch,), time, device=padded.device)
    if lengths.shape != (batch,) or lengths.is_floating_point() or ((lengths < 0) | (lengths > time)).any():
        raise VocableError(f"The lengths must be {batch} integers from 0 to {time}, one for each row.")
    return lengths.to(padded.device)


def _zero_padding(padded: Tensor, lengths: Tensor) -> Tensor:
    """`padded` [batch, time, ...] with zeros beyond each row's length. A batch without padding is not copied."""
    if (lengths == padded.shape[1]).all():
        return padded
    beyond = ~within(lengths, padded.shape[1])
    return padded.masked_fill(beyond.view(*beyond.shape, *[1] * (padded.ndim - 2)), 0)
