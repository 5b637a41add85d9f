"""Confidence intervals, by resampling a test's items."""

from collections.abc import Iterator, Sequence

import numpy as np

from vocable.noise import keyed

_DRAWS = 2000
_AT_ONCE = 4_000_000  # weights in memory


def resamples(items: int, draws: int = _DRAWS) -> Iterator[np.ndarray]:
    """How often each item is in each draw, as blocks [some draws, items]. They depend on nothing but the sizes."""
    rng, most = keyed("bootstrap"), max(1, _AT_ONCE // items)
    for first in range(0, draws, most):
        count = min(most, draws - first)
        drawn = rng.integers(items, size=(count, items)) + items * np.arange(count)[:, None]
        yield np.bincount(drawn.ravel(), minlength=count * items).reshape(count, items).astype(float)


def ratio_draws(tops: np.ndarray, bottoms: np.ndarray) -> np.ndarray:
    """Resampled values of sum(tops) / sum(bottoms). One that misses every bottom above 0 is NaN.

    All figures over the same items get the same draws of them, so their differences are paired.
    """
    top, bottom = np.concatenate([weights @ np.stack([tops, bottoms], 1) for weights in resamples(len(tops))]).T
    return top / np.where(bottom > 0, bottom, np.nan)


def luck_draws(values: np.ndarray, key: object) -> np.ndarray:
    """How far the mean of a few runs' `values` may be off, by Student's t. Resampling so few would understate it."""
    if (runs := len(values)) < 2:
        return np.zeros(_DRAWS)
    return keyed("runs", key).standard_t(runs - 1, _DRAWS) * values.std(ddof=1) / runs**0.5


def interval(draws: np.ndarray) -> list[float] | None:
    """The middle 95%."""
    return None if np.isnan(draws).any() else np.percentile(draws, [2.5, 97.5]).tolist()


def ratio_interval(tops: Sequence[float], bottoms: Sequence[float]) -> list[float] | None:
    """The 95% percentile interval of sum(tops) / sum(bottoms). An item's two values are drawn together.

    There is none for one item, or if so few `bottoms` are above 0 that a draw can miss them all.
    """
    return interval(ratio_draws(np.array(tops, float), np.array(bottoms, float))) if len(tops) > 1 else None
