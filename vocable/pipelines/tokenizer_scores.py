"""A tokenizer's running scores, and why any clip or metric has none. What they hold does not grow with the data."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from vocable.audio import Audio
from vocable.data.manifest import Timed, Utterance
from vocable.data.store import Example
from vocable.metrics.abx import abx
from vocable.metrics.codebooks import bit_rate, codebook_use, count_codes
from vocable.metrics.pesq import SAMPLE_RATE, pesq_narrow_raw, pesq_wide
from vocable.metrics.pnmi import frame_phones, pnmi, shuffle_labels
from vocable.metrics.si_snr import si_snr, si_snr_windowed
from vocable.metrics.stoi import stoi
from vocable.metrics.triphones import TriphoneSample, cut_triphones
from vocable.metrics.unscorable import Unscorable
from vocable.noise import keyed
from vocable.tokenizers import Tokenizer
from vocable.tokens import Tokens

NO_JUDGE = "none"
NO_AUDIO = "A store holds no recordings or phone times. Give its manifest."

_NO_CODES = "The tokenizer has no codes."
_PROSODY = ("duration_error", "pitch_correlation")
_OVERRUN_SECONDS = 0.1  # Aligners round their last time up.

# All are measured at PESQ's rate, so that tokenizers of any rate are judged on the same band.
_WAVE_METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "si_snr": si_snr,
    "si_snr_windowed": partial(si_snr_windowed, sample_rate=SAMPLE_RATE),
    "pesq_wide": pesq_wide,
    "pesq_narrow_raw": pesq_narrow_raw,
    "stoi": partial(stoi, sample_rate=SAMPLE_RATE),
}


@dataclass(frozen=True)
class Clip:
    source: Utterance | Example
    original: Audio | None
    tokens: Tokens
    resynthesis: Audio

    @property
    def seconds(self) -> float:
        return (self.original or self.resynthesis).seconds


class Scores:
    def __init__(self, tokenizer: Tokenizer, levels: int, judge: str | None, languages: set[str], seed: int) -> None:
        """`languages` are those of the rows that have text."""
        self._tokenizer, self._spec, self._levels, self._seed = tokenizer, tokenizer.spec, levels, seed
        self._judging, self._judge, self._prosody = judge != NO_JUDGE, None, None
        if self._judging and languages:
            from vocable.pipelines.tokenizer_judge import Judge  # It needs transformers, which is slow to import.
            from vocable.pipelines.tokenizer_prosody import Prosody

            self._judge, self._prosody = Judge(judge, languages, tokenizer.device), Prosody(tokenizer.device)
        self._seconds, self._steps = 0.0, 0
        self._sums: dict[str, float] = defaultdict(float)
        self._codes = np.zeros((levels, self._spec.codebook_size), np.int64)
        self._codes_by_phone: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(self._spec.codebook_size, np.int64))
        self._triphones = TriphoneSample(seed)
        self._scored: Counter[str] = Counter()  # clips, for each metric
        self._declined: dict[str, Counter[str]] = defaultdict(Counter)  # clips, for each metric and reason

    def add(self, clips: list[Clip]) -> list[dict[str, Any]]:
        """Take in some clips, and give the row of each."""
        rows = [self._add(clip) for clip in clips]
        if self._judge:
            trials = [(clip.source, clip.resynthesis, clip.original) for clip in clips]
            rows = [row | heard for row, heard in zip(rows, self._judge.add(trials), strict=True)]
        return rows

    def result(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The scores of all the clips, and the reason for each metric that is left out."""
        result: dict[str, Any] = {"seconds": self._seconds}
        left_out = {name: " ".join(reasons) for name, reasons in self._declined.items() if not self._scored[name]}
        result |= {name: self._sums[name] / self._scored[name] for name in _WAVE_METRICS if self._scored[name]}
        if self._judge and self._prosody:
            result |= self._judge.result() | self._prosody.result()
        if self._scored["pnmi"]:
            with _noting(left_out, "pnmi"):
                table = np.stack([self._codes_by_phone[phone] for phone in sorted(self._codes_by_phone)])
                result["pnmi"] = pnmi(table)
                result["pnmi_shuffled"] = pnmi(shuffle_labels(table, keyed(self._seed, "pnmi")))
        if self._scored["abx"]:
            items = self._triphones.items()
            for name, across in (("abx_within", False), ("abx_across", True)):
                with _noting(left_out, name):
                    result[name], result[f"{name}_trials"] = abx(items, across, self._seed)
        if self._levels:
            pace = self._spec.frame_rate or self._steps / self._seconds
            result["levels"], result["codebook_use"] = self._levels, codebook_use(self._codes)
            result["bit_rate"] = bit_rate(pace, self._levels, self._spec.codebook_size)
        else:
            left_out |= dict.fromkeys(("codebook_use", "bit_rate"), _NO_CODES)
        return result, left_out

    def skipped(self) -> dict[str, dict[str, int]]:
        """For each metric that covers only some of the clips, how many it does not, by reason."""
        return {name: dict(reasons) for name, reasons in self._declined.items() if self._scored[name]}

    def _add(self, clip: Clip) -> dict[str, Any]:
        row: dict[str, Any] = {"id": clip.source.id, "text": clip.source.text, "seconds": clip.seconds}
        reasons: dict[str, str] = {}
        self._seconds += clip.seconds
        self._steps += clip.tokens.steps
        if clip.tokens.codes is not None:
            self._codes += count_codes(clip.tokens.codes.numpy(), self._spec.codebook_size)

        if clip.original is None:
            reasons |= dict.fromkeys((*_WAVE_METRICS, "wer_original"), NO_AUDIO)
        elif self._spec.frame_rate is None:
            reasons |= dict.fromkeys(_WAVE_METRICS, "The decoder keeps its own time, so samples cannot be compared.")
        else:
            reference, estimate = (audio.mono(SAMPLE_RATE).numpy() for audio in (clip.original, clip.resynthesis))
            # The round trip through another rate can change the length.
            estimate = np.pad(estimate[: len(reference)], (0, max(0, len(reference) - len(estimate))))
            for name, metric in _WAVE_METRICS.items():
                with _noting(reasons, name):
                    row[name] = metric(reference, estimate)
                    self._sums[name] += row[name]
        if not self._judging:
            reasons["wer"] = "The judge is turned off."
        elif not clip.source.text:
            reasons["wer"] = "The row has no 'text'."
        self._compare_prosody(clip, row, reasons)
        with _noting(reasons, "pnmi"):
            self._count_phones(clip)
        with _noting(reasons, "abx"):
            self._cut_triphones(clip)

        self._scored.update({*_WAVE_METRICS, "wer", *_PROSODY, "pnmi", "abx"} - reasons.keys())
        for name, reason in reasons.items():
            self._declined[name][reason] += 1
        return row | {"left_out": reasons}

    def _compare_prosody(self, clip: Clip, row: dict[str, Any], reasons: dict[str, str]) -> None:
        try:
            if not (self._prosody and clip.source.text and clip.original):
                raise Unscorable(reasons.get("wer", NO_AUDIO))
            sounds = clip.original, clip.resynthesis
            times = self._prosody.align(clip.source.text, clip.source.language, sounds)
        except Unscorable as reason:
            reasons |= dict.fromkeys(_PROSODY, str(reason))
            return
        row["duration_error"] = self._prosody.add_durations(times)
        with _noting(reasons, "pitch_correlation"):
            row["pitch_correlation"] = self._prosody.add_pitch(sounds, times)

    def _count_phones(self, clip: Clip) -> None:
        if clip.tokens.codes is None:
            raise Unscorable(_NO_CODES)
        phones, frame_rate = self._phones(clip)
        codes = clip.tokens.codes[:, 0].numpy()
        chosen = frame_phones(np.array([phone[:2] for phone in phones]), len(codes), frame_rate)
        for number, (_, _, label) in enumerate(phones):
            np.add.at(self._codes_by_phone[label], codes[chosen == number], 1)

    @torch.no_grad()
    def _cut_triphones(self, clip: Clip) -> None:
        phones, frame_rate = self._phones(clip)
        if not clip.source.speaker:
            raise Unscorable("The row has no 'speaker'.")
        latents = self._tokenizer.latents_of(clip.tokens).float().cpu().numpy()
        self._triphones.add(cut_triphones(clip.source.id, clip.source.speaker, phones, latents, frame_rate))

    def _phones(self, clip: Clip) -> tuple[tuple[Timed, ...], float]:
        """The phones, and the frame rate that places them."""
        if self._spec.frame_rate is None:
            raise Unscorable("The tokenizer's steps are words, not frames.")
        if isinstance(clip.source, Example):
            raise Unscorable(NO_AUDIO)
        if not clip.source.phones:
            raise Unscorable("The row has no 'phones'.")
        if max(end for _, end, _ in clip.source.phones) > clip.seconds + _OVERRUN_SECONDS:
            raise Unscorable("The 'phones' run past the end of the recording. Give their times in seconds.")
        return clip.source.phones, self._spec.frame_rate


@contextmanager
def _noting(reasons: dict[str, str], metric: str) -> Iterator[None]:
    """Keep the reason if the block finds that `metric` is not defined."""
    try:
        yield
    except Unscorable as reason:
        reasons[metric] = str(reason)
