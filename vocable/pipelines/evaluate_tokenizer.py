"""A tokenizer's evaluation: encode and decode the data, a chunk at a time, and hand each clip to the scores."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from vocable.audio import Audio
from vocable.data.manifest import Utterance, blame, read_manifest
from vocable.data.store import Example, Store, is_store
from vocable.errors import VocableError
from vocable.files import PathLike
from vocable.pipelines.evaluate_folder import EvaluationFolder
from vocable.pipelines.tokenizer_scores import NO_AUDIO, Clip, Scores
from vocable.progress import progress_bar
from vocable.text import language_tag
from vocable.tokenizers import Tokenizer
from vocable.tokens import Tokens

_CHUNK_SECONDS = 120  # of audio in memory at once


def evaluate_tokenizer(
    tokenizer: Tokenizer,
    data: PathLike,
    folder: EvaluationFolder,
    language: str | None,
    judge: str | None,
    levels: int | None,
    seed: int,
) -> dict[str, Any]:
    levels = _checked_levels(tokenizer, levels)
    # A first pass finds the mistakes before any time is spent.
    count, languages = 0, set()
    for source in _read(Path(data), language):
        with blame(f"{data}, '{source.id}'"):
            _check(source, tokenizer, folder)
        count += 1
        languages |= {source.language} if source.text else set()
    scores, trip = Scores(tokenizer, levels, judge, languages, seed), RoundTrip(tokenizer, levels)

    result: dict[str, Any] = {"tokenizer": tokenizer.name, "utterances": count}
    with folder.recording(result) as record, progress_bar("Evaluating", count, "clip") as bar:
        number = 0
        for chunk in _chunks(_read(Path(data), language)):
            with blame(f"{data}, '{chunk[0][0].id}' to '{chunk[-1][0].id}'"):
                clips = trip.run(chunk)
            for clip, row in zip(clips, scores.add(clips), strict=True):
                record(row | folder.save(number, clip.resynthesis))
                number += 1
                bar.update()
        figures, left_out = scores.result()
        result |= figures | trip.speeds()
        if "encode_speed" not in result:
            left_out["encode_speed"] = NO_AUDIO
        result |= {"skipped": scores.skipped(), "left_out": left_out}
    return result


class RoundTrip:
    """Encodes and decodes, and times nothing else."""

    def __init__(self, tokenizer: Tokenizer, levels: int) -> None:
        self._tokenizer, self._levels = tokenizer, levels
        self._spent: dict[str, float] = {}
        self._seconds = 0.0

    def run(self, chunk: list[tuple[Utterance | Example, Audio | None]]) -> list[Clip]:
        if not self._seconds:
            self._run(chunk[:1])  # A first call also pays for setting up.
            self._spent.clear()
        clips = self._run(chunk)
        self._seconds += sum(clip.seconds for clip in clips)
        return clips

    def speeds(self) -> dict[str, float]:
        return {f"{work}_speed": self._seconds / spent for work, spent in self._spent.items()}

    def _run(self, chunk: list[tuple[Utterance | Example, Audio | None]]) -> list[Clip]:
        tokenizer, rate = self._tokenizer, self._tokenizer.spec.sample_rate
        tokens = [source.tokens for source, _ in chunk if isinstance(source, Example)]
        if not tokens:
            resampled = [Audio(audio.mono(rate), rate) for _, audio in chunk if audio]
            with self._timing("encode"):
                tokens = tokenizer.encode(resampled, [source.text for source, _ in chunk])
        tokens = [self._leading(each) for each in tokens]
        with self._timing("decode"):
            sounds = tokenizer.decode(tokens)
        return [Clip(*given, each, sound) for given, each, sound in zip(chunk, tokens, sounds, strict=True)]

    def _leading(self, tokens: Tokens) -> Tokens:
        return tokens if tokens.codes is None else replace(tokens, codes=tokens.codes[:, : self._levels], latents=None)

    @contextmanager
    def _timing(self, work: str) -> Iterator[None]:
        began = time.perf_counter()
        yield  # Results come back on the CPU, so a GPU has finished.
        self._spent[work] = self._spent.get(work, 0) + time.perf_counter() - began


def _checked_levels(tokenizer: Tokenizer, levels: int | None) -> int:
    most = tokenizer.spec.levels
    if levels is None:
        return most
    if not most:
        raise VocableError(f"The tokenizer '{tokenizer.name}' has no codebooks. Leave out --levels.")
    if not 1 <= levels <= most:
        raise VocableError(f"The tokenizer '{tokenizer.name}' has {most} codebooks. Set --levels from 1 to {most}.")
    return levels


def _read(data: Path, language: str | None) -> Iterator[Utterance | Example]:
    if not is_store(data):
        return read_manifest(data, language)
    store = Store(data)
    if language:
        store.check_language(language_tag(language))
    return map(store.__getitem__, store.originals)


def _check(source: Utterance | Example, tokenizer: Tokenizer, folder: EvaluationFolder) -> None:
    if isinstance(source, Example):
        tokenizer.check(source.tokens)
    elif not source.audio.is_file():
        raise VocableError(f"There is no audio file {source.audio}. Give its path relative to the manifest.")
    else:
        folder.check_not_input(source.audio)


def _chunks(sources: Iterable[Utterance | Example]) -> Iterator[list[tuple[Utterance | Example, Audio | None]]]:
    """Rows with their recordings, which a store does not have."""
    chunk: list[tuple[Utterance | Example, Audio | None]] = []
    seconds = 0.0
    for source in sources:
        if isinstance(source, Example):
            chunk.append((source, None))
            seconds += source.seconds
        else:
            with blame(source.where):
                chunk.append((source, audio := Audio.load(source.audio)))
            seconds += audio.seconds
        if seconds >= _CHUNK_SECONDS:
            yield chunk
            chunk, seconds = [], 0.0
    if chunk:
        yield chunk
