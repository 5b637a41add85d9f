"""Convolution with fewer multiplications (Toom-Cook, after Lavin and Gray, 2016), for inference on a CPU.

A block of inputs and the kernel are evaluated as polynomials at a few points, multiplied there, and brought back. An
output then costs 1.5 to 3 products of the weight's size, where the plain sum takes one for each tap. Real points
lose accuracy beyond six of them, so longer blocks take points on the unit circle, at three products a conjugate pair.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_REAL_POINTS = (1, -1, 0, 0.5, -2)  # and infinity


class Transforms(NamedTuple):
    inputs: Tensor  # [products, block + kernel - 1]
    weights: Tensor  # [products, kernel]
    outputs: Tensor  # [block, products], whose first column is all ones


@cache
def transforms(kernel: int, span: int) -> Transforms:
    """For blocks that read `span` inputs, an even number."""
    circle = [] if span <= len(_REAL_POINTS) + 1 else np.exp(2j * np.pi * np.arange(1, span // 2 - 1) / (span - 2))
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
    """x [batch, (blocks * block + kernel - 1) * dilation, inputs] to a view [batch, blocks, block, dilation * outputs].

    Steps a `dilation` apart lie under each other, which leaves a plain convolution down the rows.
    """
    forth, _, back = transforms(kernel, span)
    windows = x.view(len(x), -1, dilation * x.shape[2]).unfold(1, span, len(back))
    values = forth @ windows.permute(3, 0, 1, 2).reshape(span, -1)
    products = torch.bmm(values.view(len(forth), -1, x.shape[2]), weight)
    products[0] += bias
    return (back @ products.flatten(1)).view(len(back), len(x), windows.shape[1], -1).permute(1, 2, 0, 3)
