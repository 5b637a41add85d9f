"""Pre-norm transformer blocks with GELU and full attention, as Numba kernels for inference on a CPU.

Steps lie along the vectors, in panels [channels, STEPS]. A product then reads its weight where it lies and writes the
next product's panels, and norms and softmaxes need no sum across a vector.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numpy import float32
from torch import Tensor

from vocable.layers import vector_cpu as vector
from vocable.layers.numba_threads import OPTIONS, share
from vocable.layers.tile_cpu import ROWS, prefetch, product
from vocable.layers.vector_cpu import LANES, STEPS, load, store

_LINE = 16  # elements of a line of the cache
_DEPTH = 256  # of a panel that stays in the first cache
_OUTPUTS = 32  # of a weight that stay in the second cache
_PANELS = 18  # that go through a whole block together
_put, _add = product(STEPS, LANES), product(STEPS, LANES, add=True)
_put_transposed = product(STEPS, LANES, transposed=True)


def _fit(function: Any, low: float, high: float, degree: int, weight: Any) -> tuple[float32, ...]:
    """A polynomial's coefficients, the highest first."""
    points = low + (high - low) * (np.polynomial.chebyshev.chebpts1(200) + 1) / 2
    return tuple(map(float32, np.polyfit(points, function(points), degree, w=weight(points))))


_tail = np.vectorize(lambda x: math.erfc(x / math.sqrt(2)) / 2)  # of the normal distribution
_TAIL_END = float32(6)
_POWER = _fit(np.exp2, -0.5, 0.5, 6, lambda x: 2**-x)
_LOG_TAIL = _fit(lambda x: np.log2(_tail(x)), 0, 6, 6, lambda x: (x + 0.1) * _tail(x))
_LEAST_POWER = float32(-80)  # Smaller ones would lead to denormal products, which are slow.


Affine = tuple[Tensor, Tensor | None]  # a weight and a bias


class Weights(NamedTuple):
    """One block's. Every width, a head's too, is a multiple of ROWS. The norms have torch's default epsilon."""

    attention_norm: Affine
    query: Affine
    key: Affine
    value: Affine
    attention_out: Affine
    mlp_norm: Affine
    mlp_in: Affine
    mlp_out: Affine


def run(blocks: Iterable[Weights], heads: int, x: Tensor) -> Tensor:
    """[batch, time, width] to the same."""
    batch, time, width = x.shape
    padded = F.pad(x, (0, 0, 0, -time % STEPS)).reshape(-1, STEPS, width)
    panels = padded.mT.clone(memory_format=torch.contiguous_format)
    room = x.new_empty(0)  # shared by the blocks, since fresh memory is slow to touch
    for block in blocks:
        queries, keys, values = room.resize_(3, len(panels), len(block.query[0]) * STEPS).numpy()
        shared = panels.flatten(1).numpy(), queries, keys, values.reshape(batch, -1)
        share(_project, _project_in_parallel, (*shared, *_arrays(block[:4])))
        share(_finish, _finish_in_parallel, (*shared, *_arrays(block[4:]), heads, time))
    return panels.mT.reshape(batch, -1, width)[:, :time]


def _arrays(layers: Iterable[Affine]) -> Iterator[np.ndarray]:
    """Weights and biases in turn, since a parallel kernel takes no nested tuple."""
    for weight, bias in layers:
        for each in weight, weight.new_zeros(len(weight)) if bias is None else bias:
            yield each.detach().contiguous().numpy()


@numba.njit(inline="always", **OPTIONS)
def _polynomial(c: Any, x: Any) -> Any:
    """Of the sixth degree, in halves that do not wait for each other."""
    square = x * x
    even = ((c[0] * square + c[2]) * square + c[4]) * square + c[6]
    return ((c[1] * square + c[3]) * square + c[5]) * x + even


@numba.njit(inline="always", **OPTIONS)
def _exp2(x: Any) -> Any:
    whole = vector.rounded(x)
    return _polynomial(_POWER, x - whole) * vector.power_of_two(whole)


@numba.njit(**OPTIONS)
def _gelu(x: Any) -> None:
    """To within 5e-7."""
    for n in range(x.size // STEPS):
        own = load(x, n)
        size = vector.smaller(_TAIL_END, vector.magnitude(own))
        store(x, n, vector.larger(own, 0) - size * _exp2(_polynomial(_LOG_TAIL, size)))


@numba.njit(**OPTIONS)
def _room(rows: int, size: int) -> Any:
    """Memory that starts on a line of the cache, as Numba's own need not."""
    memory = np.empty(rows * size + _LINE, float32)
    first = -(np.int64(memory.ctypes.data) // 4) % _LINE
    return memory[first : first + rows * size].reshape(rows, size)


@numba.njit(**OPTIONS)
def _multiply(layer: Any, x: Any, into: Any, add: bool) -> None:
    """While the panels pass one piece of the weight, the next piece is fetched."""
    weight, bias = layer
    outputs, inputs = weight.shape
    for first in range(0, outputs, _OUTPUTS):
        for start in range(0, inputs, _DEPTH):
            depth = min(_DEPTH, inputs - start)
            ahead = depth if start + depth < inputs else _OUTPUTS * inputs - start
            for panel in range(len(x)):
                read = panel * x.shape[1] + start * STEPS
                for row in range(first, min(first + _OUTPUTS, outputs), ROWS):
                    at, written = row * inputs + start, panel * into.shape[1] + row * STEPS
                    if panel < 2 * ROWS:
                        for line in range(panel % 2 * _DEPTH // 2, (panel % 2 + 1) * _DEPTH // 2, _LINE):
                            prefetch(weight, at + ahead + panel // 2 * inputs + line)
                    if start:
                        _add(depth, weight, at, inputs, x, read, STEPS, into, written, STEPS)
                    elif add:
                        _add(depth, weight, at, inputs, x, read, STEPS, into, written, STEPS, bias, row)
                    else:
                        _put(depth, weight, at, inputs, x, read, STEPS, into, written, STEPS, bias, row)


@numba.njit(**OPTIONS)
def _normalise(norm: Any, x: Any, into: Any) -> None:
    gain, shift = norm
    width = len(gain)
    for first in range(0, len(x) * width, width):
        mean = spread = vector.full(0)
        for n in range(width):
            mean = mean + load(x, first + n)
        mean = mean / width
        for n in range(width):
            centred = load(x, first + n) - mean
            spread = spread + centred * centred
        scale = 1 / vector.root(spread / width + 1e-5)
        for n in range(width):
            store(into, first + n, (load(x, first + n) - mean) * scale * gain[n] + shift[n])


@numba.njit(**OPTIONS)
def _attend(queries: Any, keys: Any, values: Any, heads: int, time: int, first: int, last: int) -> None:
    """The panels `first` to `last` of the queries are replaced by what they attend to."""
    inner, each = queries.shape[1] // STEPS, len(queries) // len(values)
    width, padded = inner // heads, each * STEPS
    scores, scale = _room(padded, STEPS), float32(math.log2(math.e) / math.sqrt(width))
    for head in range(0, inner, width):
        for panel in range(first, last):
            row, own = panel // each, panel * inner + head
            for key in range(0, time, ROWS):
                at = ((row * each + key // STEPS) * inner + head) * STEPS + key % STEPS
                _put_transposed(width, keys, at, STEPS, queries, own * STEPS, STEPS, scores, key * STEPS, STEPS)
            most, total = load(scores, 0), vector.full(0)
            for key in range(time):
                most = vector.larger(load(scores, key), most)
            for key in range(time):
                weight = _exp2(vector.larger(_LEAST_POWER, (load(scores, key) - most) * scale))
                store(scores, key, weight)
                total = total + weight
            for channel in range(0, width, ROWS):
                at = (row * inner + head + channel) * padded
                _put(time, values, at, padded, scores, 0, STEPS, queries, (own + channel) * STEPS, STEPS)
            total = 1 / total
            for channel in range(own, own + width):
                store(queries, channel, load(queries, channel) * total)


@numba.njit(nogil=True, **OPTIONS)
def _project(arguments: Any, part: int, parts: int) -> None:
    """Queries and keys come in panels. Values are [batch, channels * steps], since a product runs along their steps."""
    x, queries, keys, values = arguments[:4]
    norm, query, key, value = arguments[4:6], arguments[6:8], arguments[8:10], arguments[10:]
    inner, each, end = len(value[0]), len(x) // len(values), len(x) * (part + 1) // parts
    normed, own = _room(_PANELS, x.shape[1]), _room(_PANELS, inner * STEPS)
    for first in range(len(x) * part // parts, end, _PANELS):
        last = min(first + _PANELS, end)
        given = normed[: last - first]
        _normalise(norm, x[first:last], given)
        _multiply(query, given, queries[first:last], False)
        _multiply(key, given, keys[first:last], False)
        _multiply(value, given, own, False)
        for panel in range(first, last):
            place = panel // each * inner * each + panel % each
            for channel in range(inner):
                store(values, place + channel * each, load(own, (panel - first) * inner + channel))


@numba.njit(nogil=True, **OPTIONS)
def _finish(arguments: Any, part: int, parts: int) -> None:
    (x, queries, keys, values), (heads, time) = arguments[:4], arguments[12:]
    attention_out, norm, mlp_in, mlp_out = arguments[4:6], arguments[6:8], arguments[8:10], arguments[10:12]
    normed, hidden = _room(_PANELS, x.shape[1]), _room(_PANELS, len(mlp_in[1]) * STEPS)
    end = len(x) * (part + 1) // parts
    for first in range(len(x) * part // parts, end, _PANELS):
        last = min(first + _PANELS, end)
        own, count = x[first:last], last - first
        _attend(queries, keys, values, heads, time, first, last)
        _multiply(attention_out, queries[first:last], own, True)
        _normalise(norm, own, normed)
        _multiply(mlp_in, normed[:count], hidden, False)
        _gelu(hidden[:count])
        _multiply(mlp_out, hidden[:count], own, True)


@numba.njit(parallel=True, nogil=True, **OPTIONS)
def _project_in_parallel(arguments: Any, parts: int) -> None:
    for part in numba.prange(parts):
        _project(arguments, np.int64(part), parts)


@numba.njit(parallel=True, nogil=True, **OPTIONS)
def _finish_in_parallel(arguments: Any, parts: int) -> None:
    for part in numba.prange(parts):
        _finish(arguments, np.int64(part), parts)
