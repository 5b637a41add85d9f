"""Convolution with fewer multiplications (Toom-Cook, after Lavin and Gray, 2016), for inference on a CPU.

A block of inputs and the kernel are evaluated as polynomials at a few points, multiplied there, and brought back. An
output then costs 1.5 to 3 products of the weight's size, where the plain sum takes one for each tap. Real points
lose accuracy beyond six of them, so longer blocks take points on the unit circle, at three products a conjugate pair.
"""

import threading
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

FUSED_CHANNELS = 8  # Multiples of it suit the kernel in toom_cook_cpu.py.
_REAL_POINTS = (1, -1, 0, 0.5, -2)  # and infinity
_scratch = threading.local()


class Transforms(NamedTuple):
    inputs: Tensor  # [products, block + kernel - 1]
    weights: Tensor  # [products, kernel]
    outputs: Tensor  # [block, products], whose first column is all ones


@cache
def transforms(kernel: int, span: int) -> Transforms:
    """For blocks that read `span` inputs, an even number."""
    pairs = 0 if span <= len(_REAL_POINTS) + 1 else span // 2 - 2
    circle = np.exp(1j * np.pi * np.arange(1, pairs + 1) / (pairs + 1))
    real = _REAL_POINTS[: span - 1 - 2 * len(circle)]

    def values(terms: int) -> tuple[np.ndarray, np.ndarray]:
        at_real = np.vstack([np.vander(real, terms, increasing=True), np.eye(terms)[-1]])
        return at_real, np.vander(circle, terms, increasing=True)

    def factors(terms: int) -> np.ndarray:
        at_real, at_circle = values(terms)
        return np.vstack([at_real, at_circle.real, at_circle.imag, at_circle.real + at_circle.imag])

    # Interpolation, from the products to the coefficients of a full convolution. Its transpose serves a correlation.
    at_real, at_circle = values(span)
    inverse = np.linalg.inv(np.vstack([at_real, at_circle.real, at_circle.imag]))
    own, real_part, imaginary = np.split(inverse, [len(at_real), len(at_real) + len(circle)], axis=1)
    back = np.hstack([own, real_part - imaginary, -real_part - imaginary, imaginary])
    parts = back.T, factors(kernel), factors(span - kernel + 1).T
    return Transforms(*(torch.tensor(part, dtype=torch.float32, device="cpu").contiguous() for part in parts))


def transform_weight(weight: Tensor, kernel: int, span: int) -> Tensor:
    """[outputs, kernel * inputs] to [products, inputs, outputs]."""
    taps = weight.T.reshape(kernel, -1)
    return (transforms(kernel, span).weights @ taps).view(-1, weight.shape[1] // kernel, len(weight))


def convolve(x: Tensor, weight: Tensor, bias: Tensor, kernel: int, span: int, dilation: int) -> Tensor:
    """x [batch, (blocks * block + kernel - 1) * dilation, channels] to [batch, blocks * block * dilation, channels].

    Steps a `dilation` apart lie under each other, which leaves a plain convolution down the rows.
    """
    (forth, _, back), (batch, _, channels) = transforms(kernel, span), x.shape
    windows = x.view(batch, -1, dilation * channels).unfold(1, span, len(back)).permute(3, 0, 1, 2)
    first, second = _room(2 * len(forth) * windows[0].numel()).view(2, len(forth), -1)
    first[:span].view(windows.shape).copy_(windows)
    torch.mm(forth, first[:span], out=second)
    products = torch.bmm(second.view(len(forth), -1, channels), weight, out=first.view(len(forth), -1, channels))
    products[0] += bias
    blocks = torch.mm(back, first, out=second[: len(back)]).view(len(back), *windows.shape[1:])
    return blocks.permute(1, 2, 0, 3).clone(memory_format=torch.contiguous_format).view(batch, -1, channels)


def _room(size: int) -> Tensor:
    """This thread's scratch memory. Fresh pages for each convolution would cost as much as its arithmetic."""
    if len(getattr(_scratch, "memory", ())) < size:
        with torch.inference_mode(False):
            _scratch.memory = torch.empty(size, dtype=torch.float32, device="cpu")
    return _scratch.memory[:size]
