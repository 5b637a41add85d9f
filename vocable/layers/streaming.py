"""The convention that lets one code path serve whole clips and streams.

A streaming layer is called as `layer(x, state)` on x [batch, time, channels]. It keeps what it needs of the past in
`state`, under itself as the key, and nothing on the module. A whole clip is a stream that starts from `{}`.
"""

from typing import Any

import torch
from torch import Tensor, nn

State = dict[nn.Module, Any]


class Chain(nn.ModuleList):
    """Streaming layers, one after the other."""

    def forward(self, x: Tensor, state: State) -> Tensor:
        for layer in self:
            x = layer(x, state)
        return x


class Tiled(nn.Module):
    """Runs `layer` on a CPU in tiles of about `rows` input steps over the batch, each a multiple of `stride`.

    Near the waveform, activations are large and weights small. Tiles keep those activations in the CPU's cache.
    """

    def __init__(self, layer: nn.Module, rows: int, stride: int = 1) -> None:
        super().__init__()
        self.layer, self.rows, self.stride = layer, rows, stride

    def forward(self, x: Tensor, state: State) -> Tensor:
        steps = max(1, self.rows // (len(x) * self.stride)) * self.stride
        if not x.is_cpu or x.shape[1] <= steps:
            return self.layer(x, state)
        return torch.cat([self.layer(tile, state) for tile in x.split(steps, dim=1)], dim=1)
