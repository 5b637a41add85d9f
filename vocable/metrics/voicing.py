"""Whether a recording can hold speech at all. A model would answer silence or noise as if it were a question."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vocable.audio import Audio
from vocable.metrics.pitch import FRAME_RATE, pitch

_RATE, _WINDOW = 8000, 256
_BANDS = [3, 32, 64, 120]  # edges, in bins of 31 Hz
_LEAST_SWING_DB = 8  # in any band. Steady noise stays within 7, and a single clipped word has 10.
_VOICED_BELOW, _LEAST_VOICED_FRAMES = 0.56, 3
_SMOOTHING_BINS, _DEEPEST = 9, 3e-3
_RUMBLE_BINS, _TONE_BINS, _LEAST_REST = 24, 3, 2e-3


def holds_speech(audio: Audio) -> bool:
    """Speech rises and falls in level, is partly periodic, and is more than a rumble or a tone.

    So is music, and a whisper is not.
    """
    wave = audio.mono(_RATE).numpy()
    if len(wave) < _WINDOW or audio.silent:
        return False
    frames = sliding_window_view(wave, _WINDOW)[:: _RATE // FRAME_RATE]
    # A recorder's opening zeros are no pause, and beside them any hum would swell.
    live = np.abs(frames).reshape(len(frames), 8, -1).max(2).min(1) > 1e-5
    if not live.any():
        return False
    powers = np.square(np.abs(np.fft.rfft(frames[live] * np.hanning(_WINDOW))))
    levels = 10 * np.log10(np.add.reduceat(powers, _BANDS, axis=1)[:, :-1] + 1e-12)
    loud = (levels > np.percentile(levels, 5, axis=0) + _LEAST_SWING_DB).any(1)
    bins = np.arange(powers.shape[1])
    rest = (powers * (bins >= _RUMBLE_BINS) * (np.abs(bins - powers.argmax(1)[:, None]) > _TONE_BINS)).sum(1)
    voiced = np.isfinite(pitch(_flattened(wave, powers.mean(0)), _RATE, _VOICED_BELOW)[1 : len(frames) + 1])[live]
    spoken = loud & voiced & (rest > _LEAST_REST * powers.sum(1))
    return bool(spoken.sum() >= max(_LEAST_VOICED_FRAMES, len(levels) // 100))


def _flattened(wave: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """`wave` without the slope of its mean spectrum. Noise in a narrow band would pass for periodic."""
    smooth = np.convolve(powers, np.ones(_SMOOTHING_BINS), "same")
    gains = np.interp(np.fft.rfftfreq(len(wave)), np.fft.rfftfreq(_WINDOW), (smooth + _DEEPEST * smooth.max()) ** -0.5)
    return np.fft.irfft(np.fft.rfft(wave) * gains, len(wave))
