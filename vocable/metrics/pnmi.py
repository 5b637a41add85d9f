"""Phone-normalised mutual information: the share of the uncertainty about a frame's phone that its code removes.

It is computed from a table of counts [phones, codes], whose size does not grow with the data.
"""

import numpy as np

from vocable.unscorable import Unscorable


def frame_phones(times: np.ndarray, frames: int, frame_rate: float) -> np.ndarray:
    """For each frame, the row of `times` [phones, 2], in seconds, that overlaps it most, or -1 if none does."""
    chosen, most = np.full(frames, -1), np.zeros(frames)
    for row, (start, end) in enumerate(times * frame_rate):
        touched = np.arange(int(start), min(int(end) + 1, frames))
        # Rounded so that a tie goes to the earlier phone, and not to a rounding error.
        overlap = (np.minimum(touched + 1, end) - np.maximum(touched, start)).round(6)
        wins = overlap > most[touched]
        chosen[touched[wins]], most[touched[wins]] = row, overlap[wins]
    return chosen


def pnmi(counts: np.ndarray) -> float:
    """I(phone; code) / H(phone)."""
    phones, codes = counts.sum(1), counts.sum(0)
    if np.count_nonzero(phones) < 2:
        raise Unscorable("The frames have fewer than two different phones.")
    return max(0.0, (_entropy(phones) + _entropy(codes) - _entropy(counts)) / _entropy(phones))


def shuffle_labels(counts: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The table after the phones are shuffled over the frames: each phone draws its frames from those still free."""
    free, shuffled = counts.sum(0), np.zeros_like(counts)
    for phone, frames in enumerate(counts.sum(1)):
        shuffled[phone] = generator.multivariate_hypergeometric(free, frames)
        free -= shuffled[phone]
    return shuffled


def _entropy(counts: np.ndarray) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log(shares))
