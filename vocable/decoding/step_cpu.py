"""The kernels of the tuned step on a CPU, in Numba. All tensors are fp32."""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from vocable.decoding.step import Attention
from vocable.layers.numba_threads import OPTIONS, share

_NOTHING = np.empty((0, 0), np.float32)
_SHARED_KEYS = 1000  # over all heads. Fewer do not repay waking a thread.
_EXP_TERMS = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in range(7, -1, -1))


def places(*tensors: Tensor) -> tuple[np.ndarray, ...]:
    """Each position's row in the cache, its place in that row, and its rotation."""
    return tuple(each.numpy() for each in tensors)


def add_norm(x: Tensor, eps: float, kind: torch.dtype, branch: Tensor | None, weight: Tensor) -> Tensor:
    """Add `branch` to `x` [n, width], and give the sum's RMS norm."""
    return torch.from_numpy(_add_norm(x.numpy(), _NOTHING if branch is None else branch.numpy(), weight.numpy(), eps))


def gate(both: Tensor) -> Tensor:
    """The SiLU of the first half of [n, 2 * width], times the second."""
    return torch.from_numpy(_gate(both.numpy()))


def attend(qkv: Tensor, stored: Tensor, where: tuple[np.ndarray, ...], attention: Attention) -> Tensor:
    """Store the keys and values in `qkv` [n, all heads * width], and give what its queries find, [n, heads * width]."""
    cache, count = stored.numpy(), attention.heads
    heads = qkv.numpy().reshape(len(qkv), -1, cache.shape[4])
    norms = torch.stack(attention.norms).numpy() if attention.norms else _NOTHING
    keys = _store(heads, cache, *where, norms, attention.eps)
    result = np.zeros((len(heads), count, heads.shape[2]), np.float32)
    arguments = heads, cache, *where[:2], np.float32(attention.scale), result
    share(_attend, _attend_in_parallel, arguments, keys * count >= _SHARED_KEYS)
    return torch.from_numpy(result.reshape(len(heads), -1))


@numba.njit(inline="always", **OPTIONS)
def _exp(x: Any) -> Any:
    """To within rounding, and unlike the library's it runs in vectors."""
    power = min(max(x * np.float32(math.log2(math.e)), np.float32(-126)), np.float32(126))
    whole = np.rint(power)
    value = np.float32(0)
    for term in _EXP_TERMS:
        value = value * (power - whole) + term
    return value * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@numba.njit(inline="always", **OPTIONS)
def _inverse_rms(x: Any, eps: float) -> Any:
    squares = np.float32(0)
    for c in range(len(x)):
        squares += x[c] * x[c]
    return np.float32(1 / math.sqrt(squares / len(x) + eps))


@numba.njit(nogil=True, **OPTIONS)
def _add_norm(x: Any, branch: Any, weight: Any, eps: float) -> Any:
    result = np.empty_like(x)
    for n in range(len(x)):
        for c in range(branch.shape[1]):
            x[n, c] += branch[n, c]
        scale = _inverse_rms(x[n], eps)
        for c in range(len(weight)):
            result[n, c] = x[n, c] * scale * weight[c]
    return result


@numba.njit(nogil=True, **OPTIONS)
def _gate(both: Any) -> Any:
    width = both.shape[1] // 2
    result = np.empty((len(both), width), np.float32)
    for n in range(len(both)):
        first, second = both[n, :width], both[n, width:]
        for c in range(width):
            result[n, c] = first[c] * second[c] / (np.float32(1) + _exp(-first[c]))
    return result


@numba.njit(nogil=True, **OPTIONS)
def _store(heads: Any, cache: Any, rows: Any, positions: Any, cos: Any, sin: Any, norms: Any, eps: float) -> int:
    """Queries and keys are turned where they lie. Returns how many keys all the positions see."""
    groups, width = cache.shape[2], cache.shape[4]
    queries, half, own = heads.shape[1] - 2 * groups, np.uint64(width // 2), np.empty(width, np.float32)
    for n in range(len(heads)):
        for head in range(queries + groups):
            scale = _inverse_rms(heads[n, head], eps) if len(norms) else np.float32(1)
            for c in range(width):
                own[c] = heads[n, head, c] * (scale * norms[int(head >= queries), c] if len(norms) else scale)
            for c in range(half):
                heads[n, head, c] = own[c] * cos[n, c] + own[c + half] * sin[n, c]
                heads[n, head, c + half] = own[c + half] * cos[n, c + half] + own[c] * sin[n, c + half]
        for head in range(2 * groups):
            for c in range(width):
                cache[head // groups, rows[n], head % groups, positions[n], c] = heads[n, queries + head, c]
    return positions.sum() + len(positions)


@numba.njit(nogil=True, **OPTIONS)
def _attend(arguments: Any, part: int, parts: int) -> None:
    """Keys go in fours. The cache has room for whole fours, and what lies beyond a position gets no weight."""
    heads, cache, rows, positions, scale, result = arguments
    count, width, scores = result.shape[1], result.shape[2], np.empty(cache.shape[3], np.float32)
    fellows = count // cache.shape[2]
    for task in range(len(heads) * count * part // parts, len(heads) * count * (part + 1) // parts):
        n, head = divmod(task, count)
        query, sums, length = heads[n, head], result[n, head], positions[n] + 1
        keys, values = cache[0, rows[n], head // fellows], cache[1, rows[n], head // fellows]
        for four in range((length + 3) // 4):
            t, a, b, c, d = 4 * four, np.float32(0), np.float32(0), np.float32(0), np.float32(0)
            for i in range(width):
                a += query[i] * keys[t, i]
                b += query[i] * keys[t + 1, i]
                c += query[i] * keys[t + 2, i]
                d += query[i] * keys[t + 3, i]
            scores[t], scores[t + 1], scores[t + 2], scores[t + 3] = a, b, c, d
        top, total = scores[0], np.float32(0)
        for t in range(length):
            top = max(top, scores[t])
        for t in range(length):
            scores[t] = _exp((scores[t] - top) * scale)
            total += scores[t]
        for t in range(length, (length + 3) // 4 * 4):
            scores[t] = 0
        for four in range((length + 3) // 4):
            t = 4 * four
            a, b, c, d = scores[t], scores[t + 1], scores[t + 2], scores[t + 3]
            for i in range(width):
                sums[i] += a * values[t, i] + b * values[t + 1, i] + c * values[t + 2, i] + d * values[t + 3, i]
        for i in range(width):
            sums[i] /= total


@numba.njit(parallel=True, nogil=True, **OPTIONS)
def _attend_in_parallel(arguments: Any, parts: int) -> None:
    for part in numba.prange(parts):
        _attend(arguments, np.int64(part), parts)
