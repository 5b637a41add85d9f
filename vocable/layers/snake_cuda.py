"""The anti-aliased Snake as one Triton kernel, for inference. Each lane walks along one channel, in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_STEPS = 64  # of each lane, after 11 that only fill its registers
_LANES = 128


def snake(x: Tensor, frequency: Tensor, gain: Tensor, taps: Tensor) -> Tensor:
    """`snake.plain` with one symmetric filter."""
    batch, time, channels = x.shape
    result = x.new_empty(batch, time - 11, channels)
    lanes = triton.cdiv(time - 11, _STEPS) * channels
    with torch.cuda.device_of(x):
        _snake[triton.cdiv(lanes, _LANES), batch](
            x.contiguous(), frequency, gain, taps, result, time, channels, _STEPS, _LANES
        )
    return result


@triton.jit
def _bend(u, frequency, gain):  # type: ignore[no-untyped-def]
    sine = tl.sin(frequency * u)
    return u + gain * sine * sine


@triton.jit(do_not_specialize=["time"])
def _snake(x, frequencies, gains, taps, out, time, channels, steps: tl.constexpr, width: tl.constexpr):  # type: ignore[no-untyped-def]
    lanes, row = tl.program_id(0).to(tl.int64) * width + tl.arange(0, width), tl.program_id(1).to(tl.int64)
    channel, first = lanes % channels, lanes // channels * steps
    frequency, gain = tl.load(frequencies + channel), tl.load(gains + channel)
    f0, f2, f4 = tl.load(taps), tl.load(taps + 2), tl.load(taps + 4)
    f6, f8, f10 = tl.load(taps + 6), tl.load(taps + 8), tl.load(taps + 10)
    zero = tl.zeros([width], tl.float32)
    x1, x2, x3, x4, x5 = zero, zero, zero, zero, zero  # the last inputs
    y1, y2, y3, y4, y5, y6 = zero, zero, zero, zero, zero, zero  # what the next outputs have so far
    for step in range(steps + 11):
        place = first + step
        x0 = tl.load(x + (row * time + place) * channels + channel, place < time, 0).to(tl.float32)
        even = _bend(2 * (f0 * x0 + f2 * x1 + f4 * x2 + f6 * x3 + f8 * x4 + f10 * x5), frequency, gain)
        odd = _bend(2 * (f10 * x0 + f8 * x1 + f6 * x2 + f4 * x3 + f2 * x4 + f0 * x5), frequency, gain)
        done = (y1 + f0 * even).to(out.dtype.element_ty)
        tl.store(out + (row * (time - 11) + place - 11) * channels + channel, done, (place < time) & (step >= 11))
        y1, y2, y3 = y2 + f2 * even + f10 * odd, y3 + f4 * even + f8 * odd, y4 + f6 * even + f6 * odd
        y4, y5, y6 = y5 + f8 * even + f4 * odd, y6 + f10 * even + f2 * odd, f0 * odd
        x1, x2, x3, x4, x5 = x0, x1, x2, x3, x4
