"""A pre-norm transformer with Transformer-XL's relative positions (Dai et al., 2019), as CosyVoice stacks it."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.block import Activation, Block
from vocable.layers.linear import Linear


def distance_features(distances: Tensor, width: int) -> Tensor:
    """[n] to [n, width], sines and cosines in turn. A distance is the query's place less the key's."""
    rates = (torch.arange(0, width, 2, device=distances.device) * -(math.log(10000) / width)).exp()
    angles = distances[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)


class RelativeBlock(Block):
    def __init__(self, width: int, heads: int, hidden: int, activation: Activation) -> None:
        super().__init__(width, heads, hidden, activation, qkv_bias=True)
        self.distance = Linear(width, width, bias=False)
        self.content_bias, self.distance_bias = (nn.Parameter(torch.zeros(heads, width // heads)) for _ in range(2))

    def attend(self, features: Tensor, _: Hashable, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All steps see each other. `features` are those of the distances from time - 1 down to 1 - time."""
        time, width = query.shape[1], query.shape[3]
        distances = self.distance(features).unflatten(1, (self.heads, -1)).permute(1, 2, 0)
        scores = ((query + self.distance_bias) * width**-0.5).transpose(1, 2) @ distances
        # Each query's keys start one column before those of the query above.
        shifted = scores.as_strided((*scores.shape[:3], time), (*scores.stride()[:2], 2 * time - 2, 1), time - 1)
        query, key, value = (each.transpose(1, 2) for each in (query + self.content_bias, key, value))
        return F.scaled_dot_product_attention(query, key, value, shifted.contiguous()).transpose(1, 2)


class RelativeTransformer(nn.Module):
    """[batch, time, inputs] to [batch, time, width]."""

    def __init__(self, inputs: int, width: int, depth: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.inputs, self.input_norm = Linear(inputs, width), nn.LayerNorm(width)
        self.blocks = nn.ModuleList(RelativeBlock(width, heads, hidden, F.silu) for _ in range(depth))
        self.output_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        time, width = x.shape[1], self.inputs.out_features
        x = self.input_norm(self.inputs(x)) * width**0.5
        features = distance_features(torch.arange(time - 1, -time, -1, device=x.device), width).to(x.dtype)
        for block in self.blocks:
            x = block(x, partial(cast(RelativeBlock, block).attend, features))
        return self.output_norm(x)

    def convert(self, take: Callable[[str], Tensor]) -> dict[str, Tensor]:
        """This module's state dict from the weights of a CosyVoice Conformer, which `take` gives by name."""
        layers = {"inputs": ["embed.out.0"], "input_norm": ["embed.out.1"], "output_norm": ["after_norm"]}
        own: dict[str, Tensor] = {}
        for n in range(len(self.blocks)):
            layers |= {f"blocks.{n}.{ours}": [f"encoders.{n}.{key}" for key in keys] for ours, keys in _LAYERS.items()}
            own |= {f"blocks.{n}.{ours}": take(f"encoders.{n}.self_attn.{key}") for ours, key in _POSITIONS.items()}
        for ours, keys in layers.items():
            own |= {f"{ours}.{part}": torch.cat([take(f"{key}.{part}") for key in keys]) for part in ("weight", "bias")}
        return own


_LAYERS = {
    "attention_norm": ["norm_mha"],
    "qkv": [f"self_attn.linear_{part}" for part in "qkv"],
    "attention_out": ["self_attn.linear_out"],
    "mlp_norm": ["norm_ff"],
    "mlp_in": ["feed_forward.w_1"],
    "mlp_out": ["feed_forward.w_2"],
}
_POSITIONS = {"distance.weight": "linear_pos.weight", "content_bias": "pos_bias_u", "distance_bias": "pos_bias_v"}
