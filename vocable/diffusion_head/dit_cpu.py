"""The kernels of the fused DiT on a CPU, in Numba. All tensors are fp32."""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from vocable.layers.numba_threads import OPTIONS


def add_norm(x: Tensor, branch: Tensor | None, gate: Tensor | None, shift: Tensor, scale: Tensor) -> Tensor:
    """Add the gated branch to `x` [n, draws, patch, width], and give the sum normalised and modulated."""
    if branch is not None and gate is not None:
        _add(x.numpy(), branch.contiguous().numpy(), gate.numpy())
    return torch.from_numpy(_modulated(x.numpy(), shift.numpy(), scale.numpy()))


def attend(
    qkv: Tensor, sharpness: Tensor, cos: Tensor, sin: Tensor, earlier: Tensor, absent: Tensor, kept: Tensor | None
) -> Tensor:
    """What the queries in `qkv` [n, draws, patch, 3 * width] find in their own draw and in the `earlier` keys."""
    heads = qkv.contiguous().numpy().reshape(*qkv.shape[:3], 3, earlier.shape[2], -1)
    _turn(heads, sharpness.detach().numpy(), cos.numpy(), sin.numpy())
    if kept is not None:
        kept.copy_(torch.from_numpy(heads[:, 0, :, 1:].transpose(0, 2, 3, 1, 4)))
    return torch.from_numpy(_attend(heads, earlier.numpy(), absent.numpy()).reshape(*qkv.shape[:3], -1))


@numba.njit(nogil=True, **OPTIONS)
def _add(x: Any, branch: Any, gate: Any) -> None:
    for n, draw, frame in np.ndindex(x.shape[:3]):
        for c in range(x.shape[3]):
            x[n, draw, frame, c] += branch[n, draw, frame, c] * gate[n * x.shape[1] + draw, c]


@numba.njit(nogil=True, **OPTIONS)
def _modulated(x: Any, shift: Any, scale: Any) -> Any:
    result, width = np.empty_like(x), x.shape[3]
    for n, draw, frame in np.ndindex(x.shape[:3]):
        own, row, squares = x[n, draw, frame], n * x.shape[1] + draw, np.float32(0)
        mean = np.float32(own.sum() / width)
        for c in range(width):
            squares += (own[c] - mean) * (own[c] - mean)
        gain = np.float32(1 / math.sqrt(squares / width + 1e-5))
        for c in range(width):
            result[n, draw, frame, c] = (own[c] - mean) * gain * (np.float32(1) + scale[row, c]) + shift[row, c]
    return result


@numba.njit(inline="always", **OPTIONS)
def _dot(first: Any, second: Any) -> Any:
    total = np.float32(0)
    for c in range(len(first)):
        total += first[c] * second[c]
    return total


@numba.njit(nogil=True, **OPTIONS)
def _turn(heads: Any, sharpness: Any, cos: Any, sin: Any) -> None:
    """Normalise and rotate queries and keys where they lie."""
    width = heads.shape[5]
    half, normal = width // 2, np.empty(width, np.float32)
    for n, draw, frame, part, head in np.ndindex((*heads.shape[:3], 2, heads.shape[4])):
        own, along, across = heads[n, draw, frame, part, head], cos[n, 0, 0, frame], sin[n, 0, 0, frame]
        gain = np.float32(1 / math.sqrt((_dot(own, own) / width + 1e-6) * (1 if part else width)))
        for c in range(width):
            normal[c] = own[c] * (gain if part else gain * sharpness[c])
        for c in range(half):
            own[c] = normal[c] * along[c] + normal[c + half] * across[c]
            own[c + half] = normal[c + half] * along[c + half] + normal[c] * across[c + half]


@numba.njit(nogil=True, **OPTIONS)
def _attend(heads: Any, earlier: Any, absent: Any) -> Any:
    rows, draws, patch, _, count, width = heads.shape
    before, result = earlier.shape[3], np.zeros((rows, draws, patch, count, width), np.float32)
    scores = np.empty(before + patch, np.float32)
    for n, head, draw, frame in np.ndindex(rows, count, draws, patch):
        query, sums = heads[n, draw, frame, 0, head], result[n, draw, frame, head]
        for t in range(before):
            scores[t] = _dot(query, earlier[0, n, head, t]) + absent[n, 0, 0, t]
        for t in range(patch):
            scores[before + t] = _dot(query, heads[n, draw, t, 1, head])
        top, total = scores.max(), np.float32(0)
        for t in range(before + patch):
            weight = np.exp(scores[t] - top)
            value = earlier[1, n, head, t] if t < before else heads[n, draw, t - before, 2, head]
            total += weight
            for c in range(width):
                sums[c] += weight * value[c]
        for c in range(width):
            sums[c] /= total
    return result
