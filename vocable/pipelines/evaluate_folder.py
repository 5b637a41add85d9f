"""The folder that `eval` writes: the result, a row per utterance, and the audio."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vocable.audio import Audio
from vocable.errors import VocableError
from vocable.files import PathLike, atomic, check_not_input, check_output_folder, remove_partial_files, write_json

_RESULT = "evaluation.json"
_ROWS = "utterances.jsonl"
_AUDIO = "audio"


class EvaluationFolder:
    """Without `out`, it writes nothing."""

    def __init__(self, out: PathLike | None, data: PathLike) -> None:
        self._path = Path(out) if out else None
        if self._path:
            check_output_folder(self._path, _RESULT)
            check_not_input(self._path / _ROWS, data)

    def check_not_input(self, recording: Path) -> None:
        if self._path and recording.resolve().parent == (self._path / _AUDIO).resolve():
            raise VocableError(f"{recording} is an input of this command. Choose another folder for the output.")

    @contextmanager
    def recording(self, result: dict[str, Any]) -> Iterator[Callable[[dict[str, Any]], object]]:
        """Yield a function that takes each row. If the block succeeds, they are kept, with `result` as it is then."""
        if not self._path:
            yield lambda row: None
            return
        if not (self._path / _RESULT).exists():
            write_json(self._path / _RESULT, result)  # This marks the folder as ours, should the work be interrupted.
        remove_partial_files(self._path)
        with atomic(self._path / _ROWS) as scratch, scratch.open("w", encoding="utf-8") as file:
            yield lambda row: file.write(json.dumps(row, ensure_ascii=False) + "\n")
        write_json(self._path / _RESULT, result)

    def save(self, number: int, audio: Audio) -> dict[str, str]:
        """Write the audio of the utterance `number`, and give the field that names it in its row."""
        if not self._path:
            return {}
        name = f"{_AUDIO}/{number + 1:05}.wav"  # Files are numbered because an id may hold anything, such as a path.
        audio.save(self._path / name)
        return {"audio": name}
