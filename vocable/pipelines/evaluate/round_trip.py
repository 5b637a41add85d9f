"""A corpus on its way through a tokenizer, a chunk at a time."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from vocable.audio import Audio
from vocable.data.corpus import read_corpus
from vocable.data.example import Example
from vocable.data.manifest import Utterance, blame
from vocable.data.store import Store, is_store
from vocable.errors import VocableError
from vocable.pipelines.evaluate.figures import refusal
from vocable.pipelines.evaluate.folder import EvaluationFolder
from vocable.text import language_tag
from vocable.tokenizers import Tokenizer
from vocable.tokens import Tokens

_CHUNK_SECONDS = 120  # of audio in memory at once


@dataclass(frozen=True)
class Tokenized:
    number: int
    source: Utterance | Example
    original: Audio | None  # A store has none.
    seconds: float
    tokens: Tokens | None = None
    refusal: str | None = None  # why there are none
    spent: float | None = None  # its share of the seconds that encoding took


class RoundTrip:
    """Only encoding and decoding are timed, each after a first call that also pays for setting up."""

    def __init__(self, tokenizer: Tokenizer, levels: int, data: Path, language: str | None) -> None:
        self._tokenizer, self._levels, self._data, self._language = tokenizer, levels, data, language
        self._warm: set[str] = set()

    def check(self, folder: EvaluationFolder) -> tuple[int, set[str]]:
        """Find the mistakes before any time is spent. Gives the number of rows, and the languages of their texts."""
        count, languages = 0, set()
        folder.note(Store(self._data).index.digest if is_store(self._data) else None)
        for source in self._sources():
            with blame(f"{self._data}, '{source.id}'"):
                if isinstance(source, Example):
                    self._tokenizer.check(source.tokens)
                else:
                    folder.note_recording(source.audio)
                    folder.note(source.id, source.text, source.language, source.speaker, source.phones)
            count += 1
            languages |= {source.language} if source.text else set()
        return count, languages

    def encoded(self) -> Iterator[list[Tokenized]]:
        rate = self._tokenizer.listening_rate
        for chunk in _chunks(self._sources()):
            if stored := [(n, each) for n, each, _ in chunk if isinstance(each, Example)]:
                yield [Tokenized(n, each, None, each.seconds, self._leading(each.tokens)) for n, each in stored]
                continue
            clips = [Tokenized(n, source, audio, audio.seconds) for n, source, audio in chunk if audio]
            inputs = [(clip, Audio(clip.original.mono(rate), rate)) for clip in clips if clip.original]
            clips, spent = self._timed("encode", self._encode, inputs)
            if len(clips) > 1 and all(clip.refusal for clip in clips):  # Then the cause is not in the recordings.
                raise VocableError(f"{self._data}, '{clips[0].source.id}': {clips[0].refusal}")
            pace = spent / sum(clip.seconds for clip in clips)
            yield [replace(clip, spent=pace * clip.seconds) for clip in clips]

    def decoded(self, clips: Sequence[Tokenized]) -> list[tuple[Audio, float]]:
        """Each one's sound, which is silence if it was refused, and its share of the time."""
        tokens, rate = [clip.tokens for clip in clips if clip.tokens is not None], self._tokenizer.spec.sample_rate
        sounds, spent = self._timed("decode", self._tokenizer.decode, tokens)
        made, pace = iter(sounds), spent / sum(clip.seconds for clip in clips)
        return [(Audio(torch.zeros(1), rate) if clip.refusal else next(made), pace * clip.seconds) for clip in clips]

    def _encode(self, inputs: list[tuple[Tokenized, Audio]]) -> list[Tokenized]:
        try:
            tokens = self._tokenizer.encode([audio for _, audio in inputs], [clip.source.text for clip, _ in inputs])
        except VocableError as error:
            if len(inputs) > 1:
                return [self._encode([each])[0] for each in inputs]
            return [replace(clip, refusal=refusal(error, clip.source.id, "silence")) for clip, _ in inputs]
        return [replace(clip, tokens=self._leading(own)) for (clip, _), own in zip(inputs, tokens, strict=True)]

    def _timed[T, R](self, name: str, work: Callable[[list[T]], R], inputs: list[T]) -> tuple[R, float]:
        if name not in self._warm:
            self._warm.add(name)
            work(inputs[:1])
        began = time.perf_counter()
        return work(inputs), time.perf_counter() - began  # Results come back on the CPU, so a GPU has finished.

    def _leading(self, tokens: Tokens) -> Tokens:
        return tokens if tokens.codes is None else replace(tokens, codes=tokens.codes[:, : self._levels], latents=None)

    def _sources(self) -> Iterator[Utterance | Example]:
        if not is_store(self._data):
            return read_corpus(self._data, self._language)
        store = Store(self._data)
        if self._language:
            store.check_language(language_tag(self._language))
        return map(store.__getitem__, store.originals)


def checked_levels(tokenizer: Tokenizer, levels: int | None) -> int:
    most = tokenizer.spec.levels
    if levels is None:
        return most
    if not most:
        raise VocableError(f"The tokenizer '{tokenizer.name}' has no codebooks. Leave out --levels.")
    if not 1 <= levels <= most:
        raise VocableError(f"The tokenizer '{tokenizer.name}' has {most} codebooks. Set --levels from 1 to {most}.")
    return levels


def _chunks(sources: Iterable[Utterance | Example]) -> Iterator[list[tuple[int, Utterance | Example, Audio | None]]]:
    chunk: list[tuple[int, Utterance | Example, Audio | None]] = []
    seconds = 0.0
    for number, source in enumerate(sources):
        if isinstance(source, Example):
            chunk.append((number, source, None))
            seconds += source.seconds
        else:
            with blame(source.where):
                chunk.append((number, source, audio := Audio.load(source.audio)))
            seconds += audio.seconds
        if seconds >= _CHUNK_SECONDS:
            yield chunk
            chunk, seconds = [], 0.0
    if chunk:
        yield chunk
