"""Text files line by line, and tables as spreadsheets save them: any usual separator, titles, and empty rows."""

import csv
import gzip
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from vocable.errors import VocableError

MAX_LINE_CHARACTERS = 4_000_000
SEPARATORS = "\t|;,"
TITLE_LINES = 50
_CELL_LINES = 200  # that one quoted cell may span
_UNDECODED = re.compile("[\udc80-\udcff\0]")

Line = tuple[int, str]  # its number from 1, and its text without the line break


def read_lines(path: Path) -> Iterator[Line]:
    """Of a UTF-8 file, which may be gzipped."""
    opener: Callable = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if _UNDECODED.search(line):
                    raise VocableError(
                        f"{path}, line {number} is not UTF-8 text. Save the file as UTF-8, with no NULs."
                    )
                if len(line) > MAX_LINE_CHARACTERS:
                    raise VocableError(f"{path}, line {number} is over {MAX_LINE_CHARACTERS:,} characters long.")
                yield number, line.removesuffix("\n")
    except (OSError, EOFError, zlib.error) as error:
        raise VocableError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def heading(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


@dataclass(frozen=True)
class Table:
    separator: str
    names: list[str]
    last_header_line: int
    quotes: bool = True  # If not, a quote is part of the text, unless a spreadsheet has plainly added it.

    def rows(
        self, lines: Iterable[Line], is_row: Callable[[list[str]], bool] = lambda _: True
    ) -> Iterator[tuple[int, dict[str, str] | VocableError]]:
        """Each row's line, and its cells by name. `is_row` tells the cells of a row from a cell's further lines."""
        ahead: deque[Line] = deque()
        lines = islice(lines, self.last_header_line, None)
        while line := ahead.popleft() if ahead else next(lines, None):
            number, text = line
            if '"' in text and text.count('"') % 2:
                ahead.extend(islice(lines, _CELL_LINES - len(ahead)))
                text = self._with_further_lines(text, ahead, is_row)
            cells = split_cells(text, self.separator, self.quotes)
            if any(cells[len(self.names) :]):
                remedy = f"Put quotes around any cell that holds {self.separator!r}."
                yield number, VocableError(f"The row has more than the {len(self.names)} cells of a row. {remedy}")
            elif any(cells) and not all(heading(cell) == name for cell, name in zip(cells, self.names, strict=False)):
                yield number, dict(zip(self.names, cells, strict=False))

    def _with_further_lines(self, text: str, ahead: deque[Line], is_row: Callable[[list[str]], bool]) -> str:
        """A quote that is never closed must not swallow the rows after it."""
        for count, (_, line) in enumerate(ahead, 1):
            if is_row(split_cells(line, self.separator)):
                break
            if line.count('"') % 2:
                if not _quoted(whole := "\n".join([text, *(each for _, each in islice(ahead, count))]), self.separator):
                    break
                for _ in range(count):
                    ahead.popleft()
                return whole
        return text


def split_cells(text: str, separator: str, quotes: bool = True) -> list[str]:
    plain = [cell.strip() for cell in text.split(separator)]
    if '"' not in text or not (cells := _quoted(text, separator)):
        return plain
    added = text.startswith('"') or '""' in text or any(separator in cell or "\n" in cell for cell in cells)
    return cells if quotes or added else plain


def _quoted(text: str, separator: str) -> list[str] | None:
    """The cells, if the quotes are those of CSV."""
    try:
        rows = csv.reader([text.rstrip(" ")], delimiter=separator, skipinitialspace=True, strict=True)
        return [cell.strip() for cell in next(rows)]
    except csv.Error:
        return None


def find_header(opening: Sequence[Line], fits: Callable[[list[str]], bool]) -> Table | None:
    """The table under the first line whose headings `fits` accepts."""
    for number, line in opening:
        for separator in sorted(SEPARATORS, key=lambda each: -line.count(each)):
            if fits(names := [heading(name) for name in split_cells(line, separator)]):
                return Table(separator, names, number)
    return None


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells by their lower-case heading. It must have `columns`."""
    if not (table := find_header([*islice(read_lines(path), TITLE_LINES)], lambda names: {*columns} <= {*names})):
        raise VocableError(f"{path} has no header with the columns {', '.join(columns)}. Add those that it lacks.")
    for number, row in table.rows(read_lines(path)):
        where = f"{path}, row {number}"
        if isinstance(row, VocableError):
            raise VocableError(f"{where}: {row}")
        if empty := [name for name in columns if not row.get(name)]:
            raise VocableError(f"{where} has no '{empty[0]}'. Fill it in, or delete the row.")
        yield where, row
