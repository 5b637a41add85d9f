"""A CTC head on the positions that listen, trained and decoded jointly with the text head (Watanabe et al., 2017).

A small model learns from little data to hear in order with it, and a transcript can neither skip nor loop.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from vocable.lm.sequence import Transcript
from vocable.settings import bounded

_BLANK = 0  # A corpus's vocabulary ends a text with this id, so no transcript holds it.
_OUTPUTS_PER_SECOND = 36  # Fast speech has 20 letters, and a doubled one needs a blank between.


@dataclass
class CtcConfig:
    weight: float = bounded(0.0, 0)
    share: float = bounded(0.6, 0, 1)


class CtcHead(nn.Module):
    def __init__(self, width: int, ids: int, step_rate: float) -> None:
        super().__init__()
        self.ids, self.outputs = ids, math.ceil(_OUTPUTS_PER_SECOND / step_rate)
        self.logits = nn.Linear(width, self.outputs * ids)

    def forward(self, hidden: Tensor) -> Tensor:
        """[n, width] to log-probabilities [n * outputs, ids]."""
        return self.logits(hidden).float().view(len(hidden) * self.outputs, self.ids).log_softmax(1)

    def loss(self, hidden: Tensor, transcripts: Sequence[Transcript]) -> Tensor:
        """One value for each transcript, which is 0 if it cannot fit."""
        places = [place for each in transcripts for place in range(each.start, each.start + each.positions)]
        found = self(hidden.index_select(0, torch.tensor(places, dtype=torch.long, device=hidden.device)))
        if not transcripts:
            return found.sum(1)
        lengths = tuple(each.positions * self.outputs for each in transcripts)
        ids = torch.tensor([index for each in transcripts for index in each.ids], device=hidden.device).long()
        sizes = tuple(len(each.ids) for each in transcripts)
        padded = pad_sequence(list(found.split(lengths)))
        return F.ctc_loss(padded, ids, lengths, sizes, _BLANK, "none", zero_infinity=True)  # type: ignore[arg-type]


class Prefix:
    """A transcript as it is written, and how likely CTC finds each way to go on."""

    def __init__(self, found: Tensor) -> None:
        """`found` are a recording's log-probabilities, [outputs, ids]."""
        self._found, self._last = found.cpu().double().numpy(), _BLANK
        # After each number of outputs from 0 on: that they spell the transcript and end in a blank, or in its last id.
        self._blank = _running(self._found[:, _BLANK])
        self._spelt = np.full_like(self._blank, -np.inf)

    def scores(self) -> Tensor:
        """[ids]: the log-probability of all transcripts that go on with each id, and at the end id of this alone."""
        either = np.logaddexp(self._blank, self._spelt)
        starts = either[:-1, None] + self._found
        starts[:, self._last] = self._blank[:-1] + self._found[:, self._last]
        scores = torch.from_numpy(starts).logsumexp(0)
        scores[_BLANK] = either[-1]
        return scores.float()

    def add(self, index: int) -> None:
        before = self._blank if index == self._last else np.logaddexp(self._blank, self._spelt)
        self._spelt = _staying(before, self._found[:, index])
        self._blank, self._last = _staying(self._spelt, self._found[:, _BLANK]), index


def _running(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], values.cumsum()])


def _staying(entering: np.ndarray, stay: np.ndarray) -> np.ndarray:
    """x[t + 1] = (x[t] + entering[t]) * stay[t] from x[0] = 0, all in logarithms."""
    total = _running(stay)
    return np.concatenate([[-np.inf], total[1:] + np.logaddexp.accumulate((entering - total)[:-1])])
