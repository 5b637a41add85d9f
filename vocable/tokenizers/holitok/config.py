"""HoliTok's sizes. The defaults are those of the released models."""

import math
from dataclasses import dataclass, field

from vocable.errors import VocableError
from vocable.settings import bounded

AHEAD = 2  # frames, that the encoder and the decoder each look ahead


@dataclass
class HoliTokSettings:
    sample_rate: int = bounded(48000, 8000, 192000)
    width: int = bounded(128, 2, 4096)
    strides: list[int] = field(default_factory=lambda: [2, 2, 2, 4, 6, 10])
    encoder_channels: list[int] = field(default_factory=lambda: [12, 24, 48, 96, 192, 384, 768])
    encoder_units: int = bounded(6, 0, 8)
    lstm_layers: int = bounded(4, 1, 16)
    decoder_channels: int = bounded(1536, 2, 8192)
    kernels: list[int] = field(default_factory=lambda: [3, 7, 11])
    dilations: list[int] = field(default_factory=lambda: [1, 3, 5])

    def __post_init__(self) -> None:
        for name in ("strides", "encoder_channels", "kernels", "dilations"):
            values = getattr(self, name)
            if not values or not all(isinstance(each, int) and 0 < each <= 8192 for each in values):
                raise VocableError(f"codec.{name} must be whole numbers from 1 to 8192, not {values}.")
        if len(self.encoder_channels) != len(self.strides) + 1:
            raise VocableError(
                f"codec.encoder_channels must have {len(self.strides) + 1} sizes: one more than strides."
            )
        if self.decoder_channels % (halved := 2 ** len(self.strides)):
            raise VocableError(f"codec.decoder_channels is halved at each stride. Give a multiple of {halved}.")
        if self.width % 2 or self.sample_rate % 50:
            raise VocableError("codec.width must be even, and codec.sample_rate a multiple of 50.")

    @property
    def hop(self) -> int:
        return math.prod(self.strides)


@dataclass
class SemanticSettings:
    width: int = bounded(1536, 1, 16384)
    layers: int = bounded(24, 1, 256)
    heads: int = bounded(16, 1)
    hidden: int = bounded(6144, 1, 65536)

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise VocableError(f"semantic.width ({self.width}) must be a multiple of its heads ({self.heads}).")


@dataclass
class SavedHoliTok:
    codec: HoliTokSettings = field(default_factory=HoliTokSettings)
    semantic: SemanticSettings = field(default_factory=SemanticSettings)
    has_semantic: bool = False
