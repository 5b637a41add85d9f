"""Confidence intervals, by resampling a test's items."""

from collections.abc import Sequence

import numpy as np

from vocable.noise import keyed

_DRAWS = 10_000


def ratio_interval(tops: Sequence[float], bottoms: Sequence[float]) -> list[float] | None:
    """The 95% percentile interval of sum(tops) / sum(bottoms). An item's two values are drawn together.

    There is none if so few `bottoms` are above 0 that a draw can miss them all.
    """
    pairs, counts = np.unique(np.array([tops, bottoms], float), axis=1, return_counts=True)
    draws = keyed("bootstrap").multinomial(len(tops), counts / len(tops), _DRAWS)
    top, bottom = pairs @ draws.T
    return np.percentile(top / bottom, [2.5, 97.5]).tolist() if bottom.all() else None
