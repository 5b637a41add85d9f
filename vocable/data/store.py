"""The token store: a tokenized corpus as memory-mapped safetensors shards, with an index.

What a sampler needs of every example is copied into one file of columns, so that opening a store reads no shard.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch.utils.data import Dataset

from vocable.data.left_out import LeftOut, read_left_out
from vocable.data.manifest import Timed
from vocable.errors import VocableError
from vocable.files import PathLike, atomic, remove_partial_files, versioned_json, write_json
from vocable.noise import stable_hash
from vocable.text import split_words
from vocable.tokens import Tokens

FORMAT = 1
INDEX = "store.json"
NO_SPEAKER = -1

_OPEN_SHARDS = 256
_COLUMNS = ("keys", "speakers", "copies", "seconds", "sounds")
_MARKS = ("characters", "phones")
_WITNESSES = 3  # for each trait, so that one is left when others are held out or too long


@dataclass(frozen=True)
class Reply:
    """The answer to an example. The first of `texts` is taught, and is what `tokens` say if it was recorded."""

    texts: Sequence[str]
    tokens: Tokens | None = None
    seconds: float = 0.0


@dataclass(frozen=True)
class Example:
    """One tokenized recording. `copy` is 0 for the recording itself and counts its augmented copies from 1.

    Only a store of samples keeps `characters` and `phones`, which supervise a tokenizer.
    """

    id: str
    text: str | None
    speaker: str | None
    language: str
    tokens: Tokens
    seconds: float
    copy: int = 0
    characters: Sequence[Timed] = ()
    phones: Sequence[Timed] = ()
    answer: Reply | None = None
    labels: Mapping[str, str] = field(default_factory=dict)  # its emotion, caption and style
    sound: int = 0  # a hash of its samples, or 0 if that is unknown

    @property
    def texts(self) -> list[str]:
        """All that a model may have to read or write of it."""
        return [text for text in (self.text, self.answer and self.answer.texts[0]) if text]

    @property
    def recordings(self) -> list[Tokens]:
        return [self.tokens, *([self.answer.tokens] if self.answer and self.answer.tokens else [])]

    def sampled(self, rng: np.random.Generator) -> "Example":
        """With latents drawn from their posterior, if they have one."""

        def draw(tokens: Tokens) -> Tokens:
            if tokens.deviation is None:
                return tokens
            noise = torch.from_numpy(rng.standard_normal(tokens.deviation.shape, np.float32))
            return replace(tokens, latents=tokens.values + tokens.deviation * noise)

        answer = self.answer and replace(self.answer, tokens=self.answer.tokens and draw(self.answer.tokens))
        return replace(self, tokens=draw(self.tokens), answer=answer)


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


class Changes(NamedTuple):
    """How a shard differs from its rows."""

    left_out: list[LeftOut]
    gained: dict[str, int]  # utterances in each language, by splitting or, below zero, by leaving out


def is_store(path: Path) -> bool:
    return (path / INDEX).is_file()


def speaker_key(speaker: str | None) -> int:
    return stable_hash(speaker) if speaker else NO_SPEAKER


def shard_path(folder: Path, name: str) -> Path:
    return folder / f"shard-{name}.safetensors"


def _columns_path(folder: Path, index: Index) -> Path:
    return folder / f"columns-{index.digest}.safetensors"


def write_shard(
    path: Path, examples: Sequence[Example], left_out: Sequence[LeftOut] = (), gained: Mapping[str, int] | None = None
) -> None:
    """Steps lie end to end, and so do the rows' JSON descriptions; what a sampler needs has columns of its own."""
    rows = [json.dumps(_describe(example), ensure_ascii=False).encode() for example in examples]
    tensors = {
        "keys": torch.tensor([stable_hash(example.id) for example in examples], dtype=torch.int64),
        "speakers": torch.tensor([speaker_key(example.speaker) for example in examples], dtype=torch.int64),
        "sounds": torch.tensor([example.sound for example in examples], dtype=torch.int64),
        "copies": torch.tensor([example.copy for example in examples], dtype=torch.int16),
        "seconds": torch.tensor(
            [e.seconds + (e.answer.seconds if e.answer else 0) for e in examples], dtype=torch.float32
        ),
        "offsets": torch.tensor([0, *(sum(each.steps for each in e.recordings) for e in examples)]).cumsum(0),
        "row_offsets": torch.tensor([0, *map(len, rows)]).cumsum(0),
        "rows": torch.from_numpy(np.frombuffer(bytearray().join(rows), np.uint8)),
    }
    recordings = [tokens for example in examples for tokens in example.recordings]
    if codes := [tokens.codes for tokens in recordings if tokens.codes is not None]:
        # Latents follow from codes by `dequantize`, and would take a hundred times the space.
        joined = torch.cat(codes)
        tensors["codes"] = joined.short() if joined.max() < 2**15 else joined.int()
    elif recordings:
        joined = torch.cat([tokens.latents for tokens in recordings if tokens.latents is not None])
        tensors["latents"] = half if torch.equal(half := joined.half(), joined) else joined
    if deviations := [tokens.deviation for tokens in recordings if tokens.deviation is not None]:
        tensors["deviation"] = torch.cat(deviations).bfloat16()  # Two digits are plenty for the size of a noise.
    firsts: dict[str, int] = {}
    for row, example in enumerate(examples):
        if not example.copy:
            firsts |= dict.fromkeys(_traits(example) - firsts.keys(), row)
    notes = {"traits": json.dumps(firsts, sort_keys=True)}
    if left_out or any((gained or {}).values()):
        notes["changes"] = json.dumps([[*map(asdict, left_out)], gained or {}])
    with atomic(path) as scratch:
        save_file(tensors, scratch, notes)


def read_changes(path: Path) -> Changes:
    with _reading(path.parent), safe_open(path, "pt") as shard:
        left_out, gained = json.loads(shard.metadata().get("changes", "[[], {}]"))
    return Changes([LeftOut(**row) for row in left_out], gained)


def _column(file: Any, name: str) -> torch.Tensor:
    """A store may have been made without `sounds`."""
    names = file.keys()
    return (
        file.get_tensor(name)
        if name in names
        else torch.zeros(1, dtype=torch.int64).expand(len(file.get_tensor("keys")))
    )


def finish_store(folder: Path, index: Index) -> None:
    """Gather the columns of the shards that `index` lists, mark it complete, and delete what it no longer uses."""
    paths, columns_path = [shard_path(folder, name) for name in index.shards], _columns_path(folder, index)
    if not columns_path.exists():
        witnesses: dict[str, list[int]] = defaultdict(list)
        parts, starts = defaultdict(list), [0]
        for path in paths:
            with _reading(folder), safe_open(path, "pt") as shard:
                for name in _COLUMNS:
                    parts[name].append(_column(shard, name).clone())
                for trait, row in json.loads(shard.metadata()["traits"]).items():
                    if len(witnesses[trait]) < _WITNESSES:
                        witnesses[trait].append(starts[-1] + row)
            starts.append(starts[-1] + len(parts["keys"][-1]))
        columns = {name: torch.cat(parts[name]) for name in _COLUMNS}
        columns["by_speaker"] = columns["speakers"].argsort(stable=True).int()
        columns["witnesses"] = torch.tensor(sorted({row for rows in witnesses.values() for row in rows}))
        columns["starts"], columns["bytes"] = torch.tensor(starts), torch.tensor([p.stat().st_size for p in paths])
        with atomic(columns_path) as scratch:
            save_file(columns, scratch)
    index.complete = True
    index.write(folder)
    for stale in {*folder.glob("shard-*.safetensors"), *folder.glob("columns-*.safetensors")} - {*paths, columns_path}:
        stale.unlink()
    remove_partial_files(folder)


def _traits(example: Example) -> set[str]:
    """What about an example can matter to a whole run, however rare: its characters and labels, and what it lacks."""
    words = example.tokens.words
    if words is None:
        lack = "no times" if split_words(example.text or "", example.language) else "no words"
    else:
        lack = "too few steps" if len(words) > example.tokens.steps else "nothing"
    labels = {f"{kind} {label}" for kind in _MARKS for _, _, label in getattr(example, kind)}
    if answer := example.answer:
        labels.add(
            "written answer" if not answer.tokens else "timed answer" if answer.tokens.words else "spoken answer"
        )
    return labels | {f"{example.language} {trait}" for trait in {*"".join(example.texts), lack}}


def _describe(example: Example) -> dict[str, Any]:
    marks = {kind: [(round(a, 4), round(b, 4), label) for a, b, label in getattr(example, kind)] for kind in _MARKS}
    about = {"id": example.id, "text": example.text, "speaker": example.speaker, "language": example.language}
    row = {kind: each for kind, each in marks.items() if each} | about | _describe_tokens(example.tokens)
    row |= {"labels": dict(example.labels)} if example.labels else {}
    if answer := example.answer:
        spoken = _describe_tokens(answer.tokens) | {"steps": answer.tokens.steps} if answer.tokens else {}
        row["answer"] = {"texts": list(answer.texts), "seconds": answer.seconds, **spoken}
    return row


def _describe_tokens(tokens: Tokens) -> dict[str, Any]:
    voice = {} if tokens.speaker is None else {"voice": tokens.speaker.tolist()}
    times = None if tokens.word_times is None else tokens.word_times.double().round(decimals=4).tolist()
    return voice | {"num_samples": tokens.num_samples, "words": tokens.words, "word_times": times}


@lru_cache(_OPEN_SHARDS)
def _open(path: Path, made: int) -> Any:
    """Map a shard. The store's time of making is part of the key, so that a rewritten one is mapped anew."""
    return safe_open(path, "pt")


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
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
        self._root, path = self.folder.absolute(), _columns_path(self.folder, self.index)
        with _reading(self.folder), safe_open(path, "pt") as file:
            self._made = path.stat().st_mtime_ns
            self.keys, self.speakers, self.copies, self.seconds, self.sounds = (
                _column(file, name).numpy() for name in _COLUMNS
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
        with _reading(self.folder):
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
