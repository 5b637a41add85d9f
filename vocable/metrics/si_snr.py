"""Scale-invariant signal-to-noise ratio, in dB, of two waves [time] of one length."""

import numpy as np

from vocable.unscorable import check_sound

_FLOOR = 1e-10  # Of the estimate's energy. An exact copy then scores 100 dB: JSON has no infinity.
_WINDOW_SECONDS = 5
_WINDOW_FLOOR = 1e-8  # per sample


def si_snr(reference: np.ndarray, estimate: np.ndarray) -> float:
    check_sound(reference, estimate)
    return _ratio(reference, estimate, _FLOOR * len(estimate) * float(estimate.var()), 0)


def si_snr_windowed(reference: np.ndarray, estimate: np.ndarray, sample_rate: int) -> float:
    """The PAST paper's mean over half-overlapping windows. A nearly empty last one counts fully, and lowers it."""
    check_sound(reference, estimate)
    size = _WINDOW_SECONDS * sample_rate
    floor = _WINDOW_FLOOR * size
    filled = np.pad(np.stack([reference, estimate]), ((0, 0), (0, size)))
    windows = (filled[:, start : start + size] for start in range(0, len(reference), size // 2))
    return float(np.mean([_ratio(window[0], window[1], floor, floor) for window in windows]))


def _ratio(reference: np.ndarray, estimate: np.ndarray, floor: float, reference_floor: float) -> float:
    reference, estimate = (wave - wave.mean(dtype=np.float64) for wave in (reference, estimate))
    signal = reference * (estimate @ reference) / (reference @ reference + reference_floor)
    noise = estimate - signal
    return float(10 * np.log10((signal @ signal + floor) / (noise @ noise + floor)))
