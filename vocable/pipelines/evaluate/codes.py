"""The figures of a tokenizer that only a whole corpus has: its phonetic content, and the use of its codebooks."""

from collections import Counter, defaultdict
from statistics import fmean
from typing import Any

import numpy as np
import torch

from vocable.data.example import Example
from vocable.data.manifest import Timed, Utterance
from vocable.metrics.abx import abx
from vocable.metrics.bootstrap import interval, ratio_interval, resamples
from vocable.metrics.codebooks import bit_rate, codebook_use, count_codes
from vocable.metrics.pnmi import frame_phones, pnmi, shuffle_labels
from vocable.metrics.triphones import TriphoneSample, cut_triphones
from vocable.noise import keyed
from vocable.pipelines.evaluate.figures import figure, noting
from vocable.pipelines.evaluate.resynthesis import NO_AUDIO
from vocable.tokenizers import Tokenizer
from vocable.tokens import Tokens
from vocable.unscorable import Unscorable

_NO_CODES = "The tokenizer has no codes."
_OVERRUN_SECONDS = 0.1  # Aligners round their last time up.
_PNMI_DRAWS = 200


class CodeStatistics:
    def __init__(self, tokenizer: Tokenizer, levels: int, seed: int) -> None:
        self._tokenizer, self._spec, self._levels, self._seed = tokenizer, tokenizer.spec, levels, seed
        self._totals: Counter[str] = Counter()
        self._codes = np.zeros((levels, self._spec.codebook_size), np.int64)
        self._phones: dict[str, int] = defaultdict(lambda: len(self._phones))
        self._cells: list[np.ndarray] = []  # for each clip, its frames' places in a table [phones, codes]
        self._triphones = TriphoneSample(seed)

    def add(self, source: Utterance | Example, tokens: Tokens, seconds: float) -> dict[str, str]:
        """Take in a clip, and give the reason for each figure to which it adds nothing."""
        reasons: dict[str, str] = {}
        self._totals.update({"steps": tokens.steps, "seconds": seconds})
        if tokens.codes is not None:
            self._codes += count_codes(tokens.codes.numpy(), self._spec.codebook_size)
        with noting(reasons, "pnmi"):
            self._count_phones(source, tokens, seconds)
        with noting(reasons, "abx"):
            self._cut_triphones(source, tokens, seconds)
        return reasons

    def figures(self, left_out: dict[str, str]) -> dict[str, Any]:
        """`left_out` has the figures to which no clip added, and gets those that the corpus is too small for."""
        result: dict[str, Any] = {}
        if "pnmi" not in left_out:
            with noting(left_out, "pnmi"):
                result |= self._pnmi()
        for name, across in () if "abx" in left_out else (("abx_within", False), ("abx_across", True)):
            with noting(left_out, name):
                errors, trials = abx(self._triphones.items(), across, self._seed)
                result |= figure(name, fmean(errors), ratio_interval(errors, [1] * len(errors)), len(errors))
                result[f"{name}_trials"] = trials
        pace = self._spec.frame_rate or self._totals["steps"] / (self._totals["seconds"] or 1)
        if not self._levels:
            left_out |= dict.fromkeys(("codebook_use", "bit_rate"), _NO_CODES)
            return result | {"latent_rate": pace * self._spec.width}
        result |= {"levels": self._levels, "codebook_use": codebook_use(self._codes)}
        return result | {"bit_rate": bit_rate(pace, self._levels, self._spec.codebook_size)}

    def _pnmi(self) -> dict[str, Any]:
        cells, sizes, size = np.concatenate(self._cells), [*map(len, self._cells)], self._spec.codebook_size

        def table(weights: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(cells, weights, len(self._phones) * size).reshape(-1, size)

        value, bounds = pnmi(table()), None
        with noting({}):
            draws = np.array(
                [pnmi(table(each.repeat(sizes))) for block in resamples(len(sizes), _PNMI_DRAWS) for each in block]
            )
            # Repeated clips raise every draw, so only their spread is taken.
            bounds = interval((draws - draws.mean() + value).clip(0, 1)) if len(sizes) > 1 else None
        by_name = table()[[self._phones[phone] for phone in sorted(self._phones)]]
        shuffled = pnmi(shuffle_labels(by_name, keyed(self._seed, "pnmi")))
        return figure("pnmi", value, bounds, len(sizes)) | {"pnmi_shuffled": shuffled}

    def _count_phones(self, source: Utterance | Example, tokens: Tokens, seconds: float) -> None:
        if tokens.codes is None:
            raise Unscorable(_NO_CODES)
        phones, frame_rate = self._timed_phones(source, seconds)
        chosen = frame_phones(np.array([phone[:2] for phone in phones]), tokens.steps, frame_rate)
        rows = np.array([self._phones[label] for _, _, label in phones])[chosen]
        self._cells.append((rows * self._spec.codebook_size + tokens.codes[:, 0].numpy())[chosen >= 0].astype(np.int32))

    @torch.no_grad()
    def _cut_triphones(self, source: Utterance | Example, tokens: Tokens, seconds: float) -> None:
        phones, frame_rate = self._timed_phones(source, seconds)
        if not source.speaker:
            raise Unscorable("The row has no 'speaker'.")
        latents = self._tokenizer.latents_of(tokens).float().cpu().numpy()
        self._triphones.add(cut_triphones(source.id, source.speaker, phones, latents, frame_rate))

    def _timed_phones(self, source: Utterance | Example, seconds: float) -> tuple[tuple[Timed, ...], float]:
        """The phones, and the frame rate that places them."""
        if self._spec.frame_rate is None:
            raise Unscorable("The tokenizer's steps are words, not frames.")
        if isinstance(source, Example):
            raise Unscorable(NO_AUDIO)
        if not source.phones:
            raise Unscorable("The row has no 'phones'.")
        if max(end for _, end, _ in source.phones) > seconds + _OVERRUN_SECONDS:
            raise Unscorable("The 'phones' run past the end of the recording. Give their times in seconds.")
        return source.phones, self._spec.frame_rate
