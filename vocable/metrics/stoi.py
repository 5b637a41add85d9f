"""Short-time objective intelligibility of two waves [time] of one length, by the `pystoi` package."""

import warnings

import numpy as np
import pystoi

from vocable.unscorable import Unscorable, check_sound

_SHORTEST_SECONDS = 0.4
_TOO_SHORT = f"The recording has less than {_SHORTEST_SECONDS} s of sound."


def stoi(reference: np.ndarray, estimate: np.ndarray, sample_rate: int) -> float:
    check_sound(reference)
    if len(reference) < _SHORTEST_SECONDS * sample_rate:
        raise Unscorable(_TOO_SHORT)
    with warnings.catch_warnings():
        # When dropping the pauses leaves too little, the library only warns, and gives a score near 0.
        warnings.filterwarnings("error", "Not enough STFT frames")
        try:
            return float(pystoi.stoi(reference, estimate, sample_rate))
        except RuntimeWarning as error:
            raise Unscorable(_TOO_SHORT) from error
