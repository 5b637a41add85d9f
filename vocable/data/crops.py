"""A stretch of a recording: its samples and its labels."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from vocable.data.example import Example
from vocable.data.manifest import Timed
from vocable.data.store import Store

_SLIVER_SECONDS = 1e-6  # Less than this is rounding.


def read_crop(store: Store, row: int, first: int, count: int) -> tuple[Example, Tensor]:
    """An example of a store of samples, and at most `count` of them. The rest of a long recording is not read."""
    hop = store.width
    example = store.read(row, slice(first // hop, -(-(first + count) // hop)))
    return example, example.tokens.values.flatten()[first % hop :][: min(count, example.tokens.num_samples - first)]


def label_shares(timed: Sequence[Timed], numbers: Mapping[str, int], edges: np.ndarray) -> np.ndarray:
    """[frames, labels]: each label's share of the labelled time between two `edges`. Without any, all are zero."""
    shares = np.zeros((len(edges) - 1, len(numbers)))
    for start, end, label in timed:
        if label in numbers and start < edges[-1] and end > edges[0]:
            shares[:, numbers[label]] += np.diff(edges.clip(start, end))
    shares[shares < _SLIVER_SECONDS] = 0
    return shares / shares.sum(1, keepdims=True).clip(min=_SLIVER_SECONDS)


def characters_within(timed: Sequence[Timed], start: float, end: float) -> list[str]:
    """Those that lie wholly within the stretch, without spaces at its ends."""
    inside = [label for first, last, label in timed if start <= first and last <= end]
    spoken = [place for place, label in enumerate(inside) if label != " "]
    return inside[spoken[0] : spoken[-1] + 1] if spoken else []
