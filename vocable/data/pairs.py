"""The paired benchmarks in their own layouts: in each pair, a model should find the first recording the likelier."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from vocable.audio_files.reading import READ_SUFFIXES
from vocable.data.tables import read_table
from vocable.errors import VocableError

_GOLD = "gold.csv"
# ZeroSpeech's own names and borders, by which a word that occurs five times is in "6-20".
_BANDS, _BAND_STARTS = ("oov", "1-5", "6-20", "21-100", "over-100"), (1, 5, 20, 100)
_MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}

Row = tuple[str, dict[str, str]]  # of a gold table, after its place


@dataclass(frozen=True)
class Contrast:
    """One item of a benchmark. It has a pair for each voice, and also counts towards its `groups`."""

    id: str
    pairs: list[tuple[Path, Path]]
    groups: tuple[str, ...] = ()


def read_contrasts(task: str, path: Path) -> list[Contrast]:
    if not path.exists():
        raise VocableError(f"There is no {path}. Give the folder of the benchmark's recordings.")
    if not (contrasts := list(READERS[task](path))):
        raise VocableError(f"{path} holds no pairs in the layout of {task}. Give the folder of its recordings.")
    return contrasts


def _swuggy(path: Path) -> Iterator[Contrast]:
    if not (gold := _gold(path)):
        yield from _numbered(path)
        return
    words: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for where, row in read_table(gold, ("filename", "id", "voice", "correct")):
        words[row["id"]][row["voice"]].append((where, row))
    for name, voices in words.items():
        pairs = [_sides(rows, f"{rows[0][0]}: The id {name} in the voice {voice}") for voice, rows in voices.items()]
        (where, word), groups = pairs[0][0][0], []
        if word.get("frequency"):
            band = bisect_right(_BAND_STARTS, _number(where, word, "frequency"))
            groups += [f"frequency_{_BANDS[band]}", *["in_vocabulary"] * bool(band)]
        if word.get("length"):
            groups.append(f"length_{_number(where, word, 'length'):g}")
        yield Contrast(name, [_files(gold, *pair) for own in pairs for pair in own], tuple(groups))


def _sblimp(path: Path) -> Iterator[Contrast]:
    if not (gold := _gold(path)):
        yield from _numbered(path)
        return

    def reading(row: Row) -> list[str]:
        return [row[1].get(column, "") for column in ("type", "subtype", "id", "voice")]

    rows, sentences = list(read_table(gold, ("filename", "id", "type", "correct"))), defaultdict(list)
    # Where both rows of each pair name it, the table may have been sorted in any way.
    pairs = _sides(sorted(rows, key=reading), str(gold))
    for right, wrong in pairs if all(reading(a) == reading(b) for a, b in pairs) else _sides(rows, str(gold)):
        sentences[right[1]["type"], right[1].get("subtype", ""), right[1]["id"]].append(_files(gold, right, wrong))
    yield from (Contrast("/".join(key), pairs, key[:1]) for key, pairs in sentences.items())


def _salmon(path: Path) -> Iterator[Contrast]:
    for folder in _folders(path):
        pairs = defaultdict(list)
        for file in _recordings(folder):
            if not (number := re.match(r"[^_]*_(\d+)(_|$)", file.stem)):
                raise VocableError(f"{file} has no pair's number. Name it as in sample_12_0.wav.")
            pairs[int(number[1])].append(file)
        for key, files in sorted(pairs.items()):
            if len(files) != 2:
                raise VocableError(f"{folder} has {len(files)} recordings of the pair {key}. A pair has two.")
            yield Contrast(f"{folder.name}/{key}", [(files[0], files[1])], (folder.name,))


def _numbered(path: Path) -> Iterator[Contrast]:
    """Files that begin with a number, and in that order are right and wrong by turns."""
    for folder in _folders(path):
        files: dict[int, Path] = {}
        for file in _recordings(folder):
            if not (number := re.match(r"\d+(?=[_+])", file.name)):
                raise VocableError(
                    f"{file} does not begin with a number, as 12_story.wav does, and there is no {_GOLD}."
                )
            if (other := files.setdefault(int(number[0]), file)) != file:
                raise VocableError(f"{other} and {file} have the same number. Give each recording its own.")
        order = sorted(files)
        for pair in batched(order, 2):
            if len(pair) < 2 or pair[1] != pair[0] + 1:  # All later pairs would be turned round.
                raise VocableError(f"{files[pair[0]]} has no partner with the next number. Restore that, or remove it.")
            groups = () if folder == path else (folder.name,)
            yield Contrast("/".join([*groups, str(pair[0])]), [(files[pair[0]], files[pair[1]])], groups)


def _gold(path: Path) -> Path | None:
    if path.is_file():
        return path
    tables = sorted(table for level in ("", "*/") for table in path.glob(f"{level}{_GOLD}", case_sensitive=False))
    if len(tables) > 1:
        raise VocableError(f"{path} holds several sets. Give one, such as {tables[0].parent}.")
    return next(iter(tables), None)


def _sides(rows: Iterable[Row], whose: str) -> list[tuple[Row, Row]]:
    """The n-th correct row with the n-th wrong one."""
    sides: dict[bool, list[Row]] = {True: [], False: []}
    for where, row in rows:
        if (mark := _MARKS.get(row["correct"].lower().replace(",", "."))) is None:
            raise VocableError(f"{where}: 'correct' is '{row['correct']}'. Write 1 or 0.")
        sides[mark].append((where, row))
    if len(sides[True]) != len(sides[False]):
        raise VocableError(f"{whose} has {len(sides[True])} correct rows and {len(sides[False])} others. Give pairs.")
    return list(zip(sides[True], sides[False], strict=True))


def _files(gold: Path, right: Row, wrong: Row) -> tuple[Path, Path]:
    first, second = (
        gold.with_name(f"{Path(row['filename']).name.removesuffix('.wav')}.wav") for _, row in (right, wrong)
    )
    return first, second


def _number(where: str, row: dict[str, str], column: str) -> float:
    if not re.fullmatch(r"\d+([.,]0{1,2})?", row[column]):
        raise VocableError(f"{where}: '{column}' is '{row[column]}'. Write a whole number, without separators.")
    return float(row[column].replace(",", "."))


def _folders(path: Path) -> list[Path]:
    if not path.is_dir():
        raise VocableError(f"{path} is a file. Give the folder of the benchmark's recordings.")
    return [path, *sorted(each for each in path.iterdir() if each.is_dir() and not each.name.startswith("."))]


def _recordings(folder: Path) -> list[Path]:
    """Without hidden files, which archives from a Mac have beside each recording."""
    files = (file for file in folder.iterdir() if file.suffix.lower() in READ_SUFFIXES)
    return sorted(file for file in files if not file.name.startswith("."))


READERS: dict[str, Callable[[Path], Iterator[Contrast]]] = {
    "swuggy": _swuggy,
    "sblimp": _sblimp,
    "salmon": _salmon,
    "storycloze": _numbered,
}
