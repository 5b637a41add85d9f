"""The kernels of the fused DiT on a GPU, in Triton. Their twins in dit_cpu.py say what they do."""
# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

from vocable.layers.attention_cuda import absorbed, keys_at_once, padded, turned


def add_norm(x: Tensor, branch: Tensor | None, gate: Tensor | None, shift: Tensor, scale: Tensor) -> Tensor:
    result, (patch, width) = torch.empty_like(x, dtype=shift.dtype), x.shape[2:]
    _add_norm[(x.numel() // width,)](
        x, branch, gate, shift, scale, result, shift.stride(0), patch, width, padded(width)
    )
    return result


def attend(
    qkv: Tensor, sharpness: Tensor, cos: Tensor, sin: Tensor, earlier: Tensor, absent: Tensor, kept: Tensor | None
) -> Tensor:
    (n, draws, patch), (heads, before, width) = qkv.shape[:3], earlier.shape[2:]
    result = qkv.new_empty(n, draws, patch, heads * width)
    given = qkv, sharpness, cos, sin, earlier[0], earlier[1], absent, result, kept
    sizes = before, draws, patch, heads, width, padded(width), padded(draws * patch)
    _attend[n, heads](*given, *sizes, width**-0.5, keys_at_once(earlier))
    return result


@triton.jit
def _add_norm(
    x, branch, gate, shift, scale, result, apart, patch: tl.constexpr, width: tl.constexpr, block: tl.constexpr
):
    """A program has one frame."""
    columns = tl.arange(0, block)
    own, draw, mask = tl.program_id(0) * width + columns, tl.program_id(0) // patch * apart + columns, columns < width
    total = tl.load(x + own, mask, 0)
    if branch is not None:
        total += tl.load(branch + own, mask, 0).to(tl.float32) * tl.load(gate + draw, mask, 0).to(tl.float32)
        tl.store(x + own, total, mask)
    centred = tl.where(mask, total - tl.sum(total) / width, 0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / width + 1e-5)
    gain = 1 + tl.load(scale + draw, mask, 0).to(tl.float32)
    tl.store(result + own, normal * gain + tl.load(shift + draw, mask, 0).to(tl.float32), mask)


@triton.jit
def _attend(
    qkv, sharpness, cos, sin, keys, values, absent, result, kept,
    earlier: tl.constexpr, draws: tl.constexpr, patch: tl.constexpr, heads: tl.constexpr, width: tl.constexpr,
    block: tl.constexpr, frames: tl.constexpr, scale, at_once: tl.constexpr,
):  # fmt: skip
    """A program has one head of all the draws of one patch."""
    n, head, columns, frame = tl.program_id(0), tl.program_id(1), tl.arange(0, block)[None, :], tl.arange(0, frames)
    row, live = n * draws * patch + frame[:, None], frame[:, None] < draws * patch
    own, angle = qkv + (3 * row * heads + head) * width, (n * patch + frame[:, None] % patch) * width
    mask = live & (columns < width)
    query = scale * turned(own, live, cos + angle, sin + angle, sharpness, 1e-6, width, block)
    value = tl.load(own + 2 * heads * width + columns, mask, 0)
    key = turned(own + heads * width, live, cos + angle, sin + angle, None, 1e-6, width, block).to(value.dtype)
    if kept is not None:
        place = kept + ((2 * n * heads + head) * patch + frame[:, None]) * width + columns
        tl.store(place, key, mask)
        tl.store(place + heads * patch * width, value, mask)
    top, total = tl.full([frames], float("-inf"), tl.float32), tl.zeros([frames], tl.float32)
    apart = tl.where(frame[:, None] // patch == frame[None, :] // patch, 0.0, float("-inf"))
    top, total, sums = absorbed(query, key, value, apart, top, total, tl.zeros([frames, block], tl.float32))
    for start in range(0, earlier, at_once):
        seen = start + tl.arange(0, at_once)
        at = ((n * heads + head) * earlier + seen[:, None]) * width + columns
        there = (seen[:, None] < earlier) & (columns < width)
        bias = tl.load(absent + n * earlier + seen, seen < earlier, float("-inf"))[None, :]
        found = tl.load(keys + at, there, 0)
        top, total, sums = absorbed(query, found, tl.load(values + at, there, 0), bias, top, total, sums)
    tl.store(result + (row * heads + head) * width + columns, sums / total[:, None], mask)
