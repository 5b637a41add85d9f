"""Linear layers for generation, whose speed is that of reading their weights. Those may be kept in fewer bits."""

from collections.abc import Callable, Sequence
from importlib import import_module

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.devices import has_bf16
from vocable.layers.linear import linear

_KERNEL_ROWS = 96  # With more, the libraries' products are the faster.
_LANES, _FEWEST_OUTPUTS = 16, 8  # that the CPU's kernel takes at once


class Frozen(nn.Module):
    """Only the weight is rounded: to bf16, or to int8 with a scale for each output. A CPU then computes in fp32."""

    def __init__(self, weight: Tensor, scales: Tensor | None, bias: Tensor | None, compiles: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
        self.scales = None if scales is None else nn.Parameter(scales, requires_grad=False)
        self._compiles, self._kernel = compiles, None
        if compiles and weight.is_cpu and not weight.shape[1] % _LANES and len(weight) >= _FEWEST_OUTPUTS:
            self._kernel = _kernel(weight, scales, bias)

    @classmethod
    def of(cls, layers: Sequence[nn.Linear], precision: str, compiles: bool) -> "Frozen":
        """One layer whose outputs are those of `layers`, side by side."""
        weight, scales = _joined([layer.weight for layer in layers]), None
        bias = None if layers[0].bias is None else _joined([layer.bias for layer in layers])
        if precision == "int8":
            scales = weight.abs().amax(1).clamp(min=1e-30) / 127
            weight = (weight / scales[:, None]).round().to(torch.int8)
        elif precision == "bf16":
            weight = weight.bfloat16()
        if bias is not None and bias.is_cuda and precision != "fp32":
            bias = bias.bfloat16()
        return cls(weight, scales, bias, compiles)

    def split(self, sizes: Sequence[int]) -> list["Frozen"]:
        """Layers with that many of the outputs each. They share this one's memory."""
        parts = ([None] * len(sizes) if each is None else each.split(sizes) for each in self._tensors)
        return [Frozen(*own, self._compiles) for own in zip(*parts, strict=True)]  # type: ignore[call-arg]

    def forward(self, x: Tensor) -> Tensor:
        if self._kernel and x.shape[:-1].numel() <= _KERNEL_ROWS and not x.requires_grad:
            return self._kernel(x)
        weight, scales, bias = self._tensors
        if weight.dtype == torch.float32:
            return linear(x, weight, bias)
        kind = torch.bfloat16 if has_bf16(x.device) else torch.float32
        result = F.linear(x.to(kind), weight.to(kind), bias.to(kind) if bias is not None and scales is None else None)
        if scales is not None:
            result = result * scales if bias is None else torch.addcmul(bias, result, scales)
        return result.to(torch.float32 if x.is_cpu else kind)

    @property
    def _tensors(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        return self.weight, self.scales, self.bias


def freeze(module: nn.Module, precision: str, compiles: bool) -> None:
    """Replace every linear layer within `module`."""
    for name, child in module.named_children():
        if isinstance(child, nn.Linear):
            setattr(module, name, Frozen.of([child], precision, compiles))
        else:
            freeze(child, precision, compiles)


def freeze_together(module: nn.Module, names: Sequence[str], precision: str, compiles: bool) -> Frozen:
    """One product for the layers at `names`, which read the same input. Each is replaced by its part."""
    layers: list = [module.get_submodule(name) for name in names]
    whole = Frozen.of(layers, precision, compiles)
    for name, part in zip(names, whole.split([layer.out_features for layer in layers]), strict=True):
        module.set_submodule(name, part)
    return whole


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    """A lone tensor is not copied, so that a text head stays tied to its embedding."""
    return (tensors[0] if len(tensors) == 1 else torch.cat(list(tensors))).detach().contiguous()


def _kernel(weight: Tensor, scales: Tensor | None, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    return import_module("vocable.layers.frozen_cpu").Product(weight, scales, bias)  # Numba takes a second to import.
