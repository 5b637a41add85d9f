"""PAST's sizes: all that a checkpoint can describe, and those that a user chooses for training."""

from dataclasses import dataclass, field

from vocable.errors import VocableError
from vocable.layers.seanet import Seanet
from vocable.settings import bounded

SAMPLE_RATE = 16000

_RATIOS = (8, 5, 4, 2)


@dataclass
class TransformerConfig:
    width: int = bounded(768, 2, 16384)
    depth: int = bounded(8, 1, 256)
    heads: int = bounded(16, 1)
    hidden: int = bounded(2048, 1, 65536)
    window: int = bounded(150, 8, 500)  # frames
    overlap: int = bounded(50, 0)


@dataclass(frozen=True)
class PastConfig:
    sample_rate: int
    width: int
    levels: int
    codebook_size: int
    lstm_layers: int
    bidirectional: bool
    seanet: Seanet
    transformer: TransformerConfig


@dataclass
class PastSettings:
    streams: bool = False
    filters: int = bounded(64, 2, 512)
    width: int = bounded(128, 1, 4096)
    levels: int = bounded(8, 1, 64)
    codebook_size: int = bounded(1024, 2, 65536)
    lstm_layers: int = bounded(2, 1, 16)
    transformer: TransformerConfig = field(default_factory=TransformerConfig)

    def __post_init__(self) -> None:
        sizes = self.transformer
        if sizes.width % (2 * sizes.heads):
            raise VocableError(f"codec.transformer.width ({sizes.width}) must be a multiple of twice its heads.")
        if sizes.overlap >= sizes.window and not self.streams:
            raise VocableError(f"codec.transformer.overlap ({sizes.overlap}) must be less than its window.")

    @property
    def config(self) -> PastConfig:
        seanet = Seanet(self.filters, list(_RATIOS), 7, 3, 7, compress=2, causal=self.streams)
        sizes = self.width, self.levels, self.codebook_size, self.lstm_layers
        return PastConfig(SAMPLE_RATE, *sizes, not self.streams, seanet, self.transformer)
