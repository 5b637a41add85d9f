"""A plain pre-norm transformer block, whose caller says what attends to what."""

from collections.abc import Callable, Hashable
from importlib import import_module
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.linear import Linear, cpu_inference

Attend = Callable[[Hashable, Tensor, Tensor, Tensor], Tensor]  # a layer, and query, key and value [..., heads, width]
Activation = Callable[[Tensor], Tensor]


class Block(nn.Module):
    """The heads share `inner` channels, or else the width."""

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int,
        activation: Activation = F.silu,
        inner: int | None = None,
        qkv_bias: bool = False,
    ) -> None:
        super().__init__()
        self.heads, self.activation, inner = heads, activation, inner or width
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.attention_out = Linear(width, 3 * inner, qkv_bias), Linear(inner, width)
        self.mlp_in, self.mlp_out = Linear(width, hidden), Linear(hidden, width)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).unbind(-3)
        x = x + self.attention_out(attend(self, *qkv).flatten(-2))
        return x + self.mlp_out(self.activation(self.mlp_in(self.mlp_norm(x))))


class FullBlocks(nn.ModuleList):
    """Blocks with GELU in which all steps see each other: [batch, time, width] to the same."""

    def __init__(self, depth: int, width: int, heads: int, hidden: int, inner: int) -> None:
        super().__init__(Block(width, heads, hidden, F.gelu, inner) for _ in range(depth))
        self._heads, self._fuses = heads, not any(size % 4 for size in (width, hidden, inner // heads))

    def forward(self, x: Tensor) -> Tensor:
        if self._fuses and cpu_inference(x):
            fused = import_module("vocable.layers.block_cpu")  # Numba takes a second to import.
            return fused.run((fused.Weights(*_affines(block)) for block in self), self._heads, x)
        for block in self:
            x = block(x, _attend_to_all)
        return x


def _affines(block: Any) -> list[tuple[Tensor, Tensor | None]]:
    layers = block.attention_norm, block.attention_out, block.mlp_norm, block.mlp_in, block.mlp_out
    norm, *rest = ((layer.weight, layer.bias) for layer in layers)
    return [norm, *((weight, None) for weight in block.qkv.weight.chunk(3)), *rest]


def _attend_to_all(_: Hashable, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value).transpose(1, 2)
