"""The interface that every tokenizer has: clips and lists of clips above, padded tensors below."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Protocol, Self, overload

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from vocable.audio import Audio, AudioLike, as_audio
from vocable.errors import VocableError
from vocable.tokens import Tokens

WITHHELD = -1  # At every level of a word, this code leaves it to the decoder how the word is spoken.

# How much of a list's audio is held in memory, to be sorted by length.
_POOL_SECONDS = 1200
_PIECE_SECONDS = 8


@dataclass(frozen=True)
class TokenizerSpec:
    """All that code outside this package may know about a tokenizer."""

    sample_rate: int
    hop: int | None  # Samples per step, or None when steps are words.
    levels: int  # Codes per step, or 0 when there are only latents.
    codebook_size: int
    width: int  # Of the latents.
    streams: bool
    raw: bool = False  # Whether the latents are the samples themselves.
    tail: int = 0  # Steps beyond a clip's end that its last sound needs.
    samples: bool = False  # Whether the latents are means, with a deviation to sample by.
    semantic: bool = False  # Whether it has a `semantic_encoder`.
    speaker_width: int = 0  # Of the vector that says whose voice to decode in, or 0 when the steps say that.

    @property
    def frame_rate(self) -> float | None:
        return None if self.hop is None else self.sample_rate / self.hop

    @property
    def alignment(self) -> Literal["frame", "word"]:
        return "word" if self.hop is None else "frame"


class Encoded(NamedTuple):
    """A padded batch of tokens. Beyond a row's length, its codes and latents are zero."""

    codes: Tensor | None  # [batch, steps, levels]
    latents: Tensor  # [batch, steps, width]
    lengths: Tensor  # [batch], in steps

    @classmethod
    def of(cls, codes: list[Tensor], latents: list[Tensor]) -> Self:
        """From each row's own."""
        lengths = torch.tensor([len(row) for row in codes], device=codes[0].device)
        return cls(pad_sequence(codes, True), pad_sequence(latents, True), lengths)


class EncoderStream(Protocol):
    def push(self, samples: Tensor | np.ndarray) -> Tokens:
        """Take samples [time] at the tokenizer's rate, and give the steps that they complete, which may be none."""

    def finish(self) -> Tokens:
        """End the stream, and give the steps that are left."""


class DecoderStream(Protocol):
    def push(self, tokens: Tokens) -> Audio:
        """Take any number of steps, and give the audio that they complete."""

    def finish(self) -> Audio:
        """End the stream, and give the audio that was held back for look-ahead."""


class Tokenizer(nn.Module, ABC):
    """Audio to `Tokens` and back. A subclass supplies the padded-tensor methods, and inherits the rest."""

    language: str | None = None  # of one whose steps are words
    keep_tail = True  # whether `encode` gives the steps of the spec's `tail`

    # Padded audio per batch. A CPU's matrix products are at full speed long before a GPU's.
    _batch_seconds: ClassVar = {"cpu": 10, "cuda": 160}
    _least_share: ClassVar = {"cpu": 0.9, "cuda": 0.75}  # of a batch's longest clip, that its shortest has

    def __init__(self, name: str, spec: TokenizerSpec, fingerprint: str) -> None:
        super().__init__()
        self.name, self.spec, self.fingerprint = name, spec, fingerprint

    @property
    def device(self) -> torch.device:
        return next((each.device for each in chain(self.parameters(), self.buffers())), torch.device("cpu"))

    @property
    def listening_rate(self) -> int:
        """What `encode` resamples to. A tokenizer that hears at another rate than it speaks counts samples itself."""
        return self.spec.sample_rate

    @property
    def frozen(self) -> bool:
        return not any(parameter.requires_grad for parameter in self.parameters())

    def train(self, mode: bool = True) -> Self:
        """A frozen tokenizer stays in evaluation mode when the model around it trains."""
        return super().train(mode and not self.frozen)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A frozen tokenizer follows its parent to any device but to no other dtype, which would change its codes."""

        def move(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return result if result.dtype == tensor.dtype else tensor.to(result.device)

        return super()._apply(move if self.frozen else fn, recurse)

    @abstractmethod
    def forward(self, wave: Tensor, lengths: Tensor | None = None) -> Encoded:
        """Encode wave [batch, time] with `lengths` [batch] samples in each row. The latents are differentiable."""

    @abstractmethod
    def decode_padded(self, latents: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Decode latents [batch, steps, width] with `lengths` [batch] steps in each row to a wave [batch, time]."""

    def quantize(self, latents: Tensor) -> Tensor:
        """Latents [..., width] to the codes [..., levels] that stand for them best, on the latents' device."""
        raise VocableError(f"The tokenizer '{self.name}' has no codes. Use its latents.")

    def dequantize(self, codes: Tensor) -> Tensor:
        """Codes [..., any leading levels] to latents [..., width], on the codes' device."""
        raise VocableError(f"The tokenizer '{self.name}' has no codes. Use its latents.")

    def decode_timed(self, tokens: Tokens, voice: AudioLike | None = None, seed: int = 0) -> tuple[Audio, Tensor]:
        """For steps that are words: their audio, and when each is spoken in it, [words, 2]."""
        raise VocableError(f"The steps of '{self.name}' are frames, not words. Use a TASTE tokenizer.")

    def voice_of(self, audio: Audio) -> Tensor:
        """For a tokenizer with a `speaker_width`: the speaker vector of a recording."""
        raise VocableError(f"The tokens of '{self.name}' carry their own voice.")

    def check_words(self, words: Sequence[str]) -> None:
        """For steps that are words: refuse those that the decoder cannot speak."""

    def rough_text(self, audio: Audio) -> str:
        """For steps that are words: what is heard without a transcript's help, for checking one."""
        raise VocableError(f"The tokenizer '{self.name}' reads no text.")

    def semantic_encoder(self) -> nn.Module:
        """A new, frozen copy of a network from latents [batch, steps, width] to features of what they mean."""
        raise VocableError(f"The tokenizer '{self.name}' has no semantic encoder. Use a HoliTok.")

    def use_bf16(self, side: str) -> None:
        """Convert the "encoder" or the "decoder", if there is one."""
        if isinstance(part := getattr(self, side, None), nn.Module):
            part.bfloat16()

    def pack(self, folder: Path) -> None:
        """Save a copy to travel with a model, if this was trained with Vocable. Others are found again by name."""

    def encoder_stream(self) -> EncoderStream:
        raise VocableError(f"The tokenizer '{self.name}' cannot stream. Encode whole clips.")

    def decoder_stream(self) -> DecoderStream:
        raise VocableError(f"The tokenizer '{self.name}' cannot stream. Decode whole clips.")

    @overload
    def encode(self, audio: AudioLike, text: str | None = None) -> Tokens: ...  # type: ignore[overload-overlap]
    @overload
    def encode(self, audio: Sequence[AudioLike], text: Sequence[str | None] | None = None) -> list[Tokens]: ...
    @torch.no_grad()
    def encode(
        self, audio: AudioLike | Sequence[AudioLike], text: str | Sequence[str | None] | None = None
    ) -> Tokens | list[Tokens]:
        """Tokenize a clip or a list of clips. Only tokenizers whose steps are words read the transcripts."""
        clips = list(audio) if isinstance(audio, list | tuple) else [audio]
        texts = [None] * len(clips) if text is None else [text] if isinstance(text, str) else list(text)
        if len(texts) != len(clips):
            raise VocableError(f"Got {len(clips)} clips and {len(texts)} transcripts. Give one for each clip.")
        results: dict[int, Tokens] = {}
        for waves in self._pools(clips):
            for batch in self._batches({index: len(wave) for index, wave in waves.items()}):
                encoded = self._encode_batch([waves[index] for index in batch], [texts[index] for index in batch])
                results.update(zip(batch, encoded, strict=True))
        ordered = [results[index] for index in range(len(clips))]
        return ordered if isinstance(audio, list | tuple) else ordered[0]

    @overload
    def decode(self, tokens: Tokens, voice: AudioLike | None = None) -> Audio: ...
    @overload
    def decode(self, tokens: Sequence[Tokens], voice: AudioLike | None = None) -> list[Audio]: ...
    @torch.no_grad()
    def decode(self, tokens: Tokens | Sequence[Tokens], voice: AudioLike | None = None) -> Audio | list[Audio]:
        """Make audio from the codes, or without them from the latents. Tokens that carry the voice ignore `voice`."""
        items = list(tokens) if isinstance(tokens, list | tuple) else [tokens]
        checked = [self.check(item) for item in items]
        speaker = None if voice is None else as_audio(voice)
        results: dict[int, Tensor] = {}
        for batch in self._batches({index: item.num_samples for index, item in enumerate(checked)}):
            results.update(zip(batch, self._decode_batch([checked[index] for index in batch], speaker), strict=True))
        ordered = [Audio(results[index], self.spec.sample_rate) for index in range(len(items))]
        return ordered if isinstance(tokens, list | tuple) else ordered[0]

    def decode_pieces(self, tokens: Tokens, voice: AudioLike | None = None) -> Iterator[Audio]:
        """The audio of `decode`. If the tokenizer streams, it comes some seconds at a time, in memory that is flat."""
        hop, size = self.spec.hop, _PIECE_SECONDS * self.spec.sample_rate
        if not (hop and self.spec.streams and self.check(tokens).num_samples > size):
            yield self.decode(tokens, voice)
            return
        stream, steps = self.decoder_stream(), -(-size // hop)
        for first in range(0, tokens.steps, steps):
            codes, latents = (
                each if each is None else each[first : first + steps] for each in (tokens.codes, tokens.latents)
            )
            samples = max(0, min(steps * hop, tokens.num_samples - first * hop))
            yield stream.push(Tokens(codes, latents, samples, self.fingerprint))
        yield stream.finish()

    def check(self, tokens: object) -> Tokens:
        """Give `tokens` back if this tokenizer can decode them, and refuse them otherwise."""
        if not isinstance(tokens, Tokens):
            raise VocableError(f"Expected Tokens, not {type(tokens).__name__}. Read a file with Tokens.load(path).")
        if tokens.fingerprint != self.fingerprint:
            raise VocableError(
                f"These tokens were made by another tokenizer (fingerprint {tokens.fingerprint}) than "
                f"'{self.name}' ({self.fingerprint}). Use the one that made them, or encode the audio again."
            )
        if tokens.codes is not None:
            self._check_codes(tokens.codes)
        elif tokens.latents is not None:
            self._check_latents(tokens.latents)
        if (width := self.spec.speaker_width) and tokens.speaker is not None and tokens.speaker.shape != (width,):
            raise VocableError(f"The speaker vector is not one of '{self.name}'. Set it to None, and give a voice.")
        hop = self.spec.hop
        if hop is not None and (
            tokens.num_samples < 0 or not 0 <= tokens.steps + -tokens.num_samples // hop <= self.spec.tail
        ):
            raise VocableError(
                f"{tokens.steps} steps of {hop} samples do not make a clip of {tokens.num_samples} samples. "
                f"Set num_samples to {tokens.steps * hop}."
            )
        return tokens

    def latents_of(self, tokens: Tokens) -> Tensor:
        """What the decoder reads, [steps, width] on its device: the codes' latents if there are codes."""
        if tokens.codes is not None:
            return self.dequantize(tokens.codes.to(self.device))
        assert tokens.latents is not None
        return tokens.latents.to(self.device, torch.float32)

    def _speakers(self, items: list[Tokens], voice: Audio | None) -> list[Tensor]:
        """The vector that each item is to be decoded with."""
        if voice:
            return [self.voice_of(voice)] * len(items)
        if any(item.speaker is None for item in items):
            raise VocableError("These tokens do not say whose voice they are in. Give a recording as the voice.")
        return [item.speaker for item in items if item.speaker is not None]

    def _check_codes(self, codes: Tensor) -> None:
        levels, size = self.spec.levels, self.spec.codebook_size
        if not 1 <= codes.shape[-1] <= levels:
            raise VocableError(f"The codes have {codes.shape[-1]} levels, and '{self.name}' takes 1 to {levels}.")
        if codes.is_floating_point() or ((codes < 0) | (codes >= size)).any():
            raise VocableError(f"The codes of '{self.name}' must be integers from 0 to {size - 1}.")

    def _check_latents(self, latents: Tensor) -> None:
        if latents.shape[-1] != self.spec.width:
            raise VocableError(f"The latents are {latents.shape[-1]} wide, and '{self.name}' takes {self.spec.width}.")
        if not latents.isfinite().all():
            raise VocableError("The latents hold NaN or infinite values. Check the model that made them.")

    def _encode_batch(self, waves: list[Tensor], texts: list[str | None]) -> list[Tokens]:
        """One batch of mono waves. A tokenizer that reads text or gives more than codes and latents overrides it."""
        lengths = torch.tensor([len(wave) for wave in waves])
        padded = pad_sequence(waves, batch_first=True) if len(waves) > 1 else waves[0][None]  # An hour is not copied.
        (codes, latents, steps), deviations = self._with_deviations(padded.to(self.device), lengths)
        return [
            Tokens(
                codes=None if codes is None else codes[row, :count].to("cpu", copy=True),
                latents=latents[row, :count].to("cpu", copy=True),
                num_samples=len(waves[row]),
                fingerprint=self.fingerprint,
                deviation=None if deviations is None else deviations[row, :count].to("cpu", copy=True),
            )
            for row, count in enumerate(steps.tolist())
        ]

    def _with_deviations(self, wave: Tensor, lengths: Tensor) -> tuple[Encoded, Tensor | None]:
        return self(wave, lengths), None

    def _decode_batch(self, items: list[Tokens], voice: Audio | None) -> list[Tensor]:
        """One batch of checked tokens to waves [time]. A tokenizer that needs a voice overrides it."""
        latents = pad_sequence([self.latents_of(item) for item in items], batch_first=True)
        waves = self.decode_padded(latents, torch.tensor([item.steps for item in items]))
        return [wave[: item.num_samples] for wave, item in zip(waves, items, strict=True)]

    def _pools(self, clips: list) -> Iterator[dict[int, Tensor]]:
        """Mono waves by their index in `clips`, read a bounded amount at a time."""
        pool, samples = {}, 0
        for index, clip in enumerate(clips):
            pool[index] = as_audio(clip).mono(self.listening_rate)
            samples += len(pool[index])
            if samples >= _POOL_SECONDS * self.listening_rate:
                yield pool
                pool, samples = {}, 0
        yield pool

    def _batches(self, lengths: dict[int, int]) -> Iterator[list[int]]:
        """Group indices, longest first, into batches of bounded size and with little padding."""
        kind = self.device.type
        budget, least_share = self._batch_seconds[kind] * self.spec.sample_rate, self._least_share[kind]
        batch: list[int] = []
        for index in sorted(lengths, key=lambda index: -lengths[index]):
            longest = lengths[batch[0]] if batch else 0
            if longest * (len(batch) + 1) > budget or lengths[index] < least_share * longest:
                yield batch
                batch = []
            batch.append(index)
        if batch:
            yield batch
