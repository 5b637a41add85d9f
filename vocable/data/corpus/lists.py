"""Lists of recordings: JSON Lines, and tables with or without a header."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from rapidfuzz.fuzz import token_set_ratio

from vocable.audio_files.reading import Source
from vocable.data.corpus import lhotse
from vocable.data.corpus.fields import (
    KNOWN,
    MAX_TEXT_CHARACTERS,
    Entry,
    Fields,
    attempt,
    audio_columns,
    json_object,
    known_fields,
    seconds,
    stretch,
    string,
)
from vocable.data.corpus.ledger import Ledger
from vocable.data.corpus.paths import is_audio, locate
from vocable.data.corpus.trees import read_marks
from vocable.data.tables import SEPARATORS, TITLE_LINES, Line, Table, find_header, read_lines, split_cells
from vocable.errors import VocableError

_JSON = (".json", ".jsonl", ".ndjson")
_AUDIO_FOLDERS = ("wavs", "wav", "clips", "audio")
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_TIMES = ("offset", "duration", "start", "end")
_SAME_SECONDS = 0.25


class NoList(VocableError):
    """A text file that lists no recordings."""


def read_list(path: Path, prefix: str = "") -> Iterator[Entry]:
    """`prefix` goes before the ids that are made from paths."""
    opening, listed = [*islice(read_lines(path), TITLE_LINES)], Listed(path.parent, prefix)
    first = next((line.strip() for _, line in opening if line.strip()), "")
    if re.match(r"$|\{|\[\s*(\{|$)", first) or path.name.lower().removesuffix(".gz").endswith(_JSON):
        with Ledger() as seen:
            for number, line in read_lines(path):
                if line.strip():
                    yield from _json_entries(f"{path}, line {number}", line, listed, seen)
        return
    restore = _restorer(opening)
    opening = [*map(restore, opening)]
    table = _headed(path, opening, listed) or _headless(path, opening, listed)
    column = table.names.index(min(audio_columns(table.names), key=KNOWN.__getitem__))

    def is_row(cells: list[str]) -> bool:
        return len(cells) > column and listed.names_audio(cells[column])

    for number, row in table.rows(map(restore, read_lines(path)), is_row):
        if not isinstance(row, VocableError):
            row = known_fields(row)
            if table.separator == ";":  # Spreadsheets choose it because the comma marks decimals.
                row |= {key: row[key].replace(",", ".") for key in _TIMES if _DECIMAL_COMMA.fullmatch(row.get(key, ""))}
        yield f"{path}, line {number}", row if isinstance(row, VocableError) else attempt(listed.fields, row)


class Listed:
    """What the rows of a list in `folder` stand for."""

    def __init__(self, folder: Path, prefix: str) -> None:
        self.folder, self._prefix = folder, prefix
        self._others = [each for name in _AUDIO_FOLDERS if (each := folder / name).is_dir()]

    def file(self, written: str) -> Path:
        """LJSpeech and its imitations leave out the suffix, and other toolkits go by the working directory."""
        if not (found := locate(written, self.folder, self._others)).is_file():
            for suffix in (".wav", ".flac"):
                if (other := locate(written + suffix, self.folder, self._others)).is_file():
                    return other
            return locate(written, self.folder, [Path()] if "/" in written else [])
        return found

    def names_audio(self, cell: str) -> bool:
        found = attempt(self.file, cell) if cell and len(cell) < 256 else None
        return is_audio(cell) or (isinstance(found, Path) and is_audio(found.name))

    def fields(self, row: Fields) -> Fields:
        if isinstance(row.get("audio"), dict):  # as `datasets` exports it
            row["audio"] = row["audio"].get("path")
        if not (written := string(row, "audio")):
            raise VocableError("The row has no 'audio'. Give the recording's path, relative to the list.")
        source = row["audio"] = _stretch(Source(self.file(written)), row)
        name = self._prefix + written.replace("\\", "/") + (f"@{source.start:.12g}" if source.start else "")
        row["id"] = string(row, "id") or name
        row["answer_audio"] = self.answer(row)
        if "phones_path" in row or "transcriptions_alignment_path" in row:
            row |= self._past_marks(row)
        return row

    def answer(self, row: Fields) -> Source | None:
        return Source(self.file(written)) if (written := string(row, "answer_audio")) else None

    def _past_marks(self, row: Fields) -> Fields:
        if not re.fullmatch("[1-9][0-9]{3,5}", rate := str(row.get("sample_rate"))):
            raise VocableError("The row's labels are timed in samples. Give its 'sample_rate'.")
        marks: Fields = {}
        if phones := string(row, "phones_path"):
            marks["phones"] = read_marks(self.file(phones), int(rate))
        if characters := string(row, "transcriptions_alignment_path"):
            marks["characters"] = read_marks(self.file(characters), int(rate), label_first=True)
            marks["text"] = row.get("text") or "".join(label for *_, label in marks["characters"])
        return marks


def _stretch(source: Source, row: Fields) -> Source:
    start, end = 0.0, None
    if "offset" in row or ("start" in row and ("end" in row or "duration" in row)):
        start = seconds(row["offset"], "offset") if "offset" in row else seconds(row["start"], "start")
        if "end" in row and not ("offset" in row and "duration" in row):
            end = seconds(row["end"], "end")
        elif length := seconds(row.get("duration", 0), "duration"):
            end = start + length
        # Lists of clips that are cut already also note where each came from.
        if "offset" not in row and end and abs(source.seconds() - (end - start)) < _SAME_SECONDS:
            start, end = 0.0, None
    elif "longest" in row and 0 < (length := seconds(row["longest"], "duration")) < source.seconds() - _SAME_SECONDS:
        end = length
    return stretch(source, start, end, row.get("audio_channel"))


def _json_entries(where: str, line: str, listed: Listed, seen: Ledger) -> Iterator[Entry]:
    row: Any = attempt(json_object, line)
    if isinstance(row, VocableError):
        yield where, row
    elif lhotse.is_lhotse(row):
        yield from lhotse.cut_entries(where, row, listed.folder, seen)
    else:
        fields = known_fields(row)
        if "audio_filepath" in row and "duration" in fields:  # NeMo reads only that long, even without an offset.
            fields["longest"] = fields["duration"]
        yield where, attempt(listed.fields, fields)


def _restorer(opening: Sequence[Line]) -> Callable[[Line], Line]:
    """A spreadsheet cuts a list of `|` at its commas, and saves the pieces as rows that are padded to one width."""

    def cells(text: str, separator: str) -> list[str]:
        return next(csv.reader([text[:MAX_TEXT_CHARACTERS]], delimiter=separator), [])

    def restore(line: Line, separator: str) -> Line:
        whole = len(line[1]) <= MAX_TEXT_CHARACTERS
        return (line[0], separator.join(cells(line[1], separator)).rstrip(separator)) if whole else line

    for separator in ",;":
        rows = [cells(text, separator) for _, text in opening if text.strip()]
        padded = len({*map(len, rows)}) == 1 and any(not row[-1] for row in rows)
        if padded and 2 * sum("|" in row[0] for row in rows) > len(rows):
            return partial(restore, separator=separator)
    return lambda line: line


def _headed(path: Path, opening: Sequence[Line], listed: Listed) -> Table | None:
    def starts_with_audio(line: Line) -> bool:
        return any(listed.names_audio(split_cells(line[1], separator)[0]) for separator in SEPARATORS)

    def fits(names: list[str]) -> bool:
        return bool(audio_columns(names)) and not any(map(is_audio, names))

    top = [*takewhile(lambda line: not starts_with_audio(line), opening)]
    table = find_header(top, lambda names: fits(names) and sum(name in KNOWN for name in names) > 1)
    if not table and (table := find_header(top, fits)) and sum(map(bool, table.names)) == 1:
        below = (line.strip(SEPARATORS + ' "') for _, line in opening[table.last_header_line :])
        if not listed.names_audio(next(filter(None, below), "")):  # The word "Audio" was a title.
            return None
    if not table:
        return None
    if twice := [name for name in table.names if name in KNOWN and table.names.count(name) > 1]:
        raise VocableError(f"{path}, line {table.last_header_line} has the column '{twice[0]}' twice. Rename one.")
    return replace(table, quotes="client_id" not in table.names)  # Common Voice quotes nothing.


def _headless(path: Path, opening: Sequence[Line], listed: Listed) -> Table:
    for separator in SEPARATORS:
        rows = [(number, cells) for number, line in opening if any(cells := split_cells(line, separator, False))]
        named = [cells for _, cells in rows if listed.names_audio(cells[0])]
        if any(len(cells) > 1 for cells in named) or (named and separator == SEPARATORS[-1]):
            titles = next(number for number, cells in rows if any(cells[1:]) or listed.names_audio(cells[0])) - 1
            return Table(separator, _guess_names(path, named, separator), titles, quotes=separator in ",;")
    raise NoList(
        f"{path} has no header with the column 'audio', and no line that starts with a recording. Add one, "
        "such as audio,text."
    )


def _guess_names(path: Path, rows: list[list[str]], separator: str) -> list[str]:
    width = max(number for cells in rows for number, cell in enumerate(cells, 1) if cell)
    if width < 3:
        return ["audio", "text"]
    if width == 3:
        pairs = [cells[1:3] for cells in rows if len(cells) > 2 and cells[2]]
        if 2 * sum(token_set_ratio(*pair) > 60 for pair in pairs) > len(pairs):
            return ["audio", "transcript", "text"]  # LJSpeech: as written, and with its numbers spelled out
        first, second = (all(re.fullmatch(r"\d*", pair[column]) for pair in pairs) for column in (0, 1))
        if first != second:
            return ["audio", "speaker", "text"] if first else ["audio", "text", "speaker"]
    raise VocableError(
        f"{path} has rows of {width} cells and no header. Add one, such as "
        f"{separator.join(['audio', 'speaker', 'text'])!r}, or put quotes around any cell that holds {separator!r}."
    )
