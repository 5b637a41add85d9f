"""What both speech decoders read and learn from, and the interface that they share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

_USUAL_SECONDS = 0.3  # of a word
_SHORTEST, _LONGEST = 0.02, 3.0  # of a word, and the latter of a pause


def with_pauses(times: Tensor, seconds: float) -> Tensor:
    """Word times [words, 2] in a clip of `seconds`, with the pause after each as a third column."""
    following = F.pad(times[1:, 0], (0, 1), value=seconds)
    return torch.cat([times, (following - times[:, 1]).clamp(min=0)[:, None]], 1)


def timing_features(times: Tensor) -> Tensor:
    """[..., 3] to a duration and a pause [..., 2], on scales where errors sound about alike."""
    durations, pauses = (times[..., 1] - times[..., 0]).clamp(_SHORTEST, _LONGEST), times[..., 2].clamp(max=_LONGEST)
    return torch.stack([(durations / _USUAL_SECONDS).log(), (4 * pauses).log1p()], -1)


def timing_seconds(features: Tensor) -> Tensor:
    """The inverse of `timing_features`: durations and pauses [..., 2]."""
    durations, pauses = _USUAL_SECONDS * features[..., 0].exp(), features[..., 1].expm1() / 4
    return torch.stack([durations.clamp(_SHORTEST, _LONGEST), pauses.clamp(0, _LONGEST)], -1)


@dataclass(frozen=True)
class Script:
    """Padded texts. A pause stands before and after every word, so slot 2w + 1 is word w, and even slots are pauses."""

    ids: Tensor  # [batch, length]
    slots: Tensor  # [batch, length]
    lengths: Tensor  # [batch]
    words: Tensor  # [batch]

    @classmethod
    def of(cls, texts: Sequence[list[list[int]]], pause: int) -> "Script":
        """From the ids of each word of each text. `pause` is one past the vocabulary's ids."""
        parts = [[[pause], *(part for word in words for part in (word, [pause]))] for words in texts]
        ids = [torch.tensor([each for part in text for each in part]) for text in parts]
        slots = [torch.repeat_interleave(torch.tensor([len(part) for part in text])) for text in parts]
        lengths, words = (torch.tensor([len(row) for row in rows]) for rows in (ids, texts))
        return cls(pad_sequence(ids, True), pad_sequence(slots, True), lengths, words)

    def without_pauses(self) -> "Script":
        kept = self.slots % 2 == 1
        lengths = kept.sum(1)
        ids, slots = (pad_sequence(list(each[kept].split(lengths.tolist())), True) for each in (self.ids, self.slots))
        return Script(ids, slots, lengths, self.words)

    def spread(self, vectors: Tensor) -> Tensor:
        """Word vectors [batch, words, width] on each id of their word and on the pause after it."""
        return F.pad(vectors, (0, 0, 1, 0)).take_along_dim((self.slots[:, :, None] + 1) // 2, 1)


@dataclass(frozen=True)
class Speech:
    """The recordings that a script's rows are taught by."""

    units: Tensor  # the vocoder's codes [batch, steps, levels], or its latents [batch, steps, width]
    steps: Tensor  # [batch]
    times: Tensor  # [batch, words, 3]


class Spoken(NamedTuple):
    units: Tensor  # [steps, levels or width]
    times: Tensor | None  # [words, 2], if the decoder knows them


class SpeechDecoder(nn.Module, ABC):
    """`vectors` [batch, words, width] say how each word is spoken, and are zero where that is withheld.

    `speakers` is [batch, speaker width].
    """

    reads_codes: bool  # or else latents

    @abstractmethod
    def losses(self, script: Script, vectors: Tensor, speakers: Tensor, speech: Speech) -> dict[str, Tensor]:
        """Sums: "timing" over words, and the others over steps."""

    @abstractmethod
    def speak(self, script: Script, vectors: Tensor, speakers: Tensor, seed: int) -> list[Spoken]: ...
