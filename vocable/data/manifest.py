"""A corpus's row, whatever layout it was read from, and Vocable's own manifest of such rows."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vocable.audio_files.reading import Source
from vocable.errors import Unavailable, VocableError
from vocable.files import atomic
from vocable.text import split_words, time_words

Timed = tuple[float, float, str]  # start and end in seconds, and a label
_WRITTEN = ("id", "audio", "text", "speaker", "language", "words", "characters", "phones", "answer_words")


@dataclass(frozen=True)
class Utterance:
    id: str
    audio: Source
    text: str | None
    speaker: str | None
    language: str
    words: tuple[Timed, ...] | None
    characters: tuple[Timed, ...] | None
    phones: tuple[Timed, ...] | None
    where: str  # the file and line, for messages
    answers: tuple[str, ...] = ()  # to a question. The first is taught, and any of them is correct.
    answer_audio: Source | None = None
    answer_words: tuple[Timed, ...] | None = None
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def spoken_answer(self) -> "Utterance | None":
        if self.answer_audio is None:
            return None
        return replace(self, audio=self.answer_audio, text=self.answers[0], words=self.answer_words, answer_audio=None)

    @cached_property
    def text_words(self) -> list[str]:
        return split_words(self.text or "", self.language)

    @cached_property
    def word_times(self) -> list[tuple[float, float]] | None:
        """Those of `text_words`, if the row gives times. Labels that are not the text's are refused."""
        return time_words(words, self.words, self.language) if self.words and (words := self.text_words) else None

    def check_times(self, seconds: float, fine: bool) -> None:
        """Refuse words, and if `fine` characters and phones, that start after the end of the audio."""
        marks = {"word": self.word_times} | ({"character": self.characters, "phone": self.phones} if fine else {})
        for kind, timed in marks.items():
            if timed and timed[-1][0] > seconds:
                raise VocableError(
                    f"The last {kind} starts at {timed[-1][0]:g} s, but the audio lasts {seconds:.2f} s. "
                    f"Give '{kind}s' in seconds from the start of this clip."
                )


@dataclass(frozen=True)
class BadRow:
    where: str
    reason: str

    def __str__(self) -> str:
        return f"{self.where}: {self.reason}"


@contextmanager
def blame(where: str) -> Iterator[None]:
    """Name the row in any user's error raised while it is handled."""
    try:
        yield
    except VocableError as error:
        raise (Unavailable if isinstance(error, Unavailable) else VocableError)(f"{where}: {error}") from error


def write_manifest(path: Path, rows: Iterable[Utterance]) -> None:
    """Paths become absolute, so that the file can lie anywhere. Audio from within an archive is copied beside it."""

    def file_of(source: Source) -> str:
        if not source.contents:
            return str(source.path.resolve())
        if not (copy := path.parent / "audio" / source.digest()[:32]).exists():
            with atomic(copy) as scratch:
                scratch.write_bytes(source.contents())
        return str(copy.resolve())

    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        for row in rows:
            audio = row.audio
            fields: dict[str, Any] = {name: getattr(row, name) for name in _WRITTEN} | row.labels
            fields |= {"audio": file_of(audio), "answer": row.answers or None}
            fields |= {"answer_audio": row.answer_audio and file_of(row.answer_audio)}
            if audio.part:
                duration = audio.end and audio.end - audio.start
                fields |= {"offset": audio.start, "duration": duration, "audio_channel": audio.channel}
            given = {key: value for key, value in fields.items() if value is not None}
            file.write(json.dumps(given, ensure_ascii=False) + "\n")
