"""A streaming causal transformer that attends to a sliding window, with rotary positions and layer scale."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.linear import Linear
from vocable.layers.rotary import Rotation, rotate, rotation
from vocable.layers.streaming import State


class WindowedTransformer(nn.Module):
    """[batch, time, width] to the same. A step sees itself and the `window - 1` steps before it."""

    def __init__(
        self, width: int, depth: int, heads: int, hidden: int, window: int, rope_base: float, norm_eps: float
    ) -> None:
        super().__init__()
        self.head_width, self.window, self.rope_base = width // heads, window, rope_base
        self.blocks = nn.ModuleList(_Block(width, heads, hidden, window, norm_eps) for _ in range(depth))

    def forward(self, x: Tensor, state: State, dropout: float = 0.0) -> Tensor:
        start = state.get(self, 0)
        state[self] = stop = start + x.shape[1]
        queries = torch.arange(start, stop, device=x.device)[:, None]
        keys = torch.arange(max(0, start - self.window + 1), stop, device=x.device)
        unseen = (keys > queries) | (keys <= queries - self.window)
        mask = x.new_zeros(unseen.shape).masked_fill_(unseen, -torch.inf)
        angles = rotation(queries[:, 0], self.head_width, self.rope_base, x.dtype)
        for block in self.blocks:
            x = block(x, angles, mask, state, dropout)
        return x


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, window: int, norm_eps: float) -> None:
        super().__init__()
        self.heads, self.window = heads, window
        self.attention_norm = nn.LayerNorm(width, norm_eps)
        self.qkv = Linear(width, 3 * width, bias=False)
        self.attention_out = Linear(width, width, bias=False)
        self.attention_scale = nn.Parameter(torch.ones(width))
        self.mlp_norm = nn.LayerNorm(width, norm_eps)
        self.mlp_in = Linear(width, hidden, bias=False)
        self.mlp_out = Linear(hidden, width, bias=False)
        self.mlp_scale = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor, angles: Rotation, mask: Tensor, state: State, dropout: float) -> Tensor:
        x = torch.addcmul(x, self._attend(self.attention_norm(x), angles, mask, state, dropout), self.attention_scale)
        return torch.addcmul(x, self.mlp_out(F.gelu(self.mlp_in(self.mlp_norm(x)))), self.mlp_scale)

    def _attend(self, x: Tensor, angles: Rotation, mask: Tensor, state: State, dropout: float) -> Tensor:
        qkv = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)  # [3, batch, heads, time, width]
        (query, key), value = rotate(qkv[:2], angles), qkv[2]
        if self in state:
            past_key, past_value = state[self]
            key, value = torch.cat([past_key, key], dim=2), torch.cat([past_value, value], dim=2)
        oldest = max(0, key.shape[2] - self.window + 1)
        state[self] = key[:, :, oldest:], value[:, :, oldest:]
        attended = F.scaled_dot_product_attention(query, key, value, mask, dropout)
        return self.attention_out(attended.transpose(1, 2).flatten(2))
