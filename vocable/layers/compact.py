"""Linear layers that keep a weight published in bf16 as it is, and compute in the type of their input.

They give fp32's results in half the memory. A CPU that multiplies a few rows also reads half as much.
"""

from importlib import import_module

import torch
from torch import Tensor, nn

from vocable.layers.linear import Linear, cpu_inference, linear

_KERNEL_ROWS, _LANES = 32, 16
_LARGE_WEIGHT = 1 << 18  # A smaller one would not win back the second that loading the kernel takes.


class CompactLinear(Linear):
    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if (
            cpu_inference(x)
            and x.shape[:-1].numel() <= _KERNEL_ROWS
            and weight.numel() >= _LARGE_WEIGHT
            and not weight.shape[1] % _LANES
        ):
            bias = None if self.bias is None else self.bias.detach()
            return import_module("vocable.layers.frozen_cpu").Product(weight.detach(), None, bias)(x)
        return linear(x, weight.to(x.dtype), self.bias)


def load_compact(module: nn.Module, weights: dict[str, Tensor]) -> None:
    """Move `weights`, of any float type, into a frozen `module`. All but bf16 matrices become fp32."""
    linears = {f"{name}.weight": layer for name, layer in module.named_modules() if isinstance(layer, nn.Linear)}
    for key, weight in weights.items():
        if key in linears and (weight.dtype == torch.bfloat16 or torch.equal(weight.bfloat16().to(weight), weight)):
            linears[key].__class__, weights[key] = CompactLinear, weight.bfloat16().contiguous()
        else:
            weights[key] = weight.float().contiguous()
    module.requires_grad_(False).load_state_dict(weights, assign=True)
