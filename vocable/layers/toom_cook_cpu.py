"""`toom_cook.convolve` as one Numba kernel, with the activation before it and the sum after it.

A few blocks at a time go through all three products while they are in the cache, so memory is passed over once.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
import torch.nn.functional as F
from torch import Tensor

from vocable.layers.numba_threads import OPTIONS, share
from vocable.layers.tile_cpu import ROWS, product
from vocable.layers.toom_cook import FUSED_CHANNELS, transforms

COLUMNS = 3 * FUSED_CHANNELS
_LINE = 16  # elements of a line of the cache
_SCRATCH_ELEMENTS = 50_000
_FEWEST_BLOCKS = 16
_narrow, _middling, _wide = (product(vectors * FUSED_CHANNELS) for vectors in (1, 2, 3))


def in_panels(weight: Tensor) -> Tensor:
    """[products, inputs, outputs] to [products, outputs / COLUMNS, inputs, COLUMNS]."""
    return F.pad(weight, (0, -weight.shape[2] % COLUMNS)).unflatten(2, (-1, COLUMNS)).transpose(1, 2).contiguous()


def convolve(
    past: Tensor,
    x: Tensor,
    time: int,
    slope: float,
    panels: Tensor,
    bias: Tensor,
    onto: Tensor | None,
    span: int,
    dilation: int,
) -> Tensor:
    """`onto` plus `time` steps of the convolution of `past`, a leaky ReLU of x [batch, steps, channels], and zeros."""
    result, kernel = x.new_empty(len(x), time, x.shape[2]), past.shape[1] // dilation + 1
    rows = (
        each.detach().flatten(1).contiguous().numpy() for each in (past, x, x[:0] if onto is None else onto, result)
    )
    weights = panels.detach().numpy(), bias.detach().numpy(), *_padded(kernel, span)
    share(_convolve, _convolve_in_parallel, (*rows, *weights, np.float32(slope), dilation))
    return result


@cache
def _padded(kernel: int, span: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The transforms to the points and back, in whole groups of rows, and the outputs of a block."""
    forth, _, back = (each.numpy() for each in transforms(kernel, span))
    return np.pad(forth, ((0, -len(forth) % ROWS), (0, 0))), np.pad(back, ((0, -len(back) % ROWS), (0, 0))), len(back)


@numba.njit(inline="always", **OPTIONS)
def _product(columns: int, depth: int, a: Any, i: int, u: int, b: Any, j: int, v: int, c: Any, k: int, w: int) -> None:
    """A tile of as many of `columns` as fit. Each matrix comes with an offset and its rows' distance."""
    if columns >= COLUMNS:
        _wide(depth, a, i, u, b, j, v, c, k, w)
    elif columns > FUSED_CHANNELS:
        _middling(depth, a, i, u, b, j, v, c, k, w)
    else:
        _narrow(depth, a, i, u, b, j, v, c, k, w)


@numba.njit(inline="always", **OPTIONS)
def _transform(matrix: Any, channels: int, source: Any, first: int, apart: int, into: Any, at: int, step: int) -> None:
    depth = matrix.shape[1]
    for row in range(0, len(matrix), ROWS):
        for c in range(0, channels, COLUMNS):
            place = at + row * step + c
            _product(channels - c, depth, matrix, row * depth, depth, source, first + c, apart, into, place, step)


@numba.njit(nogil=True, **OPTIONS)
def _convolve(arguments: Any, part: int, parts: int) -> None:
    """Rows are flat. A group is `dilation` blocks, each a step after the other, whose outputs fill a run of steps."""
    past, x, onto, result, panels, bias, forth, back, outputs, slope, dilation = arguments
    channels, products, reach = len(bias), len(panels), past.shape[1]
    tap, group = dilation * channels, outputs * dilation * channels
    groups = -(-result.shape[1] // group)
    whole = ROWS // math.gcd(ROWS, dilation)  # groups that make whole products
    most = whole * -(-max(_SCRATCH_ELEMENTS // (2 * products * channels), _FEWEST_BLOCKS) // (whole * dilation))
    apart = most * tap + _LINE  # A multiple of a large power of two would put all points in one set of the cache.
    before, after = np.zeros(len(forth) * apart, np.float32), np.empty(products * apart, np.float32)
    run = np.empty(most * group + reach + ROWS * tap, np.float32)
    biases = np.empty(most * group, np.float32)
    biases.reshape(-1, channels)[:] = bias

    for row in range(len(x)):
        last = groups * (part + 1) // parts
        for first in range(groups * part // parts, last, most):
            blocks, start, stop = min(most, last - first) * dilation, first * group, min(first + most, last) * group
            old, new = past[row, start:], x[row, max(0, start - reach) : stop]
            run[: len(old)] = old
            _activate(new, slope, run[len(old) :])
            run[len(old) + len(new) : stop - start + reach] = 0
            for block in range(blocks):
                at = block // dilation * group + block % dilation * channels
                _transform(forth, channels, run, at, tap, before, block * channels, apart)
            for point in range(products):
                for c in range(0, channels, COLUMNS):
                    panel, left = (point * panels.shape[1] * COLUMNS + c) * channels, channels - c
                    for at in range(point * apart, point * apart + blocks * channels, ROWS * channels):
                        _product(left, channels, before, at, channels, panels, panel, COLUMNS, after, at + c, channels)
            for block in range(blocks):
                at = block // dilation * group + block % dilation * channels
                _transform(back, channels, after, block * channels, apart, run, at, tap)
            own = result[row, start:stop]
            _add(run, biases, own)
            if len(onto):
                _add_to(onto[row, start:stop], own)


@numba.njit(**OPTIONS)
def _activate(x: Any, slope: Any, into: Any) -> None:
    for n in range(len(x)):
        into[n] = x[n] if x[n] > 0 else slope * x[n]


@numba.njit(**OPTIONS)
def _add(first: Any, second: Any, into: Any) -> None:
    for n in range(len(into)):
        into[n] = first[n] + second[n]


@numba.njit(**OPTIONS)
def _add_to(more: Any, total: Any) -> None:
    for n in range(len(total)):
        total[n] += more[n]


@numba.njit(parallel=True, nogil=True, **OPTIONS)
def _convolve_in_parallel(arguments: Any, parts: int) -> None:
    for part in numba.prange(parts):
        _convolve(arguments, np.int64(part), parts)
