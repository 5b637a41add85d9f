"""Random numbers keyed by what they are for, never by a place in a batch."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor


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

    It is drawn on the CPU, so a seed means the same on every device.
    """

    def __init__(self, generators: Sequence[np.random.Generator], counts: Sequence[int], device: torch.device) -> None:
        self._owners = list(zip(generators, counts, strict=True))
        self._device = device

    def normal(self, *shape: int) -> Tensor:
        """[rows, *shape] from the standard normal distribution."""
        return self._join([rng.standard_normal((count, *shape), np.float32) for rng, count in self._owners])

    def shared(self, *shape: int) -> Tensor:
        """Like `normal`, but with one draw for all the rows of an owner."""
        return self._join(
            [rng.standard_normal((1, *shape), np.float32).repeat(count, 0) for rng, count in self._owners]
        )

    def uniform(self, *shape: int) -> Tensor:
        """[rows, *shape] from [0, 1)."""
        return self._join([rng.random((count, *shape), np.float32) for rng, count in self._owners])

    def _join(self, parts: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts)).to(self._device, non_blocking=True)
