"""The kernels of the tuned step on a GPU, in Triton, as `step_cpu` describes them.

They read each row's length from memory, so one CUDA graph serves rows of any lengths.
"""
# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

from vocable.decoding.step import Attention
from vocable.layers.attention_cuda import absorbed, keys_at_once, padded, turned

_GATE_BLOCK = 1024


def places(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tensors


def add_norm(x: Tensor, eps: float, kind: torch.dtype, branch: Tensor | None, weight: Tensor) -> Tensor:
    result = torch.empty_like(x, dtype=kind)
    _add_norm[(len(x),)](x, branch, weight, result, eps, x.shape[1], padded(x.shape[1]))
    return result


def gate(both: Tensor) -> Tensor:
    result = both.new_empty(len(both), both.shape[1] // 2)
    _gate[len(both), triton.cdiv(result.shape[1], _GATE_BLOCK)](both, result, result.shape[1], _GATE_BLOCK)
    return result


def attend(qkv: Tensor, stored: Tensor, where: tuple[Tensor, ...], attention: Attention) -> Tensor:
    _, _, groups, capacity, width = stored.shape
    (query_norm, key_norm), eps = attention.norms or (None, None), attention.eps if attention.norms else None
    result, grid = qkv.new_empty(len(qkv), attention.heads * width), (len(qkv), groups)
    shared = qkv, stored[0], stored[1], *where, capacity, attention.heads, groups, width, padded(width), eps
    _store[grid](*shared, key_norm, num_warps=1)
    _attend[grid](*shared, query_norm, attention.scale, result, padded(attention.heads // groups), keys_at_once(stored))
    return result


@triton.jit
def _add_norm(x, branch, weight, result, eps, width: tl.constexpr, block: tl.constexpr):
    columns = tl.arange(0, block)
    own, mask = tl.program_id(0) * width + columns, columns < width
    total = tl.load(x + own, mask, 0)
    if branch is not None:
        total += tl.load(branch + own, mask, 0).to(tl.float32)
        tl.store(x + own, total, mask)
    scale = tl.rsqrt(tl.sum(total * total) / width + eps)
    tl.store(result + own, total * scale * tl.load(weight + columns, mask, 0), mask)


@triton.jit
def _gate(both, result, width: tl.constexpr, block: tl.constexpr):
    row, columns = tl.program_id(0), tl.program_id(1) * block + tl.arange(0, block)
    first = tl.load(both + 2 * row * width + columns, columns < width, 0).to(tl.float32)
    second = tl.load(both + (2 * row + 1) * width + columns, columns < width, 0).to(tl.float32)
    tl.store(result + row * width + columns, first * tl.sigmoid(first) * second, columns < width)


@triton.jit
def _store(
    qkv, keys, values, rows, positions, cos, sin, capacity,
    heads: tl.constexpr, groups: tl.constexpr, width: tl.constexpr, block: tl.constexpr, eps: tl.constexpr, norm,
):  # fmt: skip
    n, group, columns = tl.program_id(0), tl.program_id(1), tl.arange(0, block)[None, :]
    own = qkv + (n * (heads + 2 * groups) + heads + group) * width
    at = ((tl.load(rows + n) * groups + group) * capacity + tl.load(positions + n)) * width + columns
    mask = columns < width
    tl.store(keys + at, turned(own, mask, cos + n * width, sin + n * width, norm, eps, width, block), mask)
    tl.store(values + at, tl.load(own + groups * width + columns, mask), mask)


@triton.jit
def _attend(
    qkv, keys, values, rows, positions, cos, sin, capacity,
    heads: tl.constexpr, groups: tl.constexpr, width: tl.constexpr, block: tl.constexpr, eps: tl.constexpr, norm,
    scale, result, fellows: tl.constexpr, at_once: tl.constexpr,
):  # fmt: skip
    """A program has the queries of one position that share their keys."""
    n, group, columns = tl.program_id(0), tl.program_id(1), tl.arange(0, block)[None, :]
    fellow = tl.arange(0, fellows)[:, None]
    head, live = group * (heads // groups) + fellow, fellow < heads // groups
    own = qkv + (n * (heads + 2 * groups) + head) * width
    query = scale * turned(own, live, cos + n * width, sin + n * width, norm, eps, width, block)
    first, length = (tl.load(rows + n) * groups + group) * capacity, tl.load(positions + n).to(tl.int32) + 1
    top, total = tl.full([fellows], float("-inf"), tl.float32), tl.zeros([fellows], tl.float32)
    sums = tl.zeros([fellows, block], tl.float32)
    for start in range(0, length, at_once):
        seen = start + tl.arange(0, at_once)
        at, mask = (first + seen[:, None]) * width + columns, (seen[:, None] < length) & (columns < width)
        bias = tl.where(seen < length, 0.0, float("-inf"))[None, :]
        found = tl.load(keys + at, mask, 0)
        top, total, sums = absorbed(query, found, tl.load(values + at, mask, 0), bias, top, total, sums)
    tl.store(result + (n * heads + head) * width + columns, sums / total[:, None], live & (columns < width))
