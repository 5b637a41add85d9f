"""The convention that lets one code path serve whole clips and streams.

A streaming layer is called as `layer(x, state)` on x [batch, time, channels]. It keeps what it needs of the past in
`state`, under itself as the key, and nothing on the module. A whole clip is a stream that starts from `{}`.
"""

import math
from typing import Any

from torch import Tensor, nn

State = dict[Any, Any]


class Forgetful(State):
    """A state that stays empty, as a pass that activation checkpointing runs again must find it."""

    def __setitem__(self, layer: Any, value: Any) -> None:
        pass


def even_pieces(steps: int, most: float) -> list[tuple[int, int]]:
    """Ranges of nearly equal size, as a short last one would read all the weights for little work."""
    count = min(steps, math.ceil(steps / most))
    return [(steps * number // count, steps * (number + 1) // count) for number in range(count)]


def goes_in_tiles(layer: nn.Module, x: Tensor, state: State) -> bool:
    """Whether `layer` may cut `x` up to stay in a CPU's cache. Tiles hand their past on through the state."""
    return x.is_cpu and not layer.training and not isinstance(state, Forgetful)


class Chain(nn.ModuleList):
    """Streaming layers, one after the other."""

    def forward(self, x: Tensor, state: State) -> Tensor:
        for layer in self:
            x = layer(x, state)
        return x


class Tiled(nn.Module):
    """Runs `layer`, which gives `factor` steps for each `stride`, in tiles of about `steps` input steps.

    Tiles bound memory. Those `for_cache` count their steps over the batch, and serve only inference on a CPU. A causal
    layer carries its state from tile to tile. A centred one gets `halo` more steps a side: all that it can see.
    """

    def __init__(
        self, layer: nn.Module, steps: int, stride: int = 1, factor: int = 1, halo: int = 0, for_cache: bool = False
    ) -> None:
        super().__init__()
        self.layer, self.steps, self.stride, self.factor, self.for_cache = layer, steps, stride, factor, for_cache
        self.halo = halo + -halo % stride

    def forward(self, x: Tensor, state: State) -> Tensor:
        if self.for_cache and not goes_in_tiles(self, x, state):
            return self.layer(x, state)
        strides = -(-x.shape[1] // self.stride)
        tiles = even_pieces(strides, self.steps / self.stride / (max(1, len(x)) if self.for_cache else 1))
        if len(tiles) <= 1:
            return self.layer(x, state)
        result = None
        for first, last in tiles:
            before = min(self.halo, first * self.stride)
            tile = self.layer(x[:, first * self.stride - before : last * self.stride + self.halo], state)
            if result is None:  # Joining the tiles at the end would hold the result twice.
                result = tile.new_empty(len(x), strides * self.factor, tile.shape[2])
            own = tile.narrow(1, before // self.stride * self.factor, (last - first) * self.factor)
            result[:, first * self.factor : last * self.factor] = own
        assert result is not None
        return result
