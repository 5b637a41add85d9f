"""Pitch by YIN (de Cheveigné and Kawahara, 2002), and how alike two readings' pitch is."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vocable.unscorable import Unscorable

FRAME_RATE = 100

_LOWEST_HZ, _HIGHEST_HZ = 60, 500
_WINDOW_SECONDS = 0.03
_VOICED_BELOW = 0.2  # of the normalised difference
_LEAST_FRAMES = 20


def pitch(wave: np.ndarray, sample_rate: int, voiced_below: float = _VOICED_BELOW) -> np.ndarray:
    """Hz at each 10 ms, and NaN where the sound is not periodic."""
    size, longest = round(_WINDOW_SECONDS * sample_rate), sample_rate // _LOWEST_HZ
    padded = np.pad(wave.astype(np.float64), (size // 2, size + longest))
    frames = sliding_window_view(padded, size + longest)[: len(wave) : sample_rate // FRAME_RATE]
    spectra = np.fft.rfft(frames) * np.fft.rfft(frames[:, :size], size + longest).conj()
    energy = np.pad(np.square(frames).cumsum(1), ((0, 0), (1, 0)))
    energy = energy[:, size:] - energy[:, : longest + 1]
    difference = (energy[:, :1] + energy - 2 * np.fft.irfft(spectra, size + longest)[:, : longest + 1])[:, 1:] + 1e-9
    normalised = difference * np.arange(1, longest + 1) / difference.cumsum(1)
    dips = (normalised[:, :-1] < voiced_below) & (np.diff(normalised) >= 0)
    dips[:, : sample_rate // _HIGHEST_HZ] = False
    return np.where(dips.any(1), sample_rate / (1 + dips.argmax(1)), np.nan)


def pitch_correlation(pitches: tuple[np.ndarray, np.ndarray], times: tuple[np.ndarray, np.ndarray]) -> float:
    """Pearson's, of log pitch where both are voiced, after mapping the second's word `times` onto the first's."""
    first, second = pitches
    own, other = (each.ravel() * FRAME_RATE for each in times)
    places = np.interp(np.arange(len(first)), own, other, left=-1, right=-1)
    pairs = np.log([first, np.append(second, np.nan)[places.round().astype(int).clip(max=len(second))]])
    pairs = pairs[:, np.isfinite(pairs).all(0)]
    if pairs.shape[1] < _LEAST_FRAMES or not np.ptp(pairs, axis=1).all():
        raise Unscorable("Too little is voiced, with a changing pitch, in both the recording and its resynthesis.")
    return float(np.corrcoef(pairs)[0, 1])
