"""The tuned step of Qwen2, Qwen3 and Llama: four products and four kernels a layer, over the preallocated cache.

The `transformers` model is its plain twin. The two share their weights and the cache, so either can take any pass.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from vocable.decoding.cache import Extension
from vocable.layers.frozen import freeze_together
from vocable.layers.packing import Packing

_FAMILIES = ("qwen2", "qwen3", "llama")
_MOST_POSITIONS = {"cpu": 256, "cuda": 512}  # in one pass. Beyond them the plain attention is the faster.


@dataclass(frozen=True)
class Attention:
    """What a layer's kernel needs to know. Only Qwen3 has `norms`: the weights for its queries and for its keys."""

    heads: int
    scale: float
    eps: float
    norms: tuple[Tensor, Tensor] | None


@dataclass(frozen=True)
class _Layer:
    name: Any  # in the cache
    attention: Attention
    norms: tuple[Tensor, Tensor]
    products: tuple[Callable[[Tensor], Tensor], ...]


def has_step(lm: Any) -> bool:
    config = lm.config
    # These two kinds of positions change with the longest row.
    kind = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "")
    return (
        config.model_type in _FAMILIES
        and config.hidden_act == "silu"
        and not getattr(config, "sliding_window", None)
        and not ("dynamic" in kind or kind == "longrope")
    )


class Step:
    def __init__(self, lm: Any, precision: str) -> None:
        """The linear layers of `lm` are frozen in `precision`."""
        model, config, device = lm.base_model, lm.config, lm.device
        self._kernels = f"vocable.decoding.step_{device.type}"
        self._rotary, self._norm, self._eps = model.rotary_emb, model.norm.weight.detach(), config.rms_norm_eps
        self._layers = [self._frozen(layer, config, precision) for layer in model.layers]
        width = model.layers[0].self_attn.head_dim
        kind = torch.float32 if precision == "fp32" or device.type == "cpu" else torch.bfloat16
        self._like = torch.empty(0, config.num_key_value_heads, width, dtype=kind, device=device)
        self._signs = torch.tensor([-1.0, 1.0], device=device).repeat_interleave(width // 2)

    def __call__(self, inputs: Tensor, packing: Packing) -> Tensor | None:
        """[total, width] embeddings to hidden states, or None if the pass is one for the plain twin."""
        if not isinstance(packing, Extension) or len(inputs) > _MOST_POSITIONS[inputs.device.type]:
            return None
        run = partial(self._run, [packing.cache.layer(layer.name, self._like) for layer in self._layers])
        if inputs.is_cpu:
            return run(inputs, packing.rows, packing.positions)[0]
        return packing.cache.graphs.by_rows(run, inputs, packing.rows, packing.positions)[0]

    def _run(self, caches: list[Tensor], inputs: Tensor, rows: Tensor, positions: Tensor) -> tuple[Tensor]:
        kernels, x, branch = import_module(self._kernels), inputs.to(torch.float32, copy=True), None
        cos, sin = (each[0].contiguous() for each in self._rotary(x, positions[None]))
        places = kernels.places(rows, positions, cos, sin * self._signs)
        add_norm = partial(kernels.add_norm, x, self._eps, self._like.dtype)
        for layer, stored in zip(self._layers, caches, strict=True):
            qkv, attention_out, gate_up, down = layer.products
            attended = kernels.attend(qkv(add_norm(branch, layer.norms[0])), stored, places, layer.attention)
            branch = down(kernels.gate(gate_up(add_norm(attention_out(attended), layer.norms[1]))))
        return (add_norm(branch, self._norm),)

    def _frozen(self, layer: Any, config: Any, precision: str) -> _Layer:
        own = layer.self_attn
        groups = (
            (own, "q_proj k_proj v_proj"),
            (own, "o_proj"),
            (layer.mlp, "gate_proj up_proj"),
            (layer.mlp, "down_proj"),
        )
        products = tuple(freeze_together(part, names.split(), precision, True).forward for part, names in groups)
        head_norms = (own.q_norm.weight.detach(), own.k_norm.weight.detach()) if hasattr(own, "q_norm") else None
        norms = layer.input_layernorm.weight.detach(), layer.post_attention_layernorm.weight.detach()
        return _Layer(own, Attention(config.num_attention_heads, own.scaling, self._eps, head_norms), norms, products)
