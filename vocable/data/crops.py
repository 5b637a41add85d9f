"""The labels of a stretch of a recording."""

from collections.abc import Mapping, Sequence

import numpy as np

from vocable.data.manifest import Timed

_SLIVER_SECONDS = 1e-6  # Less than this is rounding.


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
