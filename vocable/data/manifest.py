"""JSON Lines manifests: one recording a line."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import regex

from vocable.errors import VocableError
from vocable.files import atomic
from vocable.text import language_tag

MAX_LINE_CHARACTERS = 4_000_000
LABELS = ("emotion", "caption", "style")

_FOREIGN_LETTER = regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)
_LATIN_LETTER = regex.compile(r"\p{Latin}")

Timed = tuple[float, float, str]  # start and end in seconds, and a label


@dataclass(frozen=True)
class Utterance:
    id: str
    audio: Path
    text: str | None
    speaker: str | None
    language: str
    words: tuple[Timed, ...] | None
    characters: tuple[Timed, ...] | None
    phones: tuple[Timed, ...] | None
    where: str  # the file and line, for messages
    answers: tuple[str, ...] = ()  # to a question. The first is taught, and any of them is correct.
    answer_audio: Path | None = None
    answer_words: tuple[Timed, ...] | None = None
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def spoken_answer(self) -> "Utterance | None":
        if self.answer_audio is None:
            return None
        return replace(self, audio=self.answer_audio, text=self.answers[0], words=self.answer_words, answer_audio=None)


@contextmanager
def blame(where: str) -> Iterator[None]:
    """Name the row in any user's error raised while it is handled."""
    try:
        yield
    except VocableError as error:
        raise VocableError(f"{where}: {error}") from error


def read_manifest(path: Path, language: str | None = None) -> Iterator[Utterance]:
    """Read and check row after row. `language` is that of the rows that name none; without it they are English."""
    default = language_tag(language) if language else None
    lines: dict[str, int] = {}
    for number, line in _lines(path):
        where = f"{path}, line {number}"
        with blame(where):
            utterance = _utterance(_fields(line), path.parent, default, where)
            if (before := lines.setdefault(utterance.id, number)) != number:
                raise VocableError(f"The id '{utterance.id}' is also at {path}, line {before}. Rename one.")
        yield utterance
    if not lines:
        raise VocableError(f"{path} has no rows. Write one JSON object a line, with 'audio' and 'text'.")


def write_manifest(path: Path, rows: Iterable[Utterance]) -> None:
    """Paths become absolute, so that the file can lie anywhere."""
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        for row in rows:
            fields = vars(row) | row.labels | {"answer": row.answers, "answers": None, "labels": None, "where": None}
            fields = {key: str(value.resolve()) if isinstance(value, Path) else value for key, value in fields.items()}
            file.write(json.dumps({key: value for key, value in fields.items() if value}, ensure_ascii=False) + "\n")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise VocableError(f"{path}, line {number} is over {MAX_LINE_CHARACTERS:,} characters long.")
                if line.strip():
                    yield number, line
    except OSError as error:
        raise VocableError(f"Cannot read {path}: {error.strerror}. Give a JSON Lines manifest.") from error
    except UnicodeDecodeError as error:
        raise VocableError(f"{path} is not UTF-8 text. Save the manifest as UTF-8.") from error


def _fields(line: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
        json.dumps(row, ensure_ascii=False).encode()  # JSON can spell half a character, which no file can hold.
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}, at column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise VocableError(f"This is not valid JSON ({cause}). Write one JSON object a line.") from error
    if not isinstance(row, dict):
        raise VocableError("This is not a JSON object. Write one a line, with 'audio' and 'text'.")
    return {key.strip().lower(): value for key, value in row.items()}


def _utterance(row: dict[str, Any], folder: Path, language: str | None, where: str) -> Utterance:
    audio, text, named = (
        _string(row, "audio"),
        _string(row, "text") or _string(row, "question"),
        _string(row, "language"),
    )
    if audio is None:
        raise VocableError("The row has no 'audio'. Give the recording's path, relative to the manifest.")
    language = language_tag(named) if named else language or _assume_english(text or "")
    words, characters, phones = (_timed(row, key) for key in ("words", "characters", "phones"))
    name, speaker = _string(row, "id") or audio, _string(row, "speaker")
    labels = {key: label for key in LABELS if (label := _label(row.get(key)))}
    timed = words, characters, phones
    return Utterance(name, folder / audio, text, speaker, language, *timed, where, *_answer(row, folder), labels)


def _label(given: object) -> str:
    """Corpora also hold scores under these names, which no run has to read, and lists of captions."""
    first = next(iter(given), None) if isinstance(given, list) else given
    return first.strip() if isinstance(first, str) else ""


def _answer(row: dict[str, Any], folder: Path) -> tuple[tuple[str, ...], Path | None, tuple[Timed, ...] | None]:
    given = row["answer"] if isinstance(row.get("answer"), list) else [row.get("answer")]
    texts = (_string({"answer": str(each) if isinstance(each, float) else each}, "answer") for each in given)
    answers, audio = tuple(filter(None, texts)), _string(row, "answer_audio")
    if audio and not answers:
        raise VocableError("The row has 'answer_audio' but no 'answer'. Give the answer's text too.")
    return answers, folder / audio if audio else None, _timed(row, "answer_words")


def _assume_english(text: str) -> str:
    if len(_FOREIGN_LETTER.findall(text)) > len(_LATIN_LETTER.findall(text)):
        raise VocableError(
            "The text is not English, and no language is given. "
            "Set --language (language= when training), or 'language' in the row."
        )
    return "en"


def _string(row: dict[str, Any], key: str) -> str | None:
    value = row.get(key)
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise VocableError(f"'{key}' must be text. Put it in quotes.")
    return str(value).strip() or None


def _timed(row: dict[str, Any], key: str) -> tuple[Timed, ...] | None:
    if not row.get(key):
        return None
    try:
        marks = tuple((float(start), float(end), str(label)) for start, end, label in row[key])
    except (TypeError, ValueError) as error:
        raise VocableError(
            f"'{key}' must be a list of [start_seconds, end_seconds, {key.removeprefix('answer_')[:-1]}]."
        ) from error
    previous = 0.0
    for start, end, label in marks:
        if not previous <= start <= end < math.inf:
            raise VocableError(f"The times of '{label}' in '{key}' are out of order. Give seconds from the start.")
        previous = start
    return marks
