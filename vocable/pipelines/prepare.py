"""`prepare`: tokenize a manifest into a store, and time its words."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vocable.audio import Audio
from vocable.data.augment import AugmentConfig, perturb
from vocable.data.manifest import Utterance, blame, read_manifest
from vocable.data.store import INDEX, Example, Index, Store, is_store, shard_path, write_shard
from vocable.errors import VocableError
from vocable.files import PathLike, check_output_folder
from vocable.noise import keyed, stable_hash
from vocable.pretrained.aligner import Aligner, load_aligner
from vocable.progress import progress_bar
from vocable.settings import parse
from vocable.text import split_words, time_words
from vocable.tokenizers import Tokenizer, load_tokenizer

_SHARD_ROWS = 512
_POOL_SECONDS = 240  # of audio held at once, to be batched by length


@dataclass(frozen=True)
class Preparation:
    """How recordings become examples. `align` asks for word times where the manifest has none."""

    tokenizer: Tokenizer
    language: str | None = None
    align: bool = True
    aligner: str | None = None
    augment: AugmentConfig = field(default_factory=AugmentConfig)

    @property
    def options(self) -> dict[str, Any]:
        return {"align": self.align, "aligner": self.aligner} | (asdict(self.augment) if self.augment.copies else {})


def prepare(
    data: PathLike,
    tokenizer: PathLike | Tokenizer,
    out: PathLike,
    *,
    language: str | None = None,
    align: bool = True,
    aligner: str | None = None,
    copies: int = 0,
    device: str | None = None,
) -> Store:
    """Tokenize the manifest `data` into the store `out`, with `copies` augmented copies of each recording.

    Run again, it keeps every shard whose rows and audio are unchanged.
    """
    augment = parse(AugmentConfig, {"copies": copies})
    if not isinstance(tokenizer, Tokenizer):
        tokenizer = load_tokenizer(tokenizer, device)

    def check_same_job(new: Index) -> None:
        old = Index.read(Path(out)) if is_store(Path(out)) else new
        other_job = (old.source, old.fingerprint, old.options) != (new.source, new.fingerprint, new.options)
        if old.complete and old.shards != new.shards and other_job:
            raise VocableError(
                f"{out} holds {old.source}, prepared with '{old.tokenizer}' and {old.options}. Choose another --out."
            )

    return build_store(Path(data), Path(out), Preparation(tokenizer, language, align, aligner, augment), check_same_job)


def build_store(manifest: Path, out: Path, how: Preparation, check: Callable[[Index], None]) -> Store:
    """Make, finish or update a store. Before any work, `check` sees the index that it will have, and may refuse."""
    check_output_folder(out, INDEX)
    utterances = read_manifest(manifest, how.language)
    groups = [utterances[start : start + _SHARD_ROWS] for start in range(0, len(utterances), _SHARD_ROWS)]
    languages = dict(Counter(utterance.language for utterance in utterances).most_common())
    names = [_shard_name(group, how) for group in groups]
    index = Index(how.tokenizer.name, how.tokenizer.fingerprint, str(manifest.resolve()), languages, names, how.options)
    check(index)

    todo = {name: group for name, group in zip(names, groups, strict=True) if not shard_path(out, name).exists()}
    if todo:
        aligners = cache(lambda language: load_aligner(language, how.aligner, how.tokenizer.device))
        for utterance in utterances:  # What can be refused without hearing the audio is refused before the long work.
            with blame(utterance.where):
                if _given_times(utterance) is None and _words(utterance) and how.align:
                    aligners(utterance.language)
        if not is_store(out):  # A finished store stays usable until its update is whole.
            index.write(out)
        with progress_bar("Tokenizing", sum(map(len, todo.values())), "clip") as bar:
            for name, group in todo.items():
                write_shard(shard_path(out, name), _tokenize(group, how, aligners, bar.update))
    replace(index, complete=True).write(out)
    return Store(out)


def _shard_name(group: list[Utterance], how: Preparation) -> str:
    """A hash of all that a shard's contents depend on, and not of where the files lie."""
    rows = [(row.id, row.text, row.speaker, row.language, row.words, _audio_hash(row)) for row in group]
    return f"{stable_hash(how.tokenizer.fingerprint, how.options, rows):016x}"


def _audio_hash(utterance: Utterance) -> str:
    try:
        with utterance.audio.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise VocableError(
            f"{utterance.where}: Cannot read {utterance.audio}: {error.strerror}. Paths are relative to the manifest."
        ) from error


def _tokenize(
    group: list[Utterance], how: Preparation, aligners: Callable[[str], Aligner], advance: Callable[[int], object]
) -> list[Example]:
    examples: list[Example] = []
    pool: list[tuple[Utterance, int, Audio, Tensor | None]] = []
    for utterance in group:
        with blame(utterance.where):
            audio = Audio.load(utterance.audio)
            times = _word_times(utterance, audio, aligners if how.align else None)
        pool.append((utterance, 0, audio, times))
        for copy in range(1, how.augment.copies + 1):
            pool.append((utterance, copy, *perturb(audio, times, how.augment, keyed(utterance.id, copy))))
        if utterance is group[-1] or sum(clip.seconds for _, _, clip, _ in pool) >= _POOL_SECONDS:
            encoded = how.tokenizer.encode([clip for _, _, clip, _ in pool], [row.text for row, *_ in pool])
            for (row, copy, clip, times), tokens in zip(pool, encoded, strict=True):
                if times is not None:
                    tokens = replace(tokens, words=tuple(_words(row)), word_times=times)
                examples.append(Example(row.id, row.text, row.speaker, row.language, tokens, clip.seconds, copy))
            advance(len(pool) // (how.augment.copies + 1))
            pool.clear()
    return examples


def _words(utterance: Utterance) -> list[str]:
    return split_words(utterance.text or "", utterance.language)


def _given_times(utterance: Utterance) -> list[tuple[float, float]] | None:
    words = _words(utterance)
    return time_words(words, utterance.words, utterance.language) if words and utterance.words else None


def _word_times(utterance: Utterance, audio: Audio, aligners: Callable[[str], Aligner] | None) -> Tensor | None:
    if times := _given_times(utterance):
        if times[-1][0] > audio.seconds:
            raise VocableError(
                f"The last word starts at {times[-1][0]:g} s, but the audio lasts {audio.seconds:.2f} s. "
                "Give 'words' in seconds from the start of this clip."
            )
    elif aligners and (words := _words(utterance)):
        times = aligners(utterance.language).align(audio, words)
    return torch.tensor(times) if times else None
