"""Whisper's layers run from their weights, which allows any length, and keys and values from different inputs."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor


def attend(
    attention: Any, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, causal: bool = False
) -> Tensor:
    """[batch, time, width] in and out."""
    parts = attention.q_proj(x), attention.k_proj(keys), attention.v_proj(values)
    query, key, value = (part.unflatten(2, (attention.num_heads, -1)).transpose(1, 2) for part in parts)
    attended = F.scaled_dot_product_attention(query, key, value, mask, is_causal=causal)
    return attention.out_proj(attended.transpose(1, 2).flatten(2))


def self_attend(layer: Any, x: Tensor, causal: bool) -> Tensor:
    normed = layer.self_attn_layer_norm(x)
    return x + attend(layer.self_attn, normed, normed, normed, causal=causal)


def feed_forward(layer: Any, x: Tensor) -> Tensor:
    return x + layer.fc2(F.gelu(layer.fc1(layer.final_layer_norm(x))))
