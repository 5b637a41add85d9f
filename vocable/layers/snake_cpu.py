"""The anti-aliased Snake and its gradient as Numba kernels.

Time and channels form one flat axis, along which taps lie `channels` apart, so the loops fill the vector units however
few channels there are. Work goes in blocks whose two bent signals stay in the cache.
"""

from typing import Any

import numba
import numpy as np
import torch
from numpy import float32
from torch import Tensor

from vocable.layers.numba_threads import OPTIONS, share

_LEAST_RUN = 256  # elements of one inner loop
_BLOCK_RUNS = 64

# sin²(πr) = r²·P(r²) for |r| ≤ 1/2, to within 1e-7.
_FIT: Any = np.polynomial.Chebyshev.interpolate(lambda s: (np.pi * np.sinc(np.sqrt(s))) ** 2, 5, [0, 0.25])
_P0, _P1, _P2, _P3, _P4, _P5 = map(float32, _FIT.convert(kind=np.polynomial.Polynomial).coef)


def snake(x: Tensor, frequency: Tensor, gain: Tensor, taps: Tensor) -> Tensor:
    """`snake.plain` with one symmetric filter."""
    return _Snake.apply(x.float().contiguous(), frequency / np.pi, gain, taps).to(x.dtype)


def bend(x: Tensor, frequency: Tensor, gain: Tensor) -> Tensor:
    """`snake.bend` in one pass, without a gradient."""
    rows, result = x.detach().reshape(-1, x.shape[-1]).contiguous(), x.new_empty(x.shape)
    arrays = rows, frequency / np.pi, gain, result.view_as(rows)
    share(_bare, _bare_in_parallel, tuple(each.detach().numpy() for each in arrays))
    return result


class _Snake(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, turns: Tensor, gain: Tensor, taps: Tensor) -> Tensor:
        context.save_for_backward(x, turns, gain, taps)
        result = x.new_empty(len(x), x.shape[1] - 11, x.shape[2])
        share(_forward, _forward_in_parallel, (*_arguments(x, turns, gain, taps), result.flatten(1).numpy()))
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, *rest = context.saved_tensors
        padded = torch.nn.functional.pad(gradient, (0, 0, 11, 11)).contiguous()
        result, arguments = torch.empty_like(x), _arguments(x, *rest)
        sums = np.zeros((len(x), 2, len(arguments[1])), float32)
        share(
            _backward, _backward_in_parallel, (*arguments, padded.flatten(1).numpy(), result.flatten(1).numpy(), sums)
        )
        turns, gain = torch.from_numpy(sums).unflatten(2, (-1, x.shape[2])).sum((0, 2))
        return result, turns, gain, None


def _arguments(x: Tensor, turns: Tensor, gain: Tensor, taps: Tensor) -> tuple[Any, ...]:
    channels = x.shape[2]
    repeated = (np.tile(each.detach().numpy(), -(-_LEAST_RUN // channels)) for each in (turns, gain))
    return x.detach().flatten(1).numpy(), *repeated, taps.numpy(), channels


@numba.njit(inline="always", **OPTIONS)
def _squared_sine(turns: Any) -> Any:
    """sin²(π·turns) and its slope."""
    r = turns - np.rint(turns)
    s = r * r
    value = _P0 + s * (_P1 + s * (_P2 + s * (_P3 + s * (_P4 + s * _P5))))
    slope = _P1 + s * (float32(2) * _P2 + s * (float32(3) * _P3 + s * (float32(4) * _P4 + s * float32(5) * _P5)))
    return s * value, float32(2) * r * (value + s * slope)


@numba.njit(inline="always", **OPTIONS)
def _filter(x: Any, place: Any, gap: Any, f: Any) -> Any:
    """Indices are unsigned, or the check for negative ones would keep the loop from being vectorised."""
    near = f[0] * x[place] + f[1] * x[place + gap] + f[2] * x[place + gap + gap]
    place += gap + gap + gap
    return near + f[3] * x[place] + f[4] * x[place + gap] + f[5] * x[place + gap + gap]


@numba.njit(inline="always", **OPTIONS)
def _phase(taps: Any, first: int, scale: float) -> Any:
    f = taps[first::2]
    times = float32(scale)
    return f[0] * times, f[1] * times, f[2] * times, f[3] * times, f[4] * times, f[5] * times


@numba.njit(**OPTIONS)
def _bend(x: Any, turns: Any, gain: Any, f: Any, channels: int, out: Any) -> None:
    gap = np.uint64(channels)
    for start in range(0, len(out), len(turns)):
        inputs, outputs = x[start:], out[start:]
        for i in range(np.uint64(min(len(turns), len(outputs)))):
            u = _filter(inputs, i, gap, f)
            outputs[i] = u + gain[i] * _squared_sine(turns[i] * u)[0]


@numba.njit(nogil=True, **OPTIONS)
def _bare(arguments: Any, part: int, parts: int) -> None:
    x, turns, gain, out = arguments
    for row in range(np.uint64(len(x) * part // parts), np.uint64(len(x) * (part + 1) // parts)):
        for i in range(len(turns)):
            out[row, i] = x[row, i] + gain[i] * _squared_sine(turns[i] * x[row, i])[0]


@numba.njit(**OPTIONS)
def _merge(first: Any, f: Any, second: Any, g: Any, channels: int, out: Any) -> None:
    gap = np.uint64(channels)
    for i in range(np.uint64(len(out))):
        out[i] = _filter(first, i, gap, f)
    for i in range(np.uint64(len(out))):
        out[i] += _filter(second, i, gap, g)


@numba.njit(nogil=True, **OPTIONS)
def _forward(arguments: Any, part: int, parts: int) -> None:
    x, turns, gain, taps, channels, out = arguments
    size = _BLOCK_RUNS * len(turns)
    blocks = -(-out.shape[1] // size)
    for job in range(len(out) * blocks * part // parts, len(out) * blocks * (part + 1) // parts):
        row, start = job // blocks, job % blocks * size
        own, inputs = out[row, start : start + size], x[row, start:]
        even, odd = np.empty(len(own) + 5 * channels, float32), np.empty(len(own) + 5 * channels, float32)
        # The filter is symmetric, so one phase read backwards is the other.
        _bend(inputs[channels:], turns, gain, _phase(taps, 1, 2), channels, even)
        _bend(inputs, turns, gain, _phase(taps, 0, 2), channels, odd)
        _merge(even, _phase(taps, 1, 1), odd, _phase(taps, 0, 1), channels, own)


@numba.njit(**OPTIONS)
def _unbend(x: Any, given: Any, turns: Any, gain: Any, f: Any, g: Any, channels: int, out: Any, sums: Any) -> None:
    """The gradient of one phase before its bend. That of `turns` and `gain` is added to `sums`."""
    gap, run = np.uint64(channels), len(turns)
    signal, outer, of_turns, of_gain = np.empty(run, float32), np.empty(run, float32), sums[0], sums[1]
    for start in range(0, len(out), run):
        inputs, gradients, outputs = x[start:], given[start:], out[start:]
        count = np.uint64(min(run, len(outputs)))
        for i in range(count):
            signal[i] = _filter(inputs, i, gap, f)
        for i in range(count):
            outer[i] = _filter(gradients, i, gap, g)
        for i in range(count):
            value, slope = _squared_sine(turns[i] * signal[i])
            inner = outer[i] * gain[i] * slope
            outputs[i] = outer[i] + inner * turns[i]
            of_turns[i] += inner * signal[i]
            of_gain[i] += outer[i] * value


@numba.njit(nogil=True, **OPTIONS)
def _backward(arguments: Any, part: int, parts: int) -> None:
    """`given` has 11 steps of zeros at each end. A row is one job, which keeps the order of the sums fixed."""
    x, turns, gain, taps, channels, given, out, sums = arguments
    count = x.shape[1] - 6 * channels
    for row in range(part, len(x), parts):
        even, odd = np.zeros(x.shape[1] + 5 * channels, float32), np.zeros(x.shape[1] + 5 * channels, float32)
        gradient, late, early = given[row, 6 * channels :], even[6 * channels :], odd[5 * channels :]
        first, second = _phase(taps, 0, 1), _phase(taps, 1, 1)
        _unbend(x[row, channels:], gradient, turns, gain, _phase(taps, 1, 2), first, channels, late[:count], sums[row])
        _unbend(x[row], gradient, turns, gain, _phase(taps, 0, 2), second, channels, early[:count], sums[row])
        _merge(even, _phase(taps, 0, 2), odd, _phase(taps, 1, 2), channels, out[row])


@numba.njit(parallel=True, nogil=True, **OPTIONS)
def _forward_in_parallel(arguments: Any, parts: int) -> None:
    for part in numba.prange(parts):
        _forward(arguments, np.int64(part), parts)


@numba.njit(parallel=True, nogil=True, **OPTIONS)
def _backward_in_parallel(arguments: Any, parts: int) -> None:
    for part in numba.prange(parts):
        _backward(arguments, np.int64(part), parts)


@numba.njit(parallel=True, nogil=True, **OPTIONS)
def _bare_in_parallel(arguments: Any, parts: int) -> None:
    for part in numba.prange(parts):
        _bare(arguments, np.int64(part), parts)
