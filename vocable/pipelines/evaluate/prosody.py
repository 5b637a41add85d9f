"""Whether a resynthesis keeps a recording's timing and pitch. Both are aligned to the text by the same aligner."""

import numpy as np

from vocable.audio import Audio
from vocable.errors import VocableError
from vocable.metrics.pitch import pitch, pitch_correlation
from vocable.pipelines.evaluate.figures import Scores, noting
from vocable.pipelines.evaluate.judges import Judges
from vocable.text import split_words
from vocable.unscorable import Unscorable

NAMES = ("duration_error", "duration_consistency", "pitch_correlation")

_SAMPLE_RATE = 16000
_TOLERANCE_SECONDS = 0.025


def prosody(judges: Judges, text: str, language: str, sounds: tuple[Audio, Audio], reasons: dict[str, str]) -> Scores:
    aligner = judges["aligner"](language)
    if not (words := split_words(text, language)):
        raise Unscorable("The row's 'text' has no words.")
    try:
        before = np.array(aligner.align(sounds[0], words))
    except VocableError as error:
        raise Unscorable("The text cannot be aligned with the recording.") from error
    try:
        after = None if sounds[1].silent else np.array(aligner.align(sounds[1], words))
    except VocableError:
        after = None
    if after is None:  # Its words have no length and no pitch.
        return dict(zip(NAMES, [(float(np.diff(before).sum()), len(words)), (0, len(words)), (0, 1)], strict=True))
    errors = np.abs(np.diff(before) - np.diff(after))
    scores: Scores = {"duration_error": (float(errors.sum()), len(words))}
    scores["duration_consistency"] = int((errors < _TOLERANCE_SECONDS).sum()), len(words)
    with noting(reasons, "pitch_correlation"):
        first, second = (pitch(sound.mono(_SAMPLE_RATE).numpy(), _SAMPLE_RATE) for sound in sounds)
        scores["pitch_correlation"] = pitch_correlation((first, second), (before, after)), 1
    return scores
