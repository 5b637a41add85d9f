"""Small helpers for any module: its parts, its dtype and its padding."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


@contextmanager
def unfilled() -> Iterator[None]:
    """Build modules without memory, for weights that are then assigned."""
    with torch.device("meta"), _NoDraws():
        yield


class _NoDraws(TorchFunctionMode):
    """Even for a tensor without memory, drawing its start would import SymPy, which takes half a second."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "").endswith(("uniform_", "normal_")):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})


def named_weights(module: nn.Module) -> dict[str, Tensor]:
    """Parameters and saved buffers themselves, each once: a tied one goes under its first name."""
    names: dict[Tensor, str] = {}
    for name, weight in module.state_dict(keep_vars=True).items():
        names.setdefault(weight, name)
    return {name: weight for weight, name in names.items()}


def within(lengths: Tensor, longest: int) -> Tensor:
    """[batch, longest]: which places of padded rows are not padding."""
    return torch.arange(longest, device=lengths.device) < lengths[:, None]


def in_dtype_of(module: nn.Module, x: Tensor) -> Tensor:
    return x.to(next(module.parameters()).dtype)


def blocks(module: nn.Module) -> list[nn.Module]:
    """The repeated layers: members of the outermost `ModuleList`s, where they are made of further modules."""
    if isinstance(module, nn.ModuleList):
        return [member for member in module if any(True for _ in member.children())]
    return [block for child in module.children() for block in blocks(child)]


def training_flops(module: nn.Module) -> int:
    """The operations of a pass forward and back through each of the module's matrices, for one row."""
    return sum((6 if weight.requires_grad else 4) * weight.numel() for weight in module.parameters() if weight.ndim > 1)
