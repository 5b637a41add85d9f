"""A run's settings: a preset or YAML file, with overrides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vocable.configs import PRESETS
from vocable.data.augment import AugmentConfig
from vocable.errors import VocableError, unknown
from vocable.files import PathLike
from vocable.lm.config import ModelConfig
from vocable.settings import bounded, choice, parse, read_yaml
from vocable.text import language_tag
from vocable.training.config import TrainConfig


@dataclass
class DataConfig:
    valid_share: float = bounded(0.02, 0, 0.5)
    too_long: str = choice("refuse", "skip")
    aligner: str | None = None
    shuffle_words: float = bounded(0.0, 0, 1)
    augment: AugmentConfig = field(default_factory=AugmentConfig)


@dataclass
class RunConfig(ModelConfig):
    data: DataConfig = field(default_factory=DataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)


def load_config(name: PathLike, overrides: Mapping[str, Any] | None = None) -> RunConfig:
    """A file may start from a preset by naming it under `preset`."""
    path = Path(name)
    if str(name) in PRESETS or not (path.is_file() or path.suffix):
        layers = _preset(str(name))
    elif not path.is_file():
        raise VocableError(f"There is no settings file {path}. Give a YAML file or a preset: {', '.join(PRESETS)}.")
    else:
        layers = _layers(path)
    config = parse(RunConfig, *layers, overrides or {})
    config.check()
    config.language = config.language and language_tag(config.language)
    return config


def _preset(name: str) -> list[dict[str, Any]]:
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return _layers(PRESETS[name])


def _layers(path: Path) -> list[dict[str, Any]]:
    values = {str(key).lower(): value for key, value in read_yaml(path).items()}
    return [*(_preset(str(values.pop("preset"))) if "preset" in values else []), values]
