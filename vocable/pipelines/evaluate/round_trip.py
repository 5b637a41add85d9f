"""A corpus on its way through a tokenizer, a chunk at a time."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vocable.audio import Audio
from vocable.data.manifest import Utterance, blame, read_manifest
from vocable.data.store import Example, Store, is_store
from vocable.errors import VocableError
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
    tokens: Tokens
    seconds: float
    spent: float | None  # its share of the seconds that encoding took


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
        tokenizer, rate = self._tokenizer, self._tokenizer.spec.sample_rate
        for chunk in _chunks(self._sources()):
            tokens, pace = [source.tokens for _, source, _ in chunk if isinstance(source, Example)], None
            seconds = [audio.seconds if audio else source.seconds for _, source, audio in chunk]  # type: ignore[union-attr]
            if not tokens:
                given = [(Audio(audio.mono(rate), rate), source.text) for _, source, audio in chunk if audio]
                with blame(f"{self._data}, '{chunk[0][1].id}' to '{chunk[-1][1].id}'"):
                    tokens, spent = self._timed("encode", lambda own: tokenizer.encode(*zip(*own, strict=True)), given)
                pace = spent / sum(seconds)
            rows = zip(chunk, map(self._leading, tokens), seconds, strict=True)
            yield [Tokenized(*row, own, length, pace and pace * length) for row, own, length in rows]

    def decoded(self, clips: Sequence[Tokenized]) -> list[tuple[Audio, float]]:
        """Each one's sound, and its share of the time."""
        sounds, spent = self._timed("decode", self._tokenizer.decode, [clip.tokens for clip in clips])
        pace = spent / sum(clip.seconds for clip in clips)
        return [(sound, pace * clip.seconds) for sound, clip in zip(sounds, clips, strict=True)]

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
            return read_manifest(self._data, self._language)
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
