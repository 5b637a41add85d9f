"""Perceptual quality (ITU-T P.862) of two 16 kHz waves [time] of one length, by the `pesq` package."""

import math

import numpy as np

from vocable.errors import VocableError, import_extra
from vocable.unscorable import Unscorable, check_sound, is_silent

SAMPLE_RATE = 16000

# The C code has room for 50 bursts of speech, and writes past it unchecked. It cannot find so many in this time.
_LONGEST_SECONDS = 19


def pesq_wide(reference: np.ndarray, estimate: np.ndarray) -> float:
    """The wide-band score of P.862.2, from 1.04 to 4.64."""
    return float(np.mean(_scores(reference, estimate, "wb")))


def pesq_narrow_raw(reference: np.ndarray, estimate: np.ndarray) -> float:
    """The narrow-band score, up to 4.5, as the PAST paper gives it: before the mapping of P.862.1."""
    mapped = _scores(reference, estimate, "nb")
    return float(np.mean((4.6607 - np.log(4 / (mapped - 0.999) - 1)) / 1.4945))


def _scores(reference: np.ndarray, estimate: np.ndarray, band: str) -> np.ndarray:
    """The score of each piece that has speech."""
    try:
        library = import_extra("pesq", "eval", "PESQ")
    except VocableError as error:
        raise Unscorable(str(error)) from error
    check_sound(reference, estimate)
    pieces = math.ceil(len(reference) / (_LONGEST_SECONDS * SAMPLE_RATE))
    scores = []
    for wanted, made in zip(np.array_split(reference, pieces), np.array_split(estimate, pieces), strict=True):
        if is_silent(wanted):
            continue
        check_sound(wanted, made)
        try:
            scores.append(library.pesq(SAMPLE_RATE, wanted, made, band))
        except library.BufferTooShortError as error:
            raise Unscorable("The recording is shorter than 0.25 s.") from error
        except library.NoUtterancesError:
            continue
    if not scores:
        raise Unscorable("PESQ finds no speech in the recording.")
    return np.array(scores)
