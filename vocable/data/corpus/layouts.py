"""Telling which layout a file or a folder has, and walking a tree of folders."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

from vocable.data.corpus import kaldi, mls, parquet, webdataset
from vocable.data.corpus.fields import Entry, attempt
from vocable.data.corpus.lists import NoList, read_list
from vocable.data.corpus.paths import is_audio
from vocable.data.corpus.trees import CHAPTERS, read_recordings
from vocable.errors import VocableError

_LISTS = (".jsonl", ".json", ".csv", ".tsv", ".psv")
# The files that mark the folders that we made.
_OUTPUTS = ("store.json", ".vocable-run", ".vocable-comparison", ".vocable-evaluation", "evaluation.json")
_LOOKED_AT = 100  # of the text files of a folder, and of the rows of each
_TRAINING = re.compile(r"(?<![a-z])train(ing)?(?![a-z])")
_HELD_OUT = re.compile(r"(?<![a-z])(test|dev|val|valid|validation|eval)(?![a-z])")


def read_entries(paths: Sequence[Path]) -> Iterator[Entry]:
    def home(path: Path) -> Path:
        return path if path.is_dir() else path.parent

    root = os.path.commonpath([home(path).absolute() for path in paths])
    for folder, group in groupby(paths, home):
        own, prefix = [*group], "".join(f"{part}/" for part in folder.absolute().relative_to(root).parts)
        if recordings := {path.name for path in own if path != folder and is_audio(path.name)}:
            yield from read_recordings(folder, _contents(folder)[0], prefix, recordings)
        for path in own:
            if path == folder:
                yield from _folder(path, prefix, ())
            elif path.name not in recordings:
                yield from _file(path, prefix)


def _file(path: Path, prefix: str) -> Iterator[Entry]:
    name = path.name.lower()
    if name == kaldi.RECORDINGS:
        return kaldi.read_kaldi(path.parent)
    if mls.is_mls(path):
        return mls.read_mls(path)
    if name.endswith(webdataset.SUFFIXES):
        return webdataset.read_tar(path, prefix)
    if name.endswith(parquet.SUFFIX):
        return parquet.read_parquet(path, prefix)
    if name.endswith((".zip", ".bz2", ".xz", ".7z", ".xlsx", ".xls", ".ods")):
        raise VocableError(f"Cannot read {path}. Unpack an archive, and save a spreadsheet as CSV in UTF-8.")
    return read_list(path, prefix)


def _contents(folder: Path) -> tuple[list[str], list[str]]:
    """The names of its files and of its folders, without hidden ones."""
    try:
        entries = sorted((e.name, e.is_dir()) for e in os.scandir(folder) if not e.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise VocableError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return [name for name, is_folder in entries if not is_folder], [name for name, is_folder in entries if is_folder]


def _folder(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[Entry]:
    real = folder.resolve()
    if real in above or (above and any((folder / name).exists() for name in _OUTPUTS)):  # A link may lead back up.
        return
    files, folders = _contents(folder)
    lists = _lists(folder, files)
    shards = [name for name in files if name.lower().endswith((*webdataset.SUFFIXES, parquet.SUFFIX))]
    if len(lists) > 1:
        raise VocableError(f"{folder} holds the lists {', '.join(lists[:8])}. Give one of them.")
    # A list says which of the folder's recordings belong, unless it is itself one split among others.
    if not lists or _TRAINING.search(lists[0].lower()) or _HELD_OUT.search(lists[0].lower()):
        _check_one_split(folder, [*folders, *shards, *lists])
    if lists:
        for where, row in _file(folder / lists[0], prefix):
            if above and isinstance(row, dict):
                path = row["audio"].path.parent.resolve()
                if path.is_relative_to(above[0]) and not path.is_relative_to(real):
                    raise VocableError(f"{folder / lists[0]} lists recordings in {path}. Give that list itself.")
            yield where, row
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
            f"{folder} holds both {trains[0]} and {tests[0]}. Give one split: a file, a folder, or a pattern in quotes "
            f"such as '{folder / '*train*'}'."
        )


def _lists(folder: Path, files: Sequence[str]) -> list[str]:
    if kaldi.RECORDINGS in files:
        return [kaldi.RECORDINGS]
    if mls.TRANSCRIPTS in files and mls.is_mls(folder / mls.TRANSCRIPTS):
        return [mls.TRANSCRIPTS]
    if metadata := [name for name in files if re.fullmatch(r"metadata\.(csv|tsv|jsonl|parquet|txt)", name.lower())]:
        return metadata
    stems = {name.rpartition(".")[0] for name in files if is_audio(name)}
    texts = (name for name in files if name.lower().removesuffix(".gz").endswith((*_LISTS, ".txt")))
    apart = (name for name in texts if name.rpartition(".")[0] not in stems and name.partition(".")[0] not in stems)
    others = islice((name for name in apart if not name.lower().endswith((*CHAPTERS, ".book.tsv"))), _LOOKED_AT)
    tables = [name for name in files if name.lower().endswith(parquet.SUFFIX) and parquet.lists_paths(folder / name)]
    return [*(name for name in others if _is_list(folder / name)), *tables]


def _is_list(path: Path) -> bool:
    """Notes about recordings, such as their lengths, name them too, but have no transcripts."""
    rows: list[object] | VocableError = attempt(list, (row for _, row in islice(read_list(path), _LOOKED_AT)))
    if isinstance(rows, VocableError):
        if path.suffix.lower() != ".txt" and not isinstance(rows, NoList):
            raise rows
        return False
    if ".jsonl" in path.name.lower():
        return any(isinstance(row, dict) or "not valid JSON" in str(row) for row in rows)
    return any(isinstance(row, dict) and row.get("text") for row in rows)
