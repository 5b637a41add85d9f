"""Long convolutions for inference on a CPU, as products on shifted views of the input, whose windows are not copied."""

import torch
from torch import Tensor


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x [batch, time, inputs] and weight [outputs, taps * inputs] to [batch, time - taps + 1, outputs]."""
    taps = weight.T.split(x.shape[2])
    result = x.new_empty(len(x), x.shape[1] - len(taps) + 1, len(weight))
    bias = x.new_zeros(len(weight)) if bias is None else bias
    method = _to_one_channel if len(weight) == 1 else _in_pairs if len(taps) == 2 else _tap_by_tap
    for row, out in zip(x, result, strict=True):
        method(row, taps, bias, out)
    return result


def _tap_by_tap(x: Tensor, taps: tuple[Tensor, ...], bias: Tensor, out: Tensor) -> None:
    out.copy_(bias)
    for shift, tap in enumerate(taps):
        out.addmm_(x[shift : shift + len(out)], tap)


def _in_pairs(x: Tensor, taps: tuple[Tensor, ...], bias: Tensor, out: Tensor) -> None:
    """Winograd's F(2, 2): two outputs share the product of their common input, so they take three and not four."""
    even = len(out) - len(out) % 2
    first, second, common = out[:even:2], out[1:even:2], x[1:even:2]
    second.copy_(torch.addmm(bias, common, taps[0] + taps[1], out=first))
    first.addmm_(x[:even:2] - common, taps[0])
    second.addmm_(x[2::2] - common, taps[1])
    if even < len(out):
        _tap_by_tap(x[even:], taps, bias, out[even:])


def _to_one_channel(x: Tensor, taps: tuple[Tensor, ...], bias: Tensor, out: Tensor) -> None:
    """One product gives every tap's share, so that `x` is read once."""
    shares = torch.cat(taps, dim=1).T @ x.T
    torch.add(shares.unfold(1, len(out), 1).diagonal().sum(1), bias, out=out[:, 0])
