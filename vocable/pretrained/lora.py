"""Low-rank adapters on a backbone, through peft. A saved model has them merged in, and needs no peft."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from vocable.errors import VocableError
from vocable.layers.modules import named_weights
from vocable.settings import bounded


@dataclass
class LoraConfig:
    rank: int = bounded(16, 1)
    alpha: float = bounded(32.0, 0)


def add_lora(lm: Any, config: LoraConfig) -> None:
    """Give every inner linear layer an adapter that starts with no effect, and freeze the rest."""
    import peft  # slow to import
    from transformers.pytorch_utils import Conv1D

    # Named one by one, since peft's "all-linear" also takes a mixture's fused experts, which merge differently.
    linear = {name: layer for name, layer in lm.named_modules() if isinstance(layer, nn.Linear | Conv1D)}
    names = [name for name, layer in linear.items() if layer is not lm.get_output_embeddings()]
    transposed = any(isinstance(layer, Conv1D) for layer in linear.values())  # GPT-2's
    settings: dict[str, Any] = {"r": config.rank, "lora_alpha": config.alpha, "fan_in_fan_out": transposed}
    try:
        peft.inject_adapter_in_model(peft.LoraConfig(target_modules=names, **settings), lm)
    except ValueError as error:
        raise VocableError(f"LoRA does not fit this backbone: {error} Set tune=full or tune=frozen.") from error


@contextmanager
def without_lora(lm: nn.Module) -> Iterator[None]:
    """Make `lm` the model that it was before its adapters."""
    layers: list[Any] = [layer for layer in lm.modules() if hasattr(layer, "base_layer")]
    for layer in layers:
        layer.enable_adapters(False)
    try:
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)


@torch.no_grad()
def merged_weights(module: nn.Module) -> dict[str, Tensor]:
    """The weights of a module without adapters that computes the same. `module` is left as it is."""
    weights = {name: weight.detach() for name, weight in named_weights(module).items() if ".lora_" not in name}
    layer: Any
    for name, layer in module.named_modules():
        if hasattr(layer, "base_layer"):
            key = f"{name}.base_layer.weight"
            weights[key] = (weights[key] + layer.get_delta_weight("default")).cpu()
    return {name.replace(".base_layer.", "."): weight.contiguous() for name, weight in weights.items()}
