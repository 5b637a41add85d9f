"""Parquet files, whose audio is embedded as Hugging Face's `datasets` does it, or else named by its path."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

from vocable.audio_files.reading import Source
from vocable.data.corpus.fields import KNOWN, Entry, Fields, attempt, audio_columns, known_fields
from vocable.data.corpus.lists import Listed
from vocable.data.tables import heading
from vocable.errors import VocableError, import_extra

SUFFIX = ".parquet"
_READING = Lock()  # Threads that read ahead want the same group of rows.


def read_parquet(path: Path, prefix: str) -> Iterator[Entry]:
    listed = Listed(path.parent, prefix)

    def fields(row: Fields, group: int, place: int, number: int) -> Fields:
        def source(column: str, member: str) -> Source:
            return Source(path, member=member, contents=partial(_contents, listed, (path, made, column, group), place))

        if audio:
            row = {"id": f"{prefix}{path.stem}/{number}"} | row | {"audio": source(audio, f"row {number}")}
            row["answer_audio"] = listed.answer(row)
        else:
            row = listed.fields(row)
        if answer and _column(path, made, answer, group)[place].is_valid:
            row["answer_audio"] = source(answer, f"the answer of row {number}")
        return row

    with _opened(path) as file:
        schema, made, number = file.schema_arrow, path.stat().st_mtime_ns, 0
        (audio, answer), classes = _embedded(schema), _classes(schema)
        columns = [name for name in schema.names if heading(name) in (*KNOWN, "json") and name not in (audio, answer)]
        if audio and "id" in columns and len(file.read(["id"])["id"].unique()) < file.metadata.num_rows:
            columns.remove("id")  # It numbers something else, such as the sentences that several speakers read.
        for group in range(file.num_row_groups):
            batches = file.iter_batches(1024, [group], columns) if columns else ()
            rows = (row for batch in batches for row in batch.to_pylist())
            for place in range(file.metadata.row_group(group).num_rows):
                number += 1
                row: dict[str, Any] = next(rows, {})
                row = row["json"] | row if isinstance(row.get("json"), dict) else row  # It was a WebDataset.
                row = known_fields(row | {key: own.get(row[key]) for key, own in classes.items() if key in row})
                yield f"{path}, row {number}", attempt(fields, row, group, place, number)


def lists_paths(path: Path) -> bool:
    with _opened(path) as file:
        return not _embedded(file.schema_arrow)[0]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    arrow, parquet = (import_extra(name, "parquet", f"Reading {path}") for name in ("pyarrow", "pyarrow.parquet"))
    try:
        with parquet.ParquetFile(path) as file:
            yield file
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:200]
        raise VocableError(f"Cannot read {path} as Parquet ({cause}). Download or copy it again.") from error


def _embedded(schema: Any) -> tuple[str | None, str | None]:
    """The columns with the bytes of the audio and of the answer's."""

    def holds_bytes(kind: Any) -> bool:
        return str(kind).endswith("binary") or any(kind.field(n).name == "bytes" for n in range(kind.num_fields))

    found = [column.name for column in schema if holds_bytes(column.type)]
    answer = next((name for name in found if heading(name) == "answer_audio"), None)
    named = audio_columns(found := [name for name in found if name != answer])
    if not named and len(found) > 1:
        raise VocableError(f"The columns {', '.join(found)} could each be the audio. Name one of them 'audio'.")
    return next(iter(named or found), None), answer


def _classes(schema: Any) -> dict[str, dict[int, str]]:
    """`datasets` stores a label, such as a language, as a number, and its names once."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {key: dict(enumerate(own["names"])) for key, own in features.items() if "names" in own}
    return {}


def _contents(listed: Listed, group: tuple[Path, int, str, int], place: int) -> bytes:
    with _READING:
        value = _column(*group)[place].as_py()
    if isinstance(value, dict) and not value.get("bytes") and isinstance(value.get("path"), str):
        return listed.file(value["path"]).read_bytes()
    value = value.get("bytes") if isinstance(value, dict) else value
    return value if isinstance(value, bytes) else b""


@lru_cache(4)
def _column(path: Path, made: int, name: str, group: int) -> Any:
    with _opened(path) as file:
        return file.read_row_group(group, [name]).column(0)
