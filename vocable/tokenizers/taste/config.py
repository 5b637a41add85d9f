"""The settings that define a TASTE. The defaults are the paper's sizes."""

from dataclasses import dataclass, field

from vocable.errors import VocableError
from vocable.pretrained.backbone import ScratchConfig
from vocable.settings import bounded, choice


@dataclass
class AggregatorConfig:
    shallow_layer: int = bounded(6, 1)
    depth: int = bounded(2, 1)
    frozen_depth: int = bounded(1, 0)
    timed: bool = False
    unit_length: bool = True


@dataclass
class ParallelConfig:
    text_width: int = bounded(256, 1, 8192)
    text_layers: int = bounded(4, 0, 64)
    width: int = bounded(512, 1, 8192)
    layers: int = bounded(8, 0, 64)
    dropout: float = bounded(0.1, 0, 0.9)


@dataclass
class UnitsConfig(ScratchConfig):
    layers: int = bounded(7, 1)
    width: int = bounded(1024, 2)
    heads: int = bounded(8, 1)
    text_layers: int = bounded(3, 0, 64)
    speech_layers: int = bounded(2, 0, 64)
    positions: str = choice("rotary", "relative")
    input_width: int = bounded(512, 1, 8192)

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise VocableError(f"taste.units.width ({self.width}) must be a multiple of twice its heads.")


@dataclass
class TasteSettings:
    whisper: str = "distil-whisper/distil-large-v3"
    vocoder: str = "mimi"
    decoder: str = choice("units", "parallel")
    width: int = bounded(256, 1, 4096)
    levels: int = bounded(4, 1, 64)
    codebook_size: int = bounded(512, 2, 65536)
    speaker_width: int = bounded(192, 1, 4096)
    aggregator: AggregatorConfig = field(default_factory=AggregatorConfig)
    units: UnitsConfig = field(default_factory=UnitsConfig)
    parallel: ParallelConfig = field(default_factory=ParallelConfig)


@dataclass
class SavedTaste:
    """A trained one: its settings, and what it must find again."""

    taste: TasteSettings = field(default_factory=TasteSettings)
    language: str = "en"
    aligner: str | None = None
    whisper_fingerprint: str = ""
    vocoder_fingerprint: str = ""
