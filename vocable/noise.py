"""Random numbers keyed by what they are for, never by a place in a batch."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor

_TABLE = 1 << 20


def stable_hash(*keys: object) -> int:
    """A 63-bit number that depends on `keys` alone, in any process and on any machine."""
    digest = hashlib.blake2b("\0".join(map(str, keys)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def keyed(*keys: object) -> np.random.Generator:
    return np.random.default_rng(stable_hash(*keys))


@contextmanager
def seeded(device: torch.device, *keys: object) -> Iterator[None]:
    """Key torch's own randomness (initial weights, dropout), and give the caller's back afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(stable_hash(*keys))
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(stable_hash(*keys))
        yield


class Noise:
    """Noise for rows packed along one axis: `counts[i]` of them belong to the owner of `generators[i]`.

    A seed means the same on every device. Drawing a large batch's normal noise on the CPU would keep a GPU waiting for
    as long as its own step takes, so a row only draws two places in a fixed table, and mixes the windows there.
    """

    def __init__(self, generators: Sequence[np.random.Generator], counts: Sequence[int], device: torch.device) -> None:
        self._owners = list(zip(generators, counts, strict=True))
        self._device = device

    def normal(self, *shape: int) -> Tensor:
        """[rows, *shape] from the standard normal distribution."""
        return self._mix([rng.integers(_TABLE, size=(count, 2)) for rng, count in self._owners], shape)

    def shared(self, *shape: int) -> Tensor:
        """Like `normal`, but with one draw for all the rows of an owner."""
        return self._mix([rng.integers(_TABLE, size=(1, 2)).repeat(count, 0) for rng, count in self._owners], shape)

    def uniform(self, *shape: int) -> Tensor:
        """[rows, *shape] from [0, 1)."""
        return self._join([rng.random((count, *shape), np.float32) for rng, count in self._owners])

    def _mix(self, places: list[np.ndarray], shape: tuple[int, ...]) -> Tensor:
        windows, (first, second) = _windows(math.prod(shape), self._device), self._join(places).T
        return (windows[first] + windows[second]).view(len(first), *shape)

    def _join(self, parts: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts)).to(self._device, non_blocking=True)


@cache
def _windows(width: int, device: torch.device) -> Tensor:
    """[_TABLE, width]: overlapping views of one run of noise with half the variance."""
    table = keyed("table").standard_normal(_TABLE + width - 1, np.float32) * np.float32(0.5**0.5)
    return torch.from_numpy(table).to(device).unfold(0, width, 1)
