"""Reading a corpus in the layout that it comes in, a row at a time and in flat memory."""

import glob
from collections.abc import Iterator
from pathlib import Path

from vocable.data.corpus.fields import as_utterance, attempt
from vocable.data.corpus.layouts import read_entries
from vocable.data.corpus.ledger import Ledger
from vocable.data.manifest import BadRow, Utterance
from vocable.errors import VocableError
from vocable.text import language_tag


def read_rows(data: Path, language: str | None = None) -> Iterator[Utterance | BadRow]:
    """`data` is a file, a folder or a pattern. Rows that name no language are in `language`, or else English."""
    default, empty = language_tag(language) if language else None, True
    with Ledger() as places:
        for where, fields in read_entries(_paths(data)):
            empty = False
            row = fields if isinstance(fields, VocableError) else attempt(as_utterance, fields, default, where)
            if isinstance(row, VocableError):
                yield BadRow(where, str(row))
            elif places.add(row.id, where):
                yield row
            else:
                yield BadRow(where, f"The id '{row.id}' is also at {places.get(row.id)}. Rename or delete one.")
    if empty:
        raise VocableError(f"{data} has no rows. Give a list of recordings, or a folder of them.")


def read_corpus(data: Path, language: str | None = None) -> Iterator[Utterance]:
    """`read_rows`, which stops at the first bad one."""
    for row in read_rows(data, language):
        if isinstance(row, BadRow):
            raise VocableError(str(row))
        yield row


def is_pattern(data: Path) -> bool:
    return not data.exists() and any(sign in str(data) for sign in "*?[")


def _paths(data: Path) -> list[Path]:
    if not (found := sorted(glob.glob(str(data), recursive=True)) if is_pattern(data) else [data] * data.exists()):  # noqa: PTH207
        raise VocableError(f"There is no file or folder {data}. Check the path.")
    return [Path(each) for each in found]
