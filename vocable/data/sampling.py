"""Which examples are trained on, in what order, and with whose voice as the prompt."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vocable.data.store import NO_SPEAKER, Example, Store
from vocable.noise import keyed


@dataclass(frozen=True)
class Subset:
    """Some of a store's examples."""

    store: Store
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Example]:
        return map(self.store.__getitem__, self.indices)

    @property
    def originals(self) -> "Subset":
        return Subset(self.store, self.indices[self.store.copies[self.indices] == 0])

    @property
    def voices(self) -> "Voices":
        return Voices(self.store.speakers, self.store.keys, self.originals.indices)


def split_by_id(store: Store, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation indices. An id's side depends on nothing else, and its copies never cross over."""
    held_out = store.keys / 2**63 < share
    return np.flatnonzero(~held_out), np.flatnonzero(held_out & (store.copies == 0))


class Sampler(Iterator[list[int]]):
    """Endless batches of about `seconds` of whole examples, shuffled anew each epoch. `drawn` is its only state."""

    def __init__(self, store: Store, indices: np.ndarray, seconds: float, seed: int) -> None:
        self._store, self._indices, self._seconds, self._seed = store, indices, seconds, seed
        self._epoch, self._order = -1, indices
        self.drawn = 0

    def __next__(self) -> list[int]:
        batch: list[int] = []
        seconds = 0.0
        while seconds < self._seconds and len(batch) < len(self._indices):
            epoch, place = divmod(self.drawn, len(self._indices))
            if epoch != self._epoch:
                self._epoch, self._order = epoch, keyed(self._seed, "epoch", epoch).permutation(self._indices)
            batch.append(int(self._order[place]))
            seconds += float(self._store.seconds[batch[-1]])
            self.drawn += 1
        return batch


class Voices:
    """Finds another recording by the same speaker among `indices`, given a speaker and an id key for every row."""

    def __init__(self, speakers: np.ndarray, keys: np.ndarray, indices: np.ndarray) -> None:
        self._speakers, self._keys = speakers, keys
        named = indices[speakers[indices] != NO_SPEAKER]
        self._pool = named[np.argsort(speakers[named], kind="stable")]
        self._pool_speakers = speakers[self._pool]

    @property
    def can_teach(self) -> bool:
        """Whether a prompt would tell a model anything: there are several speakers, and one has two recordings."""
        return 1 < len(np.unique(self._pool_speakers)) < len(self._pool)

    def pick(self, index: int, rng: np.random.Generator) -> int | None:
        speaker = self._speakers[index]
        first, last = np.searchsorted(self._pool_speakers, [speaker, speaker + 1])
        if first == last:
            return None
        for place in rng.choice(last - first, size=min(2, last - first), replace=False):
            other = int(self._pool[first + place])
            if self._keys[other] != self._keys[index]:
                return other
        return None
