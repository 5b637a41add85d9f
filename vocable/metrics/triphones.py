"""The items of the ABX test: triphones cut from the latents, and a sample of them whose size is bounded.

Only labels, times and the seed decide what is kept, so every tokenizer is tested on the same items.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vocable.data.manifest import Timed
from vocable.noise import stable_hash

_PAUSES = {"", "pau", "sil", "sp", "spn", "epi", "h#", "<sil>"}
_LONGEST_SECONDS = 1.0
_GAP_SECONDS = 0.02  # Some corpora mark a pause only by leaving it out.
_SPEAKERS_PER_CONTEXT = 8
_REPEATS = 5  # of one triphone by one speaker


@dataclass(frozen=True, eq=False)
class Triphone:
    id: str
    speaker: str
    context: tuple[str, str]  # the phones before and after
    phone: str
    latents: np.ndarray  # [frames, width], of all three phones


def cut_triphones(
    clip: str, speaker: str, phones: Sequence[Timed], latents: np.ndarray, frame_rate: float
) -> Iterator[Triphone]:
    """Every three phones in a row without a pause, with the frames whose middles they cover: at least one."""
    for number in range(len(phones) - 2):
        starts, ends, labels = zip(*phones[number : number + 3], strict=True)
        paused = max(starts[1] - ends[0], starts[2] - ends[1]) > _GAP_SECONDS
        if paused or _PAUSES.intersection(map(str.lower, labels)) or ends[2] - starts[0] > _LONGEST_SECONDS:
            continue
        first = min(round(starts[0] * frame_rate), len(latents) - 1)
        frames = latents[first : max(first + 1, round(ends[2] * frame_rate))]
        # A view would keep the whole clip in memory.
        yield Triphone(f"{clip} {number}", speaker, (labels[0], labels[2]), labels[1], frames.copy())


def group(items: Iterable[Triphone], key: Callable[[Triphone], Hashable]) -> dict[Hashable, list[Triphone]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


class TriphoneSample:
    """At most `size` items. Whole contexts are kept or dropped, since items are compared only within one."""

    def __init__(self, seed: int, size: int = 10_000) -> None:
        self._seed, self._size = seed, size
        self._items: list[Triphone] = []
        self._dropped = float("inf")  # Contexts of this rank or above stay out.

    def add(self, items: Iterable[Triphone]) -> None:
        self._items += (item for item in items if self._rank(item.context) < self._dropped)
        if len(self._items) > 1.5 * self._size:
            self._items = self.items()

    def items(self) -> list[Triphone]:
        contexts = group(self._items, lambda item: item.context)
        kept: list[Triphone] = []
        for context in sorted(contexts, key=self._rank):
            items = self._thin(contexts[context])
            if len(kept) + len(items) > self._size:
                self._dropped = self._rank(context)
                break
            kept += items
        return kept

    def _thin(self, items: list[Triphone]) -> list[Triphone]:
        """A few speakers of one context, and a few repeats of each phone."""
        speakers = group(sorted(items, key=lambda item: self._rank(item.id)), lambda item: item.speaker)
        chosen = sorted(speakers, key=lambda speaker: self._rank(items[0].context, speaker))[:_SPEAKERS_PER_CONTEXT]
        cells = (cell for speaker in chosen for cell in group(speakers[speaker], lambda item: item.phone).values())
        return [item for cell in cells for item in cell[:_REPEATS]]

    def _rank(self, *keys: object) -> int:
        return stable_hash(self._seed, *keys)
