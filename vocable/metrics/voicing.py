"""Whether a recording can hold speech at all. A model would answer silence or noise as if it were a question."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vocable.audio import Audio
from vocable.metrics.pitch import FRAME_RATE, pitch

_RATE, _WINDOW = 8000, 256
_BANDS = [3, 32, 64, 120]  # edges, in bins of 31 Hz
_FAINTEST = 1e-3
_LEAST_SWING_DB = 8  # in any band. Steady noise stays within 7, and a single clipped word has 10.
_VOICED_BELOW, _LEAST_VOICED_FRAMES = 0.5, 3


def holds_speech(audio: Audio) -> bool:
    """Speech rises and falls in level, and is partly periodic. So is music, and a whisper is not."""
    wave = audio.mono(_RATE).numpy()
    if len(wave) < _WINDOW or np.abs(wave).max() < _FAINTEST:
        return False
    frames = sliding_window_view(wave, _WINDOW)[:: _RATE // FRAME_RATE] * np.hanning(_WINDOW)
    powers = np.add.reduceat(np.square(np.abs(np.fft.rfft(frames))), _BANDS, axis=1)[:, :-1]
    levels = 10 * np.log10(powers + 1e-12)
    loud = (levels > np.percentile(levels, 5, axis=0) + _LEAST_SWING_DB).any(1)
    voiced = np.isfinite(pitch(wave, _RATE, _VOICED_BELOW)[1 : len(levels) + 1])
    return bool((loud & voiced).sum() >= max(_LEAST_VOICED_FRAMES, len(levels) // 100))
