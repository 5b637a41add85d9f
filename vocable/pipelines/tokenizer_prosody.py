"""Whether a resynthesis keeps a recording's timing and pitch. Both are aligned to the text by the same aligner."""

from collections import Counter
from functools import cache

import numpy as np
import torch

from vocable.audio import Audio
from vocable.errors import VocableError
from vocable.metrics.pitch import pitch, pitch_correlation
from vocable.metrics.unscorable import Unscorable
from vocable.pretrained.aligner import load_aligner
from vocable.text import split_words

_SAMPLE_RATE = 16000
_TOLERANCE_SECONDS = 0.025


class Prosody:
    def __init__(self, device: torch.device) -> None:
        self._aligners = cache(lambda language: load_aligner(language, None, device))
        self._sums: Counter[str] = Counter()

    def align(self, text: str, language: str, sounds: tuple[Audio, Audio]) -> tuple[np.ndarray, np.ndarray]:
        if not (words := split_words(text, language)):
            raise Unscorable("The row's 'text' has no words.")
        try:
            first, second = (np.array(self._aligners(language).align(sound, words)) for sound in sounds)
        except VocableError as error:
            raise Unscorable("The text cannot be aligned with the recording or with its resynthesis.") from error
        return first, second

    def add_durations(self, times: tuple[np.ndarray, np.ndarray]) -> float:
        errors = np.abs(np.diff(times[0]) - np.diff(times[1]))
        self._sums.update({"words": len(errors), "error": errors.sum(), "near": (errors < _TOLERANCE_SECONDS).sum()})
        return float(errors.mean())

    def add_pitch(self, sounds: tuple[Audio, Audio], times: tuple[np.ndarray, np.ndarray]) -> float:
        first, second = (pitch(sound.mono(_SAMPLE_RATE).numpy(), _SAMPLE_RATE) for sound in sounds)
        self._sums.update({"pitch": (correlation := pitch_correlation((first, second), times)), "clips": 1})
        return correlation

    def result(self) -> dict[str, float]:
        means = {"duration_error": ("error", "words"), "duration_consistency": ("near", "words")}
        means["pitch_correlation"] = "pitch", "clips"
        sums = self._sums
        return {name: float(sums[total] / sums[count]) for name, (total, count) in means.items() if sums[count]}
