"""SEANet's two ladders of convolutions, between a waveform and wide frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from vocable.layers.conv import ELU, Conv, ConvTranspose, ResidualUnit
from vocable.layers.streaming import Chain, Tiled

# Near the waveform, activations are large and weights small, so these stages run in tiles that fit a CPU's cache.
_TILED_STAGES = 2
_TILE_SAMPLES = 15360
_PIECE_FRAMES = 500  # A whole ladder runs on this many at a time.


@dataclass(frozen=True)
class Seanet:
    filters: int  # channels at the waveform; each stage doubles them
    ratios: Sequence[int]  # in the decoder's order
    kernel: int
    residual_kernel: int
    last_kernel: int
    compress: int
    causal: bool

    @property
    def widest(self) -> int:
        return self.filters << len(self.ratios)

    @property
    def hop(self) -> int:
        return math.prod(self.ratios)

    def downsampler(self) -> nn.Module:
        """Wave [batch, time, 1] to [batch, time / hop, widest]."""
        first, stages = Conv(1, self.filters, self.kernel, causal=self.causal), []
        for number, ratio in enumerate(reversed(self.ratios)):
            channels = self.filters << number
            down = Conv(channels, 2 * channels, 2 * ratio, ratio, causal=self.causal)
            stages.append(Chain([self._unit(channels), ELU(), down]))
        near = self.ratios[-_TILED_STAGES:]
        top = Chain([first, *stages[:_TILED_STAGES]])
        tiled = Tiled(top, _TILE_SAMPLES, math.prod(near), halo=self._reach(near), for_cache=True)
        ladder = Chain([tiled, *stages[_TILED_STAGES:]])
        return Tiled(ladder, _PIECE_FRAMES * self.hop, self.hop, halo=self._reach(self.ratios))

    def upsampler(self) -> nn.Module:
        """[batch, frames, widest] to wave [batch, frames * hop, 1]."""
        stages = []
        for number, ratio in enumerate(self.ratios, 1):
            channels = self.widest >> number
            up = ConvTranspose(2 * channels, channels, 2 * ratio, ratio, self.causal)
            stages.append(Chain([up, self._unit(channels), ELU()]))
        last, near = Conv(self.filters, 1, self.last_kernel, causal=self.causal), self.ratios[-_TILED_STAGES:]
        factor = math.prod(near)
        top, halo = Chain([*stages[-_TILED_STAGES:], last]), math.ceil(self._reach(near) / factor)
        tiled = Tiled(top, _TILE_SAMPLES // factor, factor=factor, halo=halo, for_cache=True)
        ladder, halo = Chain([ELU(), *stages[:-_TILED_STAGES], tiled]), math.ceil(self._reach(self.ratios) / self.hop)
        return Tiled(ladder, _PIECE_FRAMES, factor=self.hop, halo=halo)

    def _unit(self, channels: int) -> ResidualUnit:
        return ResidualUnit(channels, channels // self.compress, self.residual_kernel, self.causal)

    def _reach(self, ratios: Sequence[int]) -> int:
        """A bound on how many samples a tile of these stages needs from each neighbour."""
        reach = 0
        for ratio in ratios:
            reach = (reach + 1) * ratio + self.residual_kernel // 2
        return 0 if self.causal else reach + max(self.kernel, self.last_kernel) // 2
