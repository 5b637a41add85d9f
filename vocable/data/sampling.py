"""Which examples are trained on, in what order, on which rank, and with whose voice as the prompt."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vocable.data.example import Example
from vocable.data.store import NO_SPEAKER, Store
from vocable.noise import keyed

_LONGEST = 16  # examples in a survey
_RUN = 8
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Subset:
    """The examples of a store at which `mask` is true."""

    store: Store
    mask: np.ndarray

    @classmethod
    def whole(cls, store: Store) -> "Subset":
        return cls(store, np.ones(len(store), bool))

    def __len__(self) -> int:
        return int(np.count_nonzero(self.mask))

    def __iter__(self) -> Iterator[Example]:
        return map(self.store.__getitem__, self.indices)

    def where(self, mask: np.ndarray) -> "Subset":
        return Subset(self.store, self.mask & mask)

    def at(self, indices: np.ndarray | Sequence[int]) -> "Subset":
        mask = np.zeros_like(self.mask)
        mask[np.asarray(indices, np.int64)] = True
        return self.where(mask)

    @property
    def indices(self) -> np.ndarray:
        return np.flatnonzero(self.mask).astype(np.int32)

    @property
    def seconds(self) -> float:
        return float(self.store.seconds.sum(dtype=np.float64, where=self.mask))

    @property
    def originals(self) -> "Subset":
        return self.where(self.store.copies == 0)

    @property
    def witnesses(self) -> "Subset":
        return self.at(self.store.witnesses)

    @property
    def voices(self) -> "Voices":
        order = self.store.by_speaker
        return Voices(self.store.speakers, self.store.keys, order[self.originals.mask[order]])

    def sample(self, count: int) -> "Subset":
        """At most `count` examples, the same ones every time."""
        if len(self) <= count:
            return self
        # From a store hundreds of times as large they come in runs, or each would cost a shard's read from disk.
        run = min(_RUN, count, max(1, len(self.store) // (100 * count)))
        starts = run * keyed("sample").choice(len(self) // run, count // run, replace=False)
        return self.at(self.indices[(starts[:, None] + np.arange(run)).ravel()])

    def survey(self, count: int) -> "Subset":
        """All of up to `count` examples. Of more: that many, with the longest ones and the store's witnesses."""
        if len(self) <= max(count, _LONGEST):
            return self
        seconds = np.where(self.originals.mask, self.store.seconds, 0)
        longest = np.flatnonzero(seconds >= np.partition(seconds, -_LONGEST)[-_LONGEST])[:_LONGEST]
        return self.at([*self.sample(count).indices, int(seconds.argmax()), *longest, *self.store.witnesses])


def split_by_id(store: Store, share: float) -> tuple[Subset, Subset]:
    """Training and validation examples. An id's side depends on nothing else, and its copies never cross over."""
    held_out = store.keys < int(share * 2**63)
    return Subset(store, ~held_out), Subset(store, held_out).originals


class Pick(NamedTuple):
    """One example among several subsets."""

    source: int
    row: int
    seconds: float
    draw: int = 0  # how many came from its source before, which tells two crops of one example apart


class Sampler(Iterator[list[Pick]]):
    """Endless batches of about `seconds` of whole examples. Each source is shuffled anew for each of its epochs.

    The next example always comes from the source that is furthest behind its share of the audio. Without `weights`,
    shares follow size. `position` is the only state: the examples and the seconds drawn from each source.

    With `crop`, a pick stands for that many seconds of an example, which comes up as often in an epoch as it has crops.
    """

    def __init__(
        self, sources: Sequence[Subset], weights: Sequence[float], seconds: float, seed: int, crop: float | None = None
    ) -> None:
        self._sources, self._seconds, self._seed, self._crop = sources, seconds, seed, crop
        self._weights = weights or [source.seconds for source in sources]
        self._sizes = [len(_rows(source, crop)) if crop else len(source) for source in sources]
        self._orders: dict[int, tuple[int, np.ndarray]] = {}
        self.position: list[tuple[int, float]] = [(0, 0.0)] * len(sources)

    def __next__(self) -> list[Pick]:
        batch: list[Pick] = []
        position, total, most = list(self.position), 0.0, sum(self._sizes)
        while total < self._seconds - _ROUNDING and len(batch) < most:
            source = min(range(len(position)), key=lambda source: position[source][1] / self._weights[source])
            drawn, heard = position[source]
            epoch, place = divmod(drawn, self._sizes[source])
            row = int(self._order(source, epoch)[place])
            seconds = self._crop or float(self._sources[source].store.seconds[row])
            batch.append(Pick(source, row, seconds, drawn))
            position[source], total = (drawn + 1, heard + seconds), total + seconds
        self.position = position
        return batch

    def _order(self, source: int, epoch: int) -> np.ndarray:
        if source not in self._orders or self._orders[source][0] != epoch:
            order = _rows(self._sources[source], self._crop)
            keyed(self._seed, "epoch", source, epoch).shuffle(order)
            self._orders[source] = epoch, order
        return self._orders[source][1]


def _rows(subset: Subset, crop: float | None) -> np.ndarray:
    rows = subset.indices
    return rows.repeat((subset.store.seconds[rows] / crop).round().clip(min=1).astype(int)) if crop else rows


def one_pass(sources: Sequence[Subset], seconds: float, crop: float | None = None) -> list[list[Pick]]:
    """Every example once, or one `crop` of each, in batches of about `seconds`."""
    batches: list[list[Pick]] = []
    total = seconds
    for source, subset in enumerate(sources):
        for row in subset.indices.tolist():
            if total >= seconds:
                batches.append([])
                total = 0.0
            batches[-1].append(Pick(source, row, crop or float(subset.store.seconds[row])))
            total += batches[-1][-1].seconds
    return batches


def deal(batch: Sequence[Pick], parts: int) -> list[list[Pick]]:
    """Split a batch into `parts` of nearly equal duration. Some are empty if it has fewer examples."""
    hands: list[list[Pick]] = [[] for _ in range(parts)]
    loads = [(0.0, part) for part in range(parts)]
    for pick in sorted(batch, key=lambda pick: -pick.seconds):
        load, part = loads[0]
        hands[part].append(pick)
        heapq.heapreplace(loads, (load + pick.seconds, part))
    return hands


class Voices:
    """Finds another recording by the same speaker in `pool`, which lists rows in the order of their `speakers`."""

    def __init__(self, speakers: np.ndarray, keys: np.ndarray, pool: np.ndarray) -> None:
        self._speakers, self._keys = speakers, keys
        self._pool = pool[bisect_right(pool, NO_SPEAKER, key=speakers.__getitem__) :]

    @staticmethod
    def can_teach(corpora: Sequence["Voices"]) -> bool:
        """Whether a prompt would tell a model anything: there are several speakers, and one has two recordings."""
        pools = [voices._speakers[voices._pool] for voices in corpora if len(voices._pool)]
        several = len({int(pool[end]) for pool in pools for end in (0, -1)}) > 1
        return several and any((pool[1:] == pool[:-1]).any() for pool in pools)

    def pick(self, index: int, rng: np.random.Generator) -> int | None:
        speaker, key = self._speakers[index], self._speakers.__getitem__
        first, last = bisect_left(self._pool, speaker, key=key), bisect_right(self._pool, speaker, key=key)
        if first == last:
            return None
        for place in rng.choice(last - first, size=min(2, last - first), replace=False):
            other = int(self._pool[first + place])
            if self._keys[other] != self._keys[index]:
                return other
        return None
