"""Which rows make up each shard, and the name that says whether a finished shard still holds."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from vocable.audio_files.reading import Source
from vocable.data.corpus import read_rows
from vocable.data.manifest import BadRow, Utterance, blame
from vocable.errors import VocableError
from vocable.noise import stable_hash
from vocable.pipelines.prepare.settings import Preparation

SKIPPING = "(`vocable info` lists all bad rows, and `prepare --skip-bad` leaves them out.)"
_SHARD_ROWS = 512
_LATENT_SHARD_ROWS = 32  # A shard is made in memory, and latents or samples take far more of it than codes.
_ROW_SECONDS = 15  # A recording that is to be split counts as a row for each of these.
_REMEMBERED_FILES = 4096

# A bad row keeps its place, so that mending it changes no other shard.
Group = list[Utterance | BadRow]


def read_groups(data: Path, how: Preparation) -> Iterator[Group]:
    most, group, size = _SHARD_ROWS if how.tokenizer.spec.levels else _LATENT_SHARD_ROWS, Group(), 0.0
    for row in read_rows(data, how.language):
        size += 1
        if isinstance(row, Utterance):
            row = replace(row, words=None) if how.realign else row
            row = row if how.answers else replace(row, answers=(), answer_audio=None)
            with suppress(VocableError):  # The row is refused when its turn comes.
                size += row.audio.seconds() // _ROW_SECONDS if how.curation.split else 0
        elif not how.skip_bad:
            raise VocableError(f"{row} {SKIPPING}")
        group.append(row)
        if size >= most:
            yield group
            group, size = [], 0
    if group:
        yield group


class Namer:
    """A shard's name is a hash of all that its contents depend on, and not of where the files lie."""

    def __init__(self, how: Preparation) -> None:
        self._how = how
        self._file_digest = lru_cache(_REMEMBERED_FILES)(lambda path: Source(path).digest())  # for its many stretches

    def name(self, group: Group) -> str:
        how, good = self._how, [row for row in group if isinstance(row, Utterance)]
        rows: list[object] = [(row.id, row.text, row.speaker, row.language, row.words, self._hash(row)) for row in good]
        if how.tokenizer.spec.raw:
            rows += [(row.characters, row.phones) for row in good]
        rows += [(row.id, row.labels) for row in good if row.labels]
        rows += [] if how.tokenizer.keep_tail else ["without the tail"]
        for row in filter(lambda row: row.answers, good):
            spoken = how.spoken_answer(row)
            rows.append((row.id, row.answers, spoken and (spoken.words, self._hash(spoken))))
        rows += [(place, re.sub(r"\S*/", "", row.reason)) for place, row in enumerate(group) if isinstance(row, BadRow)]
        return f"{stable_hash(how.tokenizer.fingerprint, how.options, rows):016x}"

    def _hash(self, row: Utterance) -> object:
        audio = row.audio
        with suppress(*[VocableError] * self._how.skip_bad), blame(row.where):
            digest = audio.digest() if audio.contents else self._file_digest(audio.path)
            return (digest, *audio.part) if audio.part else digest
        return None
