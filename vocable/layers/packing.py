"""Sequences of different lengths laid end to end, and causal attention that keeps them apart."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vocable.layers.varlen import attend_varlen, attention_kernel, has_kernels

_MOST_PADDING = 1.5

# Query, keys and values [rows, heads, length, width], and each query's place less each key's, which may be negative.
Attention = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def count_within(lengths: Sequence[int]) -> Tensor:
    """0, 1, 2, ... along packed sequences, starting again with each."""
    return torch.from_numpy(np.concatenate([np.arange(length) for length in lengths]))


class Packing:
    """The borders of packed sequences. Everything but attention runs on them unpadded."""

    def __init__(self, lengths: Sequence[int], device: torch.device, rows: Sequence[int] | None = None) -> None:
        """`rows` places each sequence in the padded form that attention uses; by default they keep their order."""
        rows = range(len(lengths)) if rows is None else rows
        self._shape, self._kernels = (max(rows) + 1, max(lengths)), has_kernels(device)
        self.rows = torch.from_numpy(np.repeat(rows, lengths)).to(device, non_blocking=True)
        self._borders = torch.tensor([0, *lengths]).cumsum(0).int().to(device, non_blocking=True)
        self.positions = count_within(lengths).to(device, non_blocking=True)
        self._places = self.rows * self._shape[1] + self.positions
        # On a CPU, a call for each sequence costs less than padding all of them to one that is far longer.
        uneven = len(lengths) * max(lengths) ** 2 > _MOST_PADDING * sum(length**2 for length in lengths)
        self._singly = list(lengths) if uneven and device.type == "cpu" else None

    def attend(
        self,
        layer: Hashable,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None = None,
        window: int | None = None,
    ) -> Tensor:
        """[total, heads, width] in and out. A position sees itself and the last `window` - 1 of its own sequence."""
        if not len(query):
            return query
        kernel = attention_kernel(self._kernels, value.dtype, value.shape[-1])
        if kernel != "sdpa":
            return attend_varlen(kernel, query, key, value, self._borders, self._shape[1], scale, window)
        if not torch.compiler.is_compiling() and self._singly:
            rows = zip(*(each.split(self._singly) for each in (query, key, value)), strict=True)
            attended = (_causal(scale, window, *(each.transpose(0, 1)[None] for each in row)) for row in rows)
            return torch.cat([each[0].transpose(0, 1) for each in attended])
        return self._unpad(_causal(scale, window, *map(self._pad, (query, key, value))))

    def attend_by(self, attention: Attention, layer: Hashable, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """As `attend`, for a model whose scores depend on how far apart two positions are."""
        places = torch.arange(self._shape[1], device=query.device)
        return self._unpad(attention(self._pad(query), self._pad(key), self._pad(value), places[:, None] - places))

    def beside(self, lengths: Sequence[int]) -> "Packing":
        """A second stream of the same sequences, with `lengths` positions of its own."""
        return Packing(lengths, self.positions.device)

    def run_padded(self, model: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Apply to [total, width] a causal `model` of [rows, length, width] that cannot keep packed sequences apart."""
        return self._unpad(model(self._pad(inputs[:, None])[:, 0])[:, None])[:, 0]

    def _pad(self, packed: Tensor) -> Tensor:
        """[total, heads, width] to [rows, heads, longest, width]."""
        padded = packed.new_zeros(self._shape[0] * self._shape[1], *packed.shape[1:])
        return padded.index_copy_(0, self._places, packed).unflatten(0, self._shape).transpose(1, 2)

    def _unpad(self, padded: Tensor) -> Tensor:
        return padded.transpose(1, 2).flatten(0, 1).index_select(0, self._places)


def _causal(scale: float | None, window: int | None, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """[rows, heads, length, width] in and out."""
    mask, length = None, query.shape[2]
    if window is not None and window < length:
        mask = visible(torch.arange(length, device=query.device), length, window)
    return F.scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=True)


def visible(positions: Tensor, keys: int, window: int | None) -> Tensor:
    """[*positions.shape, keys]: which of a sequence's first `keys` positions each of `positions` attends to."""
    distance = positions[..., None] - torch.arange(keys, device=positions.device)
    return distance >= 0 if window is None else (distance >= 0) & (distance < window)
