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
    def _encode_rows(self, wave: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        """Wave [batch, time] to codes [batch, steps, levels], latents [batch, steps, width] and any deviations."""

    @abstractmethod
    def _decode_rows(self, latents: Tensor, lengths: Tensor) -> Tensor:
        """Latents [batch, steps, width] to wave [batch, steps * hop]."""

    @property
    def hop(self) -> int:
        assert self.spec.hop is not None
        return self.spec.hop

    def steps_of(self, lengths: Tensor) -> Tensor:
        """How many steps clips of `lengths` samples have."""
        return -(-lengths // self.hop) + (lengths > 0) * self.spec.tail * self.keep_tail

    def forward(self, wave: Tensor, lengths: Tensor | None = None) -> Encoded:
        return self._with_deviations(wave, lengths)[0]

    def _with_deviations(self, wave: Tensor, lengths: Tensor | None) -> tuple[Encoded, Tensor | None]:
        if wave.ndim != 2 or not wave.is_floating_point():
            raise VocableError(f"The wave must be floats [batch, time], not {wave.dtype} {list(wave.shape)}.")
        lengths = _row_lengths(wave, lengths)
        with autocast(wave.device, "fp32"):
            codes, latents, *deviations = self._encode_rows(_zero_padding(wave, lengths), lengths)
        steps = self.steps_of(lengths)
        encoded = Encoded(
            _zero_padding(codes, steps) if self.spec.levels else None, _zero_padding(latents, steps), steps
        )
        return encoded, next(iter(deviations), None)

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
