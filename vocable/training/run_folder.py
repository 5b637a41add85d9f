"""The files of a run: its settings, its metrics and its checkpoints."""

import json
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from vocable.errors import VocableError
from vocable.files import atomic, check_format, check_output_folder, write_text
from vocable.settings import flatten, read_yaml

FORMAT = 1
CONFIG = "config.yaml"
DATA = "data.json"

_MARKER = ".vocable-run"
_KEPT_CHECKPOINTS = 2
_MAY_CHANGE = ("train.steps", "train.log_every", "train.valid_every", "train.save_every")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._metrics = path / "metrics.jsonl"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Make the folder or take over a run of ours, and keep other processes out of it."""
        if not (self.checkpoints and (self.path / DATA).exists()):  # Copying a run may drop hidden files.
            check_output_folder(self.path, _MARKER)
        try:
            (self.path / _MARKER).mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / _MARKER / "lock").acquire(blocking=False)
        except Timeout as error:
            raise VocableError(
                f"Another process is training in {self.path}. Stop it, or choose another --out."
            ) from error
        except OSError as error:
            raise VocableError(f"Cannot write {self.path}: {error.strerror}.") from error
        with lock:
            yield

    @property
    def checkpoints(self) -> list[Path]:
        return sorted(self.path.glob("checkpoints/step-*.pt"))

    def check_settings(self, settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        """Refuse settings that a run under way cannot take on. Keys that its file lacks have their defaults."""
        before = flatten(defaults) | flatten(self.read_settings())
        for key, value in flatten(settings).items():
            if key not in _MAY_CHANGE and before[key] != value:
                raise VocableError(
                    f"The run in {self.path} began with {key}={before[key]}, not {value}. "
                    "Resume it with the same settings, or choose another --out."
                )
        if settings["train"]["steps"] < (done := int(self.checkpoints[-1].stem.removeprefix("step-"))):
            raise VocableError(f"The run in {self.path} is at step {done}. Set train.steps to at least that.")

    def read_settings(self) -> dict[str, Any]:
        return read_yaml(self.path / CONFIG)

    def write_settings(self, settings: dict[str, Any]) -> None:
        write_text(self.path / CONFIG, OmegaConf.to_yaml(settings))

    def log(self, row: dict[str, float]) -> None:
        with self._metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def rewind_metrics(self, step: int) -> list[dict[str, float]]:
        """Drop the rows after `step`, which a resumed run will write again, and return the others."""
        text = self._metrics.read_text(encoding="utf-8") if self._metrics.exists() else ""
        whole_lines = text.split("\n")[:-1]
        rows = [row for row in map(json.loads, whole_lines) if row["step"] <= step]
        write_text(self._metrics, "".join(json.dumps(row) + "\n" for row in rows))
        return rows

    def save_checkpoint(self, step: int, state: dict[str, Any]) -> None:
        with atomic(self.path / "checkpoints" / f"step-{step:09}.pt") as scratch, scratch.open("wb") as file:
            torch.save({"format": FORMAT, "step": step, **state}, file)
        for old in self.checkpoints[:-_KEPT_CHECKPOINTS]:
            old.unlink()

    def load_checkpoint(self) -> dict[str, Any]:
        path = self.checkpoints[-1]
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise VocableError(f"{path} is damaged. Delete it to resume from the checkpoint before.") from error
        check_format(path, state.get("format"), FORMAT)
        return state
