"""A pre-norm transformer with Transformer-XL's relative positions (Dai et al., 2019), as CosyVoice stacks it."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.block import Activation, Block
from vocable.layers.linear import Linear
from vocable.layers.packing import Packing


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

    def attend_back(self, table: Tensor, query: Tensor, keys: Tensor, values: Tensor, distances: Tensor) -> Tensor:
        """A `Packing`'s attention. `table` is [heads, head width, distances from 0 on]."""
        count = keys.shape[2]
        scores = ((query + self.distance_bias[:, None]) * query.shape[3] ** -0.5).transpose(0, 1)
        scores = (scores.flatten(1, 2) @ table[:, :, :count]).unflatten(1, scores.shape[1:3]).transpose(0, 1)
        scores = scores.gather(3, distances.clamp(0, count - 1).expand_as(scores))
        query = (query + self.content_bias[:, None]).to(keys.dtype)
        return F.scaled_dot_product_attention(query, keys, values, scores.masked_fill(distances < 0, -torch.inf))


class RelativeTransformer(nn.Module):
    """[batch, time, inputs] to [batch, time, width]. It is a Conformer without convolutions, or else `rectified`."""

    def __init__(self, inputs: int, width: int, depth: int, heads: int, hidden: int, rectified: bool = False) -> None:
        super().__init__()
        self.rectified, activation = rectified, F.relu if rectified else F.silu
        self.inputs, self.input_norm = Linear(inputs, width), nn.LayerNorm(width)
        self.blocks = nn.ModuleList(RelativeBlock(width, heads, hidden, activation) for _ in range(depth))
        self.output_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        time, width = x.shape[1], self.inputs.out_features
        x = self._enter(x)
        features = distance_features(torch.arange(time - 1, -time, -1, device=x.device), width).to(x.dtype)
        for block in self._blocks:
            x = block(x, partial(block.attend, features))
        return self.output_norm(x)

    def tables(self, longest: int) -> list[Tensor]:
        """What `causal` needs for sequences of at most `longest`. Made once, it spares each step most of its work."""
        device = self.output_norm.weight.device
        features = distance_features(torch.arange(longest, device=device), self.inputs.out_features)
        features = features.to(self.output_norm.weight.dtype)
        return [block.distance(features).T.unflatten(0, (block.heads, -1)).contiguous() for block in self._blocks]

    def causal(self, x: Tensor, packing: Packing, tables: Sequence[Tensor]) -> Tensor:
        """[total, inputs] to [total, width], where each position sees itself and those before it."""
        x = self._enter(x)
        for block, table in zip(self._blocks, tables, strict=True):
            x = block(x, partial(packing.attend_by, partial(block.attend_back, table)))
        return self.output_norm(x)

    @property
    def _blocks(self) -> Sequence[RelativeBlock]:
        return cast(Sequence[RelativeBlock], self.blocks)

    def _enter(self, x: Tensor) -> Tensor:
        x = self.input_norm(self.inputs(x)) * self.inputs.out_features**0.5
        return x.relu() if self.rectified else x

    def convert(self, take: Callable[[str], Tensor]) -> dict[str, Tensor]:
        """This module's state dict from the weights of one of CosyVoice's stacks, which `take` gives by name."""
        names = _LAYERS | (_RECTIFIED_LAYERS if self.rectified else {})
        layers = {"inputs": ["embed.out.0"], "input_norm": ["embed.out.1"], "output_norm": ["after_norm"]}
        own: dict[str, Tensor] = {}
        for n in range(len(self.blocks)):
            layers |= {f"blocks.{n}.{ours}": [f"encoders.{n}.{key}" for key in keys] for ours, keys in names.items()}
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
_RECTIFIED_LAYERS = {"attention_norm": ["norm1"], "mlp_norm": ["norm2"]}
_POSITIONS = {"distance.weight": "linear_pos.weight", "content_bias": "pos_bias_u", "distance_bias": "pos_bias_v"}
