"""A plain pre-norm transformer block, whose caller says what attends to what."""

from collections.abc import Callable, Hashable

import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.linear import Linear

Attend = Callable[[Hashable, Tensor, Tensor, Tensor], Tensor]  # a layer, and query, key and value [..., heads, width]


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.attention_out = Linear(width, 3 * width, bias=False), Linear(width, width)
        self.mlp_in, self.mlp_out = Linear(width, hidden), Linear(hidden, width)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).unbind(-3)
        x = x + self.attention_out(attend(self, *qkv).flatten(-2))
        return x + self.mlp_out(F.silu(self.mlp_in(self.mlp_norm(x))))
