"""Telling which layout a file or a folder has, and walking a tree of folders."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from vocable.data.corpus import kaldi, parquet, webdataset
from vocable.data.corpus.fields import Entry, attempt
from vocable.data.corpus.lists import read_list
from vocable.data.corpus.paths import is_audio
from vocable.data.corpus.trees import CHAPTERS, read_recordings
from vocable.errors import VocableError

_LISTS = (".jsonl", ".json", ".csv", ".tsv", ".psv")
_OUTPUTS = ("store.json", ".vocable-run", ".vocable-comparison", "evaluation.json")  # which mark folders that we made
_TRAINING = re.compile(r"(?<![a-z])train(ing)?(?![a-z])")
_HELD_OUT = re.compile(r"(?<![a-z])(test|dev|val|valid|validation|eval)(?![a-z])")


def read_entries(paths: Sequence[Path]) -> Iterator[Entry]:
    root = Path(os.path.commonpath([(path if path.is_dir() else path.parent).absolute() for path in paths]))
    for path in paths:
        inner = (path if path.is_dir() else path.parent).absolute().relative_to(root)
        prefix = "".join(f"{part}/" for part in inner.parts)
        yield from _folder(path, prefix, ()) if path.is_dir() else _file(path, prefix)


def _file(path: Path, prefix: str) -> Iterator[Entry]:
    name = path.name.lower()
    if name == kaldi.RECORDINGS:
        return kaldi.read_kaldi(path.parent)
    if name.endswith(webdataset.SUFFIXES):
        return webdataset.read_tar(path, prefix)
    if name.endswith(parquet.SUFFIX):
        return parquet.read_parquet(path, prefix)
    if is_audio(name):
        beside = [f"{path.stem}{suffix}" for suffix in (".txt", ".TXT", ".lab", ".normalized.txt")]
        return read_recordings(path.parent, [path.name, *(n for n in beside if path.with_name(n).is_file())], prefix)
    if name.endswith((".zip", ".bz2", ".xz", ".7z", ".xlsx", ".xls", ".ods")):
        raise VocableError(f"Cannot read {path}. Unpack an archive, and save a spreadsheet as CSV in UTF-8.")
    return read_list(path, prefix)


def _folder(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[Entry]:
    if (real := folder.resolve()) in above:  # by a link
        return
    try:
        entries = sorted((entry.name, entry.is_dir()) for entry in os.scandir(folder))
    except OSError as error:
        raise VocableError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    if above and any(name in _OUTPUTS for name, _ in entries):
        return
    entries = [(name, is_folder) for name, is_folder in entries if not name.startswith((".", "__MACOSX"))]
    files, folders = ([name for name, is_folder in entries if is_folder == kind] for kind in (False, True))
    if kaldi.RECORDINGS in files:
        yield from kaldi.read_kaldi(folder)
        return
    shards = [name for name in files if name.lower().endswith((*webdataset.SUFFIXES, parquet.SUFFIX))]
    shards = [name for name in shards if name.lower() != f"metadata{parquet.SUFFIX}"]
    _check_one_split(folder, [*folders, *shards])
    if not shards and (listed := _only_list(folder, files)):
        yield from _file(listed, prefix)
        return
    for name in shards:
        yield from _file(folder / name, prefix)
    yield from read_recordings(folder, files, prefix)
    for name in folders:
        yield from _folder(folder / name, f"{prefix}{name}/", (*above, real))


def _check_one_split(folder: Path, names: Sequence[str]) -> None:
    """Reading a whole corpus would train on its test."""
    trains, tests = ([name for name in names if kind.search(name.lower())] for kind in (_TRAINING, _HELD_OUT))
    if trains and (tests := [name for name in tests if name not in trains]):
        raise VocableError(
            f"{folder} holds both {trains[0]} and {tests[0]}. Give one split: a folder, or a pattern in quotes "
            f"such as '{folder / '*train*'}'."
        )


def _only_list(folder: Path, files: Sequence[str]) -> Path | None:
    """A folder's list has the transcripts, and says which of the recordings belong."""
    if metadata := [name for name in files if re.fullmatch(r"metadata\.(csv|tsv|jsonl|parquet|txt)", name.lower())]:
        lists = metadata
    else:
        stems = {name.rpartition(".")[0] for name in files if is_audio(name)}
        texts = (name for name in files if name.lower().removesuffix(".gz").endswith((*_LISTS, ".txt")))
        apart = (name for name in texts if name.rpartition(".")[0] not in stems and name.partition(".")[0] not in stems)
        lists = [name for name in apart if not name.lower().endswith((*CHAPTERS, ".book.tsv"))]
        lists = [name for name in lists[:100] if _lists_audio(folder / name)]
    if len(lists) > 1:
        raise VocableError(f"{folder} holds the lists {', '.join(lists[:8])}. Give one of them.")
    return folder / lists[0] if lists else None


def _lists_audio(path: Path) -> bool:
    first = attempt(next, read_list(path), ("", None))
    if isinstance(first, VocableError):
        if path.suffix.lower() != ".txt" and "has no header with" not in str(first):
            raise first
        return False
    return isinstance(first[1], dict)
