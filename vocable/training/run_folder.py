"""A run's folder: who may write in it, and with which settings."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from vocable.errors import VocableError
from vocable.files import check_output_folder, remove_partial_files, write_text, writing
from vocable.ranks import Ranks
from vocable.settings import flatten, read_yaml
from vocable.training.checkpoints import Checkpoints
from vocable.training.config import MAY_CHANGE

CONFIG = "config.yaml"
DATA = "data.json"
METRICS = "metrics.jsonl"
BEST = "best"

_MARKER = ".vocable-run"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")

    @property
    def under_way(self) -> bool:
        return bool(self.checkpoints.paths)

    def check_ours(self) -> None:
        if not (self.under_way and (self.path / DATA).exists()):  # Copying a run may drop hidden files.
            check_output_folder(self.path, _MARKER)

    @contextmanager
    def claim(self, ranks: Ranks) -> Iterator[None]:
        """Make the folder or take over a run of ours, and keep other jobs out of it."""

        def lock() -> None:
            self.check_ours()
            with writing(self.path):
                (self.path / _MARKER).mkdir(parents=True, exist_ok=True)
                try:
                    held.enter_context(FileLock(self.path / _MARKER / "lock").acquire(blocking=False))
                except Timeout as error:
                    raise VocableError(
                        f"Another process is training in {self.path}. Stop it, or choose another --out."
                    ) from error
            for folder in (self.path, self.checkpoints.folder, self.path / BEST):
                remove_partial_files(folder)

        def check_shared() -> None:
            if not (self.path / _MARKER).exists():
                raise VocableError(f"Rank {ranks.number} cannot see {self.path}. Choose a folder that all nodes share.")

        with ExitStack() as held:
            ranks.first(lock)
            ranks.each(check_shared)
            yield

    def check_settings(self, settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        """Refuse settings that a run under way cannot take on. Keys that its file lacks have their defaults."""
        before = flatten(defaults) | flatten(self.read_settings())
        for key, value in flatten(settings).items():
            if key not in [f"train.{name}" for name in MAY_CHANGE] and before[key] != value:
                raise VocableError(
                    f"The run in {self.path} began with {key}={before[key]}, not {value}. "
                    "Resume it with the same settings, or choose another --out."
                )
        if (saved := self.checkpoints.latest) and settings["train"]["steps"] < saved.step:
            raise VocableError(f"The run in {self.path} is at step {saved.step}. Set train.steps to at least that.")

    def read_settings(self) -> dict[str, Any]:
        return read_yaml(self.path / CONFIG)

    def read_metrics(self) -> list[dict[str, float]]:
        """The rows logged so far, without a last one that an interruption cut short."""
        path = self.path / METRICS
        return [*map(json.loads, path.read_text(encoding="utf-8").split("\n")[:-1])] if path.exists() else []

    def write_settings(self, settings: dict[str, Any]) -> None:
        write_text(self.path / CONFIG, OmegaConf.to_yaml(settings))
