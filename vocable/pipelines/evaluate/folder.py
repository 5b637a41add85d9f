"""The folder that `eval` writes: the result, a row per item, the audio, and the progress from which it resumes."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import vocable
from vocable.audio import Audio
from vocable.audio_files.reading import Source
from vocable.errors import VocableError
from vocable.files import (
    PathLike,
    check_not_input,
    check_output_folder,
    remove_partial_files,
    write_json,
    write_text,
    writing,
)
from vocable.progress import log, progress_bar

_RESULT = "evaluation.json"
_ROWS = "utterances.jsonl"
_PROGRESS = "progress.jsonl"  # the job's digest, and then each finished item's number and row
_AUDIO = "audio"
_MARKER = ".vocable-evaluation"  # so that a corpus around the folder does not take its audio in

Row = dict[str, Any]


class EvaluationFolder:
    """Without `out`, it writes nothing. All that the scores depend on is to be noted before they are collected."""

    def __init__(self, out: PathLike | None, data: PathLike) -> None:
        self.path, self._job = Path(out) if out else None, hashlib.sha256(vocable.__version__.encode())
        if self.path:
            check_output_folder(self.path, _PROGRESS)
            for name in (_ROWS, _PROGRESS):
                check_not_input(self.path / name, data)

    def note(self, *facts: object) -> None:
        self._job.update(repr(facts).encode())

    def note_recording(self, source: Source) -> None:
        source.check_exists()
        path = source.path
        if self.path and path.resolve().parent == (self.path / _AUDIO).resolve():
            raise VocableError(f"{path} is an input of this command. Choose another folder for the output.")
        status = path.stat()
        self.note(path.name, status.st_size, status.st_mtime_ns, *source.part, *filter(None, [source.member]))

    def collect(self, count: int, work: Callable[[list[int]], Iterable[tuple[int, Row]]]) -> list[Row]:
        """The rows of `count` items. `work` gets the numbers of those that this job has yet to do."""
        rows = self._begin()
        with progress_bar("Evaluating", count, "item", len(rows)) as bar:
            for number, row in work([number for number in range(count) if number not in rows]):
                rows[number] = row
                if self.path:
                    with writing(self.path), (self.path / _PROGRESS).open("a", encoding="utf-8") as file:
                        file.write(_line([number, row]))
                bar.update()
        return [rows[number] for number in range(count)]

    def finish(self, result: dict[str, Any], rows: Sequence[Row]) -> dict[str, Any]:
        if self.path:
            write_text(self.path / _ROWS, "".join(map(_line, rows)))
            write_json(self.path / _RESULT, result)
        return result

    def save(self, number: int, audio: Audio | None) -> dict[str, str]:
        """Write the audio of the item `number`, if there is any, and give the field that names it in its row."""
        if not (self.path and audio and audio.seconds):
            return {}
        name = f"{_AUDIO}/{number + 1:05}.wav"  # Files are numbered because an id may hold anything, such as a path.
        audio.save(self.path / name)
        return {"audio": name}

    def _begin(self) -> dict[int, Row]:
        if not self.path:
            return {}
        progress, job, rows = self.path / _PROGRESS, _line(self._job.hexdigest()), dict[int, Row]()
        remove_partial_files(self.path)
        first, *lines = progress.read_bytes().split(b"\n") if progress.exists() else [b""]
        if first and first.strip() != job.strip().encode():
            log.warning("Replacing the evaluation in %s, which was of other weights, data or options.", self.path)
            for file in [
                self.path / _RESULT,
                self.path / _ROWS,
                *self.path.glob(f"{_AUDIO}/[0-9][0-9][0-9][0-9][0-9]*.wav"),
            ]:
                file.unlink(missing_ok=True)
            lines = []
        for line in lines:
            with suppress(ValueError):  # An interruption may have cut the last one short.
                number, row = json.loads(line)
                rows |= {number: row} if "audio" not in row or (self.path / row["audio"]).exists() else {}
        if rows:
            log.info("%d items are done already in %s.", len(rows), self.path)
        write_text(progress, job + "".join(map(_line, rows.items())))
        write_text(self.path / _MARKER, "")
        return rows


def read_rows(folder: Path) -> list[Row]:
    with (folder / _ROWS).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def _line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) + "\n"
