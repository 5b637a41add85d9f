"""The token store: a tokenized corpus as memory-mapped safetensors shards, with an index.

What a sampler needs of every example is copied into one file of columns, so that opening a store reads no shard.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch.utils.data import Dataset

from vocable.data.example import Example, Reply
from vocable.data.left_out import LeftOut, read_left_out
from vocable.errors import VocableError
from vocable.files import PathLike, versioned_json, write_json
from vocable.noise import stable_hash
from vocable.tokens import Tokens

FORMAT = 1
INDEX = "store.json"
NO_SPEAKER = -1

_OPEN_SHARDS = 256
COLUMNS = ("keys", "speakers", "copies", "seconds", "sounds")


@dataclass
class Index:
    tokenizer: str
    fingerprint: str
    source: str  # the corpus
    languages: dict[str, int]  # utterances in each
    shards: list[str] = field(default_factory=list)  # each named by a hash of what went into it
    options: dict[str, Any] = field(default_factory=dict)  # of alignment and augmentation
    complete: bool = False

    @property
    def digest(self) -> str:
        """A hash of the store's contents."""
        return f"{stable_hash(*self.shards):016x}"

    @classmethod
    def read(cls, folder: Path) -> "Index":
        with versioned_json(folder / INDEX, FORMAT) as fields:
            return cls(**fields)

    def write(self, folder: Path) -> None:
        write_json(folder / INDEX, {"format": FORMAT, **asdict(self)})


def is_store(path: Path) -> bool:
    return (path / INDEX).is_file()


def speaker_key(speaker: str | None) -> int:
    return stable_hash(speaker) if speaker else NO_SPEAKER


def shard_path(folder: Path, name: str) -> Path:
    return folder / f"shard-{name}.safetensors"


def columns_path(folder: Path, index: Index) -> Path:
    return folder / f"columns-{index.digest}.safetensors"


def read_column(file: Any, name: str) -> torch.Tensor:
    """A store may have been made without `sounds`."""
    names = file.keys()
    return (
        file.get_tensor(name)
        if name in names
        else torch.zeros(1, dtype=torch.int64).expand(len(file.get_tensor("keys")))
    )


@lru_cache(_OPEN_SHARDS)
def _open(path: Path, made: int) -> Any:
    """Map a shard. The store's time of making is part of the key, so that a rewritten one is mapped anew."""
    return safe_open(path, "pt")


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise VocableError(f"The store {folder} is damaged ({error}). Delete and prepare it again.") from error


class Store(Dataset[Example]):
    """A prepared corpus. `keys`, `speakers`, `copies`, `seconds` and `sounds` have an entry for each example.
    Those seconds include a recorded answer's.

    `by_speaker` lists the examples speaker by speaker. `witnesses` is a few that between them have every language,
    character and label, and lack whatever any example lacks: they stand in for a pass over a large store.
    """

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        if not is_store(self.folder):
            raise VocableError(f"{self.folder} is not a store. Make one with `vocable prepare`.")
        self.index = Index.read(self.folder)
        if not self.index.complete:
            raise VocableError(f"The store {self.folder} is unfinished. Run the same `vocable prepare` again.")
        self._root, path = self.folder.absolute(), columns_path(self.folder, self.index)
        with reading(self.folder), safe_open(path, "pt") as file:
            self._made = path.stat().st_mtime_ns
            self.keys, self.speakers, self.copies, self.seconds, self.sounds = (
                read_column(file, name).numpy() for name in COLUMNS
            )
            self.by_speaker, self.witnesses, self._starts, sizes = (
                file.get_tensor(name).numpy() for name in ("by_speaker", "witnesses", "starts", "bytes")
            )
            for name, size in zip(self.index.shards, sizes, strict=True):
                if (shard := shard_path(self.folder, name)).stat().st_size != size:
                    raise OSError(f"{shard.name} has the wrong size")

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Example]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Example:
        return self.read(index)

    def read(self, index: int, steps: slice = slice(None)) -> Example:
        """An example with only those `steps` of its tokens. All else describes the whole."""
        index = range(len(self))[index]
        number = int(np.searchsorted(self._starts, index, side="right")) - 1
        with reading(self.folder):
            shard = _open(shard_path(self._root, self.index.shards[number]), self._made)
        row = index - int(self._starts[number])

        def places(offsets: str) -> range:
            return range(*shard.get_slice(offsets)[row : row + 2].tolist())

        def cut(name: str, own: range) -> torch.Tensor:
            return shard.get_slice(name)[own.start : own.stop]

        def tokens(about: dict[str, Any], own: range) -> Tokens:
            names = shard.keys()
            has_codes = "codes" in names
            words, times = about.pop("words"), about.pop("word_times")
            return Tokens(
                codes=cut("codes", own).long() if has_codes else None,
                latents=None if has_codes else cut("latents", own).to(torch.float32, copy=True),
                num_samples=about.pop("num_samples"),
                fingerprint=self.index.fingerprint,
                words=None if words is None else tuple(words),
                word_times=None if times is None else torch.tensor(times),
                deviation=cut("deviation", own).float() if "deviation" in names else None,
                speaker=torch.tensor(about.pop("voice")) if "voice" in about else None,
            )

        values, own = json.loads(cut("rows", places("row_offsets")).numpy().tobytes()), places("offsets")
        seconds = float(self.seconds[index])
        if answer := values.get("answer"):  # Its steps follow the question's.
            count = answer.get("steps")
            values["answer"] = Reply(
                answer["texts"], tokens(answer, own[-count:]) if count else None, answer["seconds"]
            )
            own, seconds = own[:-count] if count else own, seconds - answer["seconds"]
        values["tokens"] = tokens(values, own[steps])
        return Example(**values, seconds=seconds, copy=int(self.copies[index]), sound=int(self.sounds[index]))

    @cached_property
    def width(self) -> int:
        """The codes or latents in a step."""
        return self.read(0, slice(1)).tokens.values.shape[1]

    @property
    def left_out(self) -> list[LeftOut]:
        """What `prepare` dropped or skipped."""
        return read_left_out(self.folder)

    @property
    def originals(self) -> np.ndarray:
        """The indices of the recordings themselves, without their augmented copies."""
        return np.flatnonzero(self.copies == 0)

    def check_language(self, language: str) -> None:
        if language not in self.index.languages:
            raise VocableError(
                f"The store {self.folder} was prepared as {', '.join(self.index.languages)}, not {language}. "
                f"Prepare it again in that language, or give {next(iter(self.index.languages))} as the language."
            )

    def check_tokenizer(self, name: str, fingerprint: str) -> None:
        if fingerprint != self.index.fingerprint:
            raise VocableError(
                f"The store {self.folder} was made with the tokenizer '{self.index.tokenizer}', whose weights or "
                f"settings differ from those of '{name}' as this run has it. Give the store's manifest instead"
                + ("." if name == self.index.tokenizer else f", or prepare that with --tokenizer {name}.")
            )
