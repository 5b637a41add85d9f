"""Checkpoints: whole tensors under their parameters' names, so that any strategy and number of ranks can load them."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from vocable.errors import VocableError
from vocable.files import atomic, check_format

FORMAT = 1
WEIGHT = "weight/"  # the prefix of a weight's name; optimiser state has its slot's


@dataclass(frozen=True)
class Progress:
    """What a checkpoint holds beside tensors."""

    step: int
    stage: int
    position: list[tuple[int, float]]  # the sampler's
    optimizer_steps: list[int]
    skipped: int
    valid_loss: float | None


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def paths(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.safetensors"))

    @property
    def latest(self) -> Progress | None:
        return _progress(paths[-1]) if (paths := self.paths) else None

    @property
    def best(self) -> Progress | None:
        """The one with the lowest validation loss. Stages have losses of their own, so only the last one counts."""
        saved = [_progress(path) for path in self.paths]
        rivals = [each for each in saved if each.valid_loss is not None and each.stage == saved[-1].stage]
        return min(rivals, key=lambda each: each.valid_loss or 0.0, default=None)

    def tensors(self, progress: Progress) -> dict[str, Tensor]:
        """They are mapped, so a rank reads only the parts that it uses."""
        return load_file(self._path(progress))

    def save(self, progress: Progress, tensors: Mapping[str, Tensor], keep: int) -> None:
        """Write one more, and only then prune."""
        with atomic(self._path(progress)) as scratch:
            metadata = {"format": str(FORMAT), "progress": json.dumps(asdict(progress))}
            save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, scratch, metadata)
        self.prune(keep)

    def prune(self, keep: int) -> None:
        """Delete all but the last `keep` and the best."""
        best = self.best
        for old in self.paths[:-keep]:
            if best is None or old != self._path(best):
                old.unlink()

    def _path(self, progress: Progress) -> Path:
        return self.folder / f"step-{progress.step:09}.safetensors"


def _progress(path: Path) -> Progress:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        check_format(path, metadata["format"], FORMAT)
        return Progress(**json.loads(metadata["progress"]))
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise VocableError(f"{path} is damaged. Delete it to resume from the checkpoint before.") from error
