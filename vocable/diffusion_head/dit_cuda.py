"""The DiT's blocks for generation on a GPU: four products and four kernels each, where the plain twin has forty."""
# mypy: disable-error-code="no-untyped-def"

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F

from vocable.diffusion_head.dit import History
from vocable.layers.attention_cuda import absorbed, keys_at_once, padded, turned


def run_blocks(blocks: Any, x: Tensor, modulation: Tensor, history: History, keys: Tensor | None = None) -> Tensor:
    """x [n, draws, patch, width] after all blocks. `modulation` is [n, draws, 1, blocks * 6 * width].

    With one draw, `keys` [blocks, n, 2, heads, patch, head width] is filled with its keys and values.
    """
    (n, draws, patch, width), heads, kind = x.shape, blocks[0].heads, modulation.dtype
    x, parts = x.to(torch.float32, copy=True).contiguous(), modulation.view(n * draws, -1, width).unbind(1)

    def add_norm(branch: Tensor | None, gate: Tensor | None, shift: Tensor, scale: Tensor) -> Tensor:
        result = torch.empty_like(x, dtype=kind)
        sizes = shift.stride(0), patch, width, padded(width)
        _add_norm[(n * draws * patch,)](x, branch, gate, shift, scale, result, *sizes)
        return result

    branch = last_gate = None
    for layer, block in enumerate(blocks):
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = parts[6 * layer : 6 * layer + 6]
        qkv, earlier = block.qkv(add_norm(branch, last_gate, shift, scale)), history.keys[layer]
        attended, own = torch.empty_like(x, dtype=kind), None if keys is None else keys[layer]
        given = qkv, block.sharpness, *history.rotation, earlier[0], earlier[1], history.absent, attended, own
        sizes = earlier.shape[3], draws, patch, heads, width // heads, padded(width // heads), padded(draws * patch)
        _attend[n, heads](*given, *sizes, (width // heads) ** -0.5, keys_at_once(earlier))
        inner = block.mlp_in(add_norm(block.attention_out(attended), gate, mlp_shift, mlp_scale))
        branch, last_gate = block.mlp_out(F.gelu(inner, approximate="tanh")), mlp_gate
    assert branch is not None and last_gate is not None
    return torch.addcmul(x, branch, last_gate.view(n, draws, 1, width))


@triton.jit
def _add_norm(
    x, branch, gate, shift, scale, result, apart, patch: tl.constexpr, width: tl.constexpr, block: tl.constexpr
):
    """Add the gated branch to a frame of `x`, and give the sum normalised and modulated."""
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
