"""The preallocated key-value cache, with a slot for each row of a running batch."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from vocable.layers.graphs import Graphs
from vocable.layers.packing import Attention, Packing, visible

_FIRST_CAPACITY = 256
_KEPT_POSITIONS = 32 * 512  # over all slots. A larger cache is given back once it is empty.
_SPARE_QUERIES = 256  # of padding, that cost less than a call for each row
# cuDNN's would make a new plan for each number of keys.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_INPUTS = "inputs"  # the layer under which `run_padded` keeps its inputs


class Snapshot(NamedTuple):
    """What one slot holds."""

    length: int
    layers: dict[Hashable, Tensor]  # each [2, heads, length, width]
    second: "Snapshot | None"


class Cache:
    """The slots, and the capacity of each, double when they run out."""

    _slots: int
    _capacity: int

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.lengths: dict[int, int] = defaultdict(int)
        self.second: Cache | None = None  # for `Packing.beside`
        self._clear()

    def extend(self, slots: Sequence[int], lengths: Sequence[int]) -> "Extension":
        """Make room for `lengths` new positions in `slots`. Attending through the result writes them."""
        starts = [self.lengths[slot] for slot in slots]
        for slot, start, length in zip(slots, starts, lengths, strict=True):
            self._resize(slot, start + length)
        return Extension(self, slots, starts, lengths)

    def release(self, slot: int) -> None:
        if length := self.lengths.pop(slot, 0):
            for layer in self._layers.values():
                # Masking alone would let a NaN left by one row reach the next.
                layer[:, slot : slot + 1, :, :length].zero_()
        if not self.lengths and self._slots * self._capacity > _KEPT_POSITIONS:
            self._clear()
        if self.second:
            self.second.release(slot)

    def snapshot(self, slot: int) -> Snapshot:
        length = self.lengths[slot]
        layers = {name: layer[:, slot, :, :length].clone() for name, layer in self._layers.items() if length}
        return Snapshot(length, layers, self.second.snapshot(slot) if self.second else None)

    def restore(self, slot: int, snapshot: Snapshot) -> None:
        self._resize(slot, snapshot.length)
        for name, own in snapshot.layers.items():
            self.layer(name, own[0].transpose(0, 1))[:, slot, :, : snapshot.length] = own
        if snapshot.second:
            self.beside().restore(slot, snapshot.second)

    def beside(self) -> "Cache":
        self.second = self.second or Cache(self.device)
        return self.second

    def layer(self, name: Hashable, like: Tensor) -> Tensor:
        """Keys and values, [2, slots, heads, capacity, width], for positions `like` [n, heads, width]."""
        old = self._layers.get(name)
        if old is not None and old.shape[1::2] == (self._slots, self._capacity):
            return old
        new = self._layers[name] = like.new_zeros(2, self._slots, like.shape[1], self._capacity, like.shape[2])
        if old is not None:
            new[:, : old.shape[1], :, : old.shape[3]] = old
        self.graphs = Graphs()
        return new

    def _resize(self, slot: int, length: int) -> None:
        self.lengths[slot] = length
        self._slots = max(self._slots, 1 << slot.bit_length())
        self._capacity = max(self._capacity, 1 << (length - 1).bit_length())

    def _clear(self) -> None:
        self._layers: dict[Hashable, Tensor] = {}
        self._slots, self._capacity = 1, _FIRST_CAPACITY
        self.graphs = Graphs()  # that were recorded on these layers' memory


class Extension(Packing):
    """New positions for some rows: a prompt, a word or a single step each, in one pass."""

    def __init__(self, cache: Cache, slots: Sequence[int], starts: Sequence[int], lengths: Sequence[int]) -> None:
        super().__init__(lengths, cache.device, rows=slots)
        self.cache, self._slots, self._keys = cache, slots, max(cache.lengths.values())
        first = np.zeros(self._shape[0], np.int64)
        first[list(slots)] = starts
        self._first = torch.from_numpy(first).to(cache.device, non_blocking=True)
        self.positions = self.positions + self._first[self.rows]
        self._masks: dict[tuple[int | None, int | None], Tensor] = {}
        # One prompt among many single steps would have them all padded to its length.
        self._apart = list(lengths) if self._shape[0] * self._shape[1] > sum(lengths) + _SPARE_QUERIES else None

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
        stored = self._store(layer, key, value)
        if not self._apart:
            return self._unpad(self._attend(self._pad(query), stored[:, : self._shape[0]], None, scale, window))
        rows = zip(self._slots, query.transpose(0, 1)[None].split(self._apart, 2), strict=True)
        attended = [self._attend(own, stored[:, slot, None], slot, scale, window) for slot, own in rows]
        return torch.cat(attended, 2)[0].transpose(0, 1)

    def attend_by(self, attention: Attention, layer: Hashable, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self._store(layer, key, value)[:, : self._shape[0], :, : self._keys]
        queries, places = (torch.arange(count, device=query.device) for count in (self._shape[1], self._keys))
        distances = self._first[:, None, None, None] + queries[:, None] - places
        return self._unpad(attention(self._pad(query), keys, values, distances))

    def _store(self, layer: Hashable, key: Tensor, value: Tensor) -> Tensor:
        stored = self.cache.layer(layer, value)
        stored[0, self.rows, :, self.positions] = key.to(value.dtype)
        stored[1, self.rows, :, self.positions] = value
        return stored

    def _attend(
        self, query: Tensor, stored: Tensor, slot: int | None, scale: float | None, window: int | None
    ) -> Tensor:
        """[rows, heads, length, width] in and out, for one `slot` or for all."""
        count = self._keys if slot is None else self.cache.lengths[slot]
        if (slot, window) not in self._masks:
            first = self._first[:, None, None] if slot is None else self._first[slot]
            self._masks[slot, window] = visible(
                first + torch.arange(query.shape[2], device=query.device), count, window
            )
        keys, values = stored[:, :, :, :count]
        with sdpa_kernel(_KERNELS) if query.is_cuda else nullcontext():
            return F.scaled_dot_product_attention(
                query, keys, values, self._masks[slot, window], scale=scale, enable_gqa=True
            )

    def beside(self, lengths: Sequence[int]) -> Packing:
        return self.cache.beside().extend(self._slots, lengths)

    def run_padded(self, model: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Such a model has no keys to keep here, so it reads each row from the start again."""
        stored = self.cache.layer(_INPUTS, inputs[:, None])[0, : self._shape[0], 0]
        stored[self.rows, self.positions] = inputs
        return model(stored[:, : self._keys])[self.rows, self.positions]
