"""HoliTok's semantic encoder: a causal transformer over latents, without positions or a final norm."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.linear import Linear
from vocable.layers.modules import in_dtype_of
from vocable.layers.streaming import State
from vocable.tokenizers.holitok.config import SemanticSettings


class SemanticEncoder(nn.Module):
    """Latents [batch, steps, width] to features [batch, steps, `self.width`]. Padding at the end changes nothing."""

    def __init__(self, inputs: int, settings: SemanticSettings) -> None:
        super().__init__()
        self.settings, self.width = settings, settings.width
        self.inputs = Linear(inputs, settings.width)
        self.blocks = nn.ModuleList(_Block(settings) for _ in range(settings.layers))

    def forward(self, latents: Tensor, state: State | None = None) -> Tensor:
        """With a `state`, which starts as {}, these are the next steps of a stream."""
        x = self.inputs(in_dtype_of(self, latents))
        for block in self.blocks:
            x = block(x, state)
        return x


class _Block(nn.Module):
    def __init__(self, settings: SemanticSettings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.attention_out = Linear(width, 3 * width, bias=False), Linear(width, width)
        self.mlp_in, self.mlp_out = Linear(width, settings.hidden), Linear(settings.hidden, width)

    def forward(self, x: Tensor, state: State | None) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, memory, mask = qkv[0], qkv[1:], None
        if state is not None:
            if self in state:
                memory = torch.cat([state[self], memory], 3)
                mask = x.new_ones(x.shape[1], memory.shape[3], dtype=torch.bool).tril(memory.shape[3] - x.shape[1])
            state[self] = memory
        attended = F.scaled_dot_product_attention(query, memory[0], memory[1], mask, is_causal=mask is None)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp_out(F.silu(self.mlp_in(self.mlp_norm(x))))
