"""The scores of a clip that has been through a tokenizer and back, and the reason for each that it lacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from vocable.audio import Audio
from vocable.data.example import Example
from vocable.data.manifest import Utterance
from vocable.metrics.pesq import SAMPLE_RATE, pesq_narrow_raw, pesq_wide
from vocable.metrics.si_snr import si_snr, si_snr_windowed
from vocable.metrics.stoi import stoi
from vocable.pipelines.evaluate import prosody
from vocable.pipelines.evaluate.figures import Scores, noting
from vocable.pipelines.evaluate.folder import Row
from vocable.pipelines.evaluate.judges import Judges
from vocable.unscorable import Failed, Unscorable, check_sound

NO_AUDIO = "A store holds no recordings or phone times. Give its manifest."
NO_TEXT = "The row has no 'text'."

# Each with the score of a silent resynthesis. All are at PESQ's rate, so that any tokenizer is judged on the same band.
_WAVE_METRICS: dict[str, tuple[Callable[[np.ndarray, np.ndarray], float], float]] = {
    "si_snr": (si_snr, -100),
    "si_snr_windowed": (partial(si_snr_windowed, sample_rate=SAMPLE_RATE), -100),
    "pesq_wide": (pesq_wide, 1),
    "pesq_narrow_raw": (pesq_narrow_raw, -0.5),
    "stoi": (partial(stoi, sample_rate=SAMPLE_RATE), 0),
}
_WORST_VISQOL = 1


@dataclass(frozen=True)
class Clip:
    source: Utterance | Example
    original: Audio | None
    resynthesis: Audio
    in_step: bool  # whether the two share their timing

    @property
    def recording(self) -> Audio:
        if self.original is None:
            raise Unscorable(NO_AUDIO)
        return self.original

    @property
    def text(self) -> str:
        if not self.source.text:
            raise Unscorable(NO_TEXT)
        return self.source.text


def score_clips(clips: Sequence[Clip], judges: Judges) -> list[Row]:
    rows = [_sound(clip, judges) for clip in clips]
    _add_words(clips, rows, judges, "", lambda clip: clip.resynthesis)
    _add_words(clips, rows, judges, "_original", lambda clip: clip.recording)
    return rows


def _sound(clip: Clip, judges: Judges) -> Row:
    scores: Scores = {}
    reasons: dict[str, str] = {}

    def visqol(reference: np.ndarray, estimate: np.ndarray) -> float:
        judge = judges["visqol"]
        check_sound(reference, estimate)
        return float(judge(Audio(reference, SAMPLE_RATE), Audio(estimate, SAMPLE_RATE)))

    with noting(reasons, *_WAVE_METRICS, "visqol"):
        waves = _waves(clip)
        for name, (metric, worst) in (_WAVE_METRICS | {"visqol": (visqol, _WORST_VISQOL)}).items():
            with noting(reasons, name):
                try:
                    scores[name] = metric(*waves), 1
                except Failed:
                    scores[name] = worst, 1
    for role in ("speaker", "emotion"):
        with noting(reasons, f"{role}_similarity"):
            scores[f"{role}_similarity"] = judges.similarity(role, clip.recording, clip.resynthesis), 1
    with noting(reasons, "mos"):
        scores["mos"] = judges.mos(clip.resynthesis), 1
    with noting(reasons, *prosody.NAMES):
        scores |= prosody.prosody(judges, clip.text, clip.source.language, (clip.recording, clip.resynthesis), reasons)
    seconds = (clip.original or clip.resynthesis).seconds
    return {"id": clip.source.id, "text": clip.source.text, "seconds": seconds, "scores": scores, "left_out": reasons}


def _waves(clip: Clip) -> tuple[np.ndarray, np.ndarray]:
    reference, estimate = (audio.mono(SAMPLE_RATE).numpy() for audio in (clip.recording, clip.resynthesis))
    if not clip.in_step:
        raise Unscorable("The decoder keeps its own time, so samples cannot be compared.")
    # The round trip through another rate can change the length.
    return reference, np.pad(estimate[: len(reference)], (0, max(0, len(reference) - len(estimate))))


def _add_words(
    clips: Sequence[Clip], rows: Sequence[Row], judges: Judges, ending: str, sound_of: Callable[[Clip], Audio]
) -> None:
    trials = []
    for clip, row in zip(clips, rows, strict=True):
        with noting(row["left_out"], f"wer{ending}"):
            trials.append((clip.text, clip.source.language, sound_of(clip), row, judges["words"]))
    if trials:
        from vocable.metrics.error_rate import count_errors  # It needs transformers, which is slow to import.

        texts, languages, sounds, own, _ = zip(*trials, strict=True)
        for text, language, row, heard in zip(texts, languages, own, judges.heard(sounds, languages), strict=True):
            row[f"heard{ending}"] = heard
            row["scores"] |= {
                name + ending: pair for name, pair in count_errors(text, heard, language).scores().items()
            }
