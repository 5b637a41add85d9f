"""Whisper's layers run from their weights, which allows any length, and keys and values from different inputs."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vocable.layers.linear import cpu_inference
from vocable.pretrained.listening import over_padded

_FUSED_WORK = 1024**2  # clips times the width squared. Less would not win back the second of loading the kernels.


def attend(
    attention: Any, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, causal: bool = False
) -> Tensor:
    """[batch, time, width] in and out."""
    return _attend(attention, x, *_keys(attention, keys, values), mask, causal)


def self_attend(layer: Any, x: Tensor, causal: bool) -> Tensor:
    normed = layer.self_attn_layer_norm(x)
    return x + attend(layer.self_attn, normed, normed, normed, causal=causal)


def feed_forward(layer: Any, x: Tensor) -> Tensor:
    return x + layer.fc2(F.gelu(layer.fc1(layer.final_layer_norm(x))))


def embed_mel(encoder: Any, mel: Tensor) -> Tensor:
    """[batch, bins, frames] to the input of the encoder's first layer."""
    x = over_padded(lambda own: F.gelu(encoder.conv2(F.gelu(encoder.conv1(own)))), mel, stride=2, reach=2).mT
    return x + encoder.embed_positions.weight[: x.shape[1]]


def encode(layers: Sequence[Any], x: Tensor) -> Tensor:
    """[batch, time, width] through some of the encoder's layers."""
    if not (layers and len(x) * x.shape[2] ** 2 >= _FUSED_WORK and cpu_inference(x)):
        for layer in layers:
            x = feed_forward(layer, self_attend(layer, x, causal=False))
        return x
    fused = import_module("vocable.layers.block_cpu")
    return fused.run((fused.Weights(*_affines(layer)) for layer in layers), layers[0].self_attn.num_heads, x)


def _affines(layer: Any) -> list[tuple[Tensor, Tensor | None]]:
    own = layer.self_attn
    parts = own.q_proj, own.k_proj, own.v_proj, own.out_proj, layer.final_layer_norm, layer.fc1, layer.fc2
    return [(part.weight.float(), part.bias) for part in (layer.self_attn_layer_norm, *parts)]


class Decoder:
    """Writing about `heard`, the encoder's output, an id at a time.

    Projecting all of `heard` to keys and values costs as much as attending to it directly for a head's width of ids.
    Most sentences end before that, so it is put off until half of them are written.
    """

    def __init__(self, decoder: Any, heard: Tensor) -> None:
        self._decoder, self._length, self._heard = decoder, 0, heard
        self._projected: list[Tensor] = []
        own = decoder.layers[0].self_attn
        self._direct_ids = own.head_dim // 2
        self._written = [heard.new_empty(2, len(heard), own.num_heads, 0, own.head_dim) for _ in decoder.layers]

    def step(self, ids: Tensor) -> Tensor:
        """The state [batch, width] after `ids` [batch, length], of which only the first call may give several."""
        decoder, start, heard = self._decoder, self._length, self._heard
        self._length += ids.shape[1]
        if self._length > self._direct_ids and not self._projected:
            self._projected = [torch.stack(_keys(layer.encoder_attn, heard, heard)) for layer in decoder.layers]
        x = decoder.embed_tokens(ids) + decoder.embed_positions.weight[start : self._length]
        for number, layer in enumerate(decoder.layers):
            normed = layer.self_attn_layer_norm(x)
            own = torch.cat([self._written[number], torch.stack(_keys(layer.self_attn, normed, normed))], 3)
            x, self._written[number] = x + _attend(layer.self_attn, normed, own[0], own[1], causal=not start), own
            normed = layer.encoder_attn_layer_norm(x)
            if self._projected:
                x = x + _attend(layer.encoder_attn, normed, *self._projected[number])
            else:
                x = x + _attend_directly(layer.encoder_attn, normed, heard)
            x = feed_forward(layer, x)
        return decoder.layer_norm(x[:, -1])

    def keep(self, rows: Tensor) -> None:
        if not self._projected:
            self._heard = self._heard[rows]
        self._projected, self._written = ([keys[:, rows] for keys in each] for each in (self._projected, self._written))


def _attend_directly(attention: Any, x: Tensor, heard: Tensor) -> Tensor:
    """The keys' matrix goes on the queries, and the values' on the result. Whisper's keys have no bias."""
    query = _heads(attention, attention.q_proj, x)
    keys, values = (
        each.weight.to(x.dtype).unflatten(0, (attention.num_heads, -1)) for each in (attention.k_proj, attention.v_proj)
    )
    wide = torch.einsum("bhld,hdw->bhlw", query, keys)
    shared = heard[:, None]  # by all heads, whose queries then go as one head's
    mixed = F.scaled_dot_product_attention(wide.flatten(1, 2)[:, None], shared, shared, scale=attention.head_dim**-0.5)
    mixed = mixed.reshape(wide.shape)
    return attention.out_proj(torch.einsum("bhlw,hdw->blhd", mixed, values).flatten(2) + attention.v_proj.bias)


def _keys(attention: Any, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    return _heads(attention, attention.k_proj, keys), _heads(attention, attention.v_proj, values)


def _heads(attention: Any, layer: Any, x: Tensor) -> Tensor:
    return layer(x).unflatten(2, (attention.num_heads, -1)).transpose(1, 2)


def _attend(
    attention: Any, x: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, causal: bool = False
) -> Tensor:
    attended = F.scaled_dot_product_attention(
        _heads(attention, attention.q_proj, x), key, value, mask, is_causal=causal
    )
    return attention.out_proj(attended.transpose(1, 2).flatten(2))
