"""HoliTok's semantic encoder: a causal transformer over latents, without positions or a final norm."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.block import Block
from vocable.layers.linear import Linear
from vocable.layers.modules import in_dtype_of
from vocable.layers.packing import Packing
from vocable.layers.streaming import State
from vocable.tokenizers.holitok.config import SemanticSettings


class SemanticEncoder(nn.Module):
    """Latents [batch, steps, width] to features [batch, steps, `self.width`]. Padding at the end changes nothing."""

    def __init__(self, inputs: int, settings: SemanticSettings) -> None:
        super().__init__()
        self.settings, self.width = settings, settings.width
        self.inputs = Linear(inputs, settings.width)
        self.blocks = nn.ModuleList(Block(self.width, settings.heads, settings.hidden) for _ in range(settings.layers))

    def forward(self, latents: Tensor, state: State | None = None, packing: Packing | None = None) -> Tensor:
        """With a `state`, which starts as {}, these are a stream's next steps. With a `packing` there is no batch."""
        x = self.inputs(in_dtype_of(self.blocks[0].get_submodule("attention_norm"), latents))  # A norm is never int8.
        for block in self.blocks:
            x = block(x, packing.attend if packing else partial(_attend, state))
        return x


def _attend(state: Any, layer: Hashable, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    memory, mask, steps = torch.stack([key, value]).transpose(2, 3), None, query.shape[1]
    if state is not None:
        if layer in state:
            memory = torch.cat([state[layer], memory], 3)
            mask = query.new_ones(steps, memory.shape[3], dtype=torch.bool).tril(memory.shape[3] - steps)
        state[layer] = memory
    attended = F.scaled_dot_product_attention(query.transpose(1, 2), memory[0], memory[1], mask, is_causal=mask is None)
    return attended.transpose(1, 2)
