"""Tables as spreadsheets save them: with any usual separator, titles above the header, and empty rows."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from vocable.errors import VocableError

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise VocableError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise VocableError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except csv.Error as error:
        raise VocableError(f"Cannot read the table {path}: {error}. Check its quotes.") from error


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells by their lower-case heading. It must have `columns`."""
    with opened(path) as file:
        headers = (
            (number, separator, names)
            for number, line in enumerate(islice(file, _TITLE_LINES), 1)
            for separator in _SEPARATORS
            if {*columns} <= {*(names := [name.lower() for name in next(_rows([line], separator), [])])}
        )
        if not (found := next(headers, None)):
            raise VocableError(f"{path} has no header with the columns {', '.join(columns)}. Add those that it lacks.")
        first, separator, names = found
        for number, cells in enumerate(_rows(file, separator), first + 1):
            row, where = dict(zip(names, cells, strict=False)), f"{path}, row {number}"
            if any(cells[len(names) :]):
                raise VocableError(f"{where} has more cells than the header. Put quotes around any with '{separator}'.")
            if any(cells) and [cell.lower() for cell in cells] != names:
                if empty := [name for name in columns if not row.get(name)]:
                    raise VocableError(f"{where} has no '{empty[0]}'. Fill it in, or delete the row.")
                yield where, row


def _rows(lines: Sequence[str] | TextIO, separator: str) -> Iterator[list[str]]:
    return ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))
