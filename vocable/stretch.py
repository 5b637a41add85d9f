"""Speech at another speed, whole or as it is made."""

import numpy as np

_PIECE_SECONDS = 0.03  # two periods of a deep voice


class Stretcher:
    """Mono sound `factor` times as long at the same pitch, by overlapping pieces that continue each other (WSOLA).

    The result does not depend on how the sound is cut into pushes.
    """

    def __init__(self, sample_rate: int, factor: float) -> None:
        self._hop = hop = round(_PIECE_SECONDS * sample_rate / 2)
        self._factor, self._reach, self._window = factor, hop // 2, np.hanning(2 * hop + 1)[:-1]
        self._wave, self._tail = np.zeros(hop + self._reach, np.float32), np.zeros(hop, np.float32)
        # The next piece goes from `_start` in the input to `_place` in the output. `_wave` begins at `_dropped`.
        self._start, self._place, self._dropped, self._taken = self._reach, 0, 0, 0

    def push(self, wave: np.ndarray, last: bool = False) -> np.ndarray:
        """Take samples [time], and give those that they complete, or with `last` all that are left."""
        hop, span = self._hop, 2 * (self._hop + self._reach)
        self._taken += len(wave)
        silence = np.zeros(last * (4 * hop + round(2 * hop / self._factor)), np.float32)
        self._wave = np.concatenate([self._wave, wave, silence])
        length, given = max(1, round(self._taken * self._factor)), max(0, self._place - hop)
        done = [np.zeros(0, np.float32)]
        while self._place < length + hop:
            start, first = self._start - self._dropped, round((self._place + hop) / self._factor) - self._dropped
            if not last and max(start + 3 * hop, first + span) > len(self._wave):
                break
            piece = self._wave[start : start + 2 * hop] * self._window
            if self._place:  # The first half piece only fades in.
                done.append((self._tail + piece[:hop]).astype(np.float32))
            natural = self._wave[start + hop : start + 3 * hop]
            shift = int(np.correlate(self._wave[first : first + span], natural).argmax())
            self._wave, self._dropped = self._wave[first:], self._dropped + first
            self._start, self._place = self._dropped + shift, self._place + hop
            self._tail = piece[hop:].astype(np.float32)
        return np.concatenate(done)[: length - given]
