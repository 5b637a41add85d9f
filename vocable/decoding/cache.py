"""The preallocated key-value cache, with a slot for each row of a running batch."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vocable.layers.packing import Packing, visible

_FIRST_CAPACITY = 256
_INPUTS = "inputs"  # the layer under which `run_padded` keeps its inputs


class Cache:
    def __init__(self, slots: int, device: torch.device) -> None:
        self.device = device
        self.lengths = [0] * slots
        self._layers: dict[Hashable, Tensor] = {}
        self.second: Cache | None = None  # for `Packing.beside`

    def extend(self, slots: Sequence[int], lengths: Sequence[int]) -> Packing:
        """Make room for `lengths` new positions in `slots`. Attending through the result writes them."""
        starts = [self.lengths[slot] for slot in slots]
        for slot, length in zip(slots, lengths, strict=True):
            self.lengths[slot] += length
        return _Extension(self, slots, starts, lengths)

    def release(self, slot: int) -> None:
        for layer in self._layers.values():
            # Masking alone would let a NaN left by one row reach the next.
            layer[:, slot, :, : self.lengths[slot]] = 0
        self.lengths[slot] = 0
        if self.second:
            self.second.release(slot)

    def layer(self, name: Hashable, like: Tensor) -> Tensor:
        """Keys and values, [2, slots, heads, capacity, width]. The capacity doubles when a row outgrows it."""
        old, needed = self._layers.get(name), max(self.lengths)
        if old is not None and needed <= old.shape[3]:
            return old
        capacity = max(_FIRST_CAPACITY, 1 << (needed - 1).bit_length())
        new = self._layers[name] = like.new_zeros(2, len(self.lengths), like.shape[1], capacity, like.shape[2])
        if old is not None:
            new[:, :, :, : old.shape[3]] = old
        return new


class _Extension(Packing):
    """New positions for some rows: a prompt, a word or a single step each, in one pass."""

    def __init__(self, cache: Cache, slots: Sequence[int], starts: Sequence[int], lengths: Sequence[int]) -> None:
        super().__init__(lengths, cache.device, rows=slots)
        self._cache, self._slots, self._keys = cache, slots, max(cache.lengths)
        first = torch.zeros(self._shape[0], dtype=torch.long).index_put((torch.tensor(slots),), torch.tensor(starts))
        first = first.to(cache.device)
        self.positions = self.positions + first[self._rows]
        self._padded_positions = first[:, None, None] + torch.arange(self._shape[1], device=cache.device)
        self._masks: dict[int | None, Tensor] = {}

    def attend(
        self,
        layer: Hashable,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None = None,
        window: int | None = None,
    ) -> Tensor:
        if not len(query):
            return query
        stored = self._cache.layer(layer, value)
        stored[0, self._rows, :, self.positions] = key.to(value.dtype)
        stored[1, self._rows, :, self.positions] = value
        if window not in self._masks:
            self._masks[window] = visible(self._padded_positions, self._keys, window)
        keys, values = stored[:, : self._shape[0], :, : self._keys]
        mask = self._masks[window]
        return self._unpad(
            F.scaled_dot_product_attention(self._pad(query), keys, values, mask, scale=scale, enable_gqa=True)
        )

    def beside(self, lengths: Sequence[int]) -> Packing:
        cache = self._cache
        cache.second = cache.second or Cache(len(cache.lengths), cache.device)
        return cache.second.extend(self._slots, lengths)

    def run_padded(self, model: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Such a model has no keys to keep here, so it reads each row from the start again."""
        stored = self._cache.layer(_INPUTS, inputs[:, None])[0, : self._shape[0], 0]
        stored[self._rows, self.positions] = inputs
        return model(stored[:, : self._keys])[self._rows, self.positions]
