"""What the Triton kernels that attend share. Heads are padded to a power of two, and are at least 16 wide."""
# mypy: disable-error-code="no-untyped-def"

import triton
import triton.language as tl
from torch import Tensor

_TILE_BYTES = 1 << 14  # Six tiles, of keys and of values, must fit a small card's shared memory.


def padded(size: int) -> int:
    return max(16, triton.next_power_of_2(size))


def keys_at_once(keys: Tensor) -> int:
    return min(64, max(16, _TILE_BYTES // (padded(keys.shape[-1]) * keys.itemsize)))


@triton.jit
def turned(heads, live, cos, sin, weights, eps, width: tl.constexpr, block: tl.constexpr):
    """[rows, block] in fp32, from pointers [rows, 1]: normalised if `eps` is given, weighted, and rotated."""
    columns = tl.arange(0, block)[None, :]
    twins, mask = (columns + width // 2) % width, live & (columns < width)
    x, twin = tl.load(heads + columns, mask, 0).to(tl.float32), tl.load(heads + twins, mask, 0).to(tl.float32)
    if eps is not None:
        scale = tl.rsqrt(tl.sum(x * x, 1) / width + eps)[:, None]
        x, twin = x * scale, twin * scale
    if weights is not None:
        x, twin = x * tl.load(weights + columns, columns < width, 0), twin * tl.load(weights + twins)
    return x * tl.load(cos + columns, mask, 0) + twin * tl.load(sin + columns, mask, 0)


@triton.jit
def absorbed(query, keys, values, bias, top, total, sums):
    """A running softmax after more keys: the largest score, the sum of the weights, and the weighted values."""
    scores = tl.dot(query.to(keys.dtype), tl.trans(keys), input_precision="ieee") + bias
    higher = tl.maximum(top, tl.max(scores, 1))
    weights, fade = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
    more = tl.dot(weights.to(values.dtype), values, input_precision="ieee")
    return higher, total * fade + tl.sum(weights, 1), sums * fade[:, None] + more
