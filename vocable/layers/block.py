"""A plain pre-norm transformer block, whose caller says what attends to what."""

from collections.abc import Callable, Hashable

import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.linear import Linear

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
