"""Tokenizers whose frames depend only on the past. For them, batches, long clips and streams are one computation."""

from abc import abstractmethod

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vocable.audio import Audio, as_samples
from vocable.devices import autocast
from vocable.errors import VocableError
from vocable.layers.streaming import State, even_pieces
from vocable.tokenizers.base import DecoderStream, EncoderStream
from vocable.tokenizers.frames import FrameTokenizer
from vocable.tokens import Tokens

# Longer input goes through the network in pieces of this length, which bounds memory and keeps time linear.
_PIECE_SECONDS = 10


class CausalTokenizer(FrameTokenizer):
    """A subclass says how to encode and decode the next frames of a stream."""

    @abstractmethod
    def _encode_piece(self, wave: Tensor, state: State) -> tuple[Tensor, Tensor]:
        """Wave [batch, steps * hop] to codes [batch, steps, levels] and latents [batch, steps, width]."""

    @abstractmethod
    def _decode_piece(self, latents: Tensor, state: State) -> Tensor:
        """Latents [batch, steps, width] to wave [batch, steps * hop]."""

    def _encode_rows(self, wave: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.encode_frames(wave, {})

    def _decode_rows(self, latents: Tensor, lengths: Tensor) -> Tensor:
        return self.decode_frames(latents, {})

    def encoder_stream(self) -> EncoderStream:
        return _EncoderStream(self)

    def decoder_stream(self) -> DecoderStream:
        return _DecoderStream(self)

    def encode_frames(self, wave: Tensor, state: State) -> tuple[Tensor, Tensor]:
        """Codes and latents of a stream's next samples [batch, time]. Silence fills a last, partial frame."""
        shape = len(wave), -(-wave.shape[1] // self.hop)
        codes = wave.new_empty(*shape, self.spec.levels, dtype=torch.int64)
        latents = wave.new_empty(*shape, self.spec.width, dtype=torch.float32)
        with autocast(wave.device, "fp32"):
            for start, stop in self._pieces(*shape):
                piece = wave[:, start * self.hop : stop * self.hop].float()
                piece = F.pad(piece, (0, -piece.shape[1] % self.hop))
                codes[:, start:stop], latents[:, start:stop] = self._encode_piece(piece, state)
        return codes, latents

    def decode_frames(self, latents: Tensor, state: State) -> Tensor:
        """The wave [batch, steps * hop] of a stream's next latents [batch, steps, width]."""
        batch, steps, _ = latents.shape
        wave = latents.new_empty(batch, steps * self.hop, dtype=torch.float32)
        # The decoder's own weights set its precision.
        with autocast(latents.device, "fp32"):
            for start, stop in self._pieces(batch, steps):
                wave[:, start * self.hop : stop * self.hop] = self._decode_piece(latents[:, start:stop], state)
        return wave

    def _pieces(self, batch: int, steps: int) -> list[tuple[int, int]]:
        return even_pieces(steps if batch else 0, _PIECE_SECONDS * self.spec.sample_rate / self.hop)


class Stream:
    def __init__(self) -> None:
        self._state: State = {}
        self._finished = False
        self._pending = torch.zeros(0, dtype=torch.float32, device="cpu")  # samples that an encoder has yet to read

    def _check_open(self) -> None:
        if self._finished:
            raise VocableError("This stream is finished. Start a new one.")

    def _hold(self, samples: Tensor | np.ndarray) -> None:
        self._check_open()
        samples = as_samples(samples)
        if samples.ndim != 1:
            raise VocableError(f"A stream takes mono samples [time], not {list(samples.shape)}.")
        self._pending = torch.cat([self._pending, samples])


class _Stream(Stream):
    def __init__(self, tokenizer: CausalTokenizer) -> None:
        super().__init__()
        self._tokenizer = tokenizer


class _EncoderStream(_Stream):
    def push(self, samples: Tensor | np.ndarray) -> Tokens:
        self._hold(samples)
        return self._take(len(self._pending) - len(self._pending) % self._tokenizer.hop)

    def finish(self) -> Tokens:
        self._finished = True
        return self._take(len(self._pending))

    @torch.no_grad()
    def _take(self, count: int) -> Tokens:
        wave, self._pending = self._pending[:count], self._pending[count:]
        codes, latents = self._tokenizer.encode_frames(wave[None].to(self._tokenizer.device), self._state)
        return Tokens(codes[0].cpu() if codes.shape[2] else None, latents[0].cpu(), count, self._tokenizer.fingerprint)


class _DecoderStream(_Stream):
    @torch.no_grad()
    def push(self, tokens: Tokens) -> Audio:
        self._check_open()
        latents = self._tokenizer.latents_of(self._tokenizer.check(tokens))
        wave = self._tokenizer.decode_frames(latents[None], self._state)
        return Audio(wave[:, : tokens.num_samples], self._tokenizer.spec.sample_rate)

    def finish(self) -> Audio:
        self._finished = True
        return Audio(torch.zeros(0), self._tokenizer.spec.sample_rate)
