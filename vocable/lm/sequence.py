"""What the model reads and predicts, position by position."""

from collections.abc import Sequence as Many
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import accumulate

import torch
from torch import Tensor

NO_TEXT = -1
MARKER_SLOTS = 32  # more than there are markers, so that a new one leaves saved models' shapes as they are
COUNTS = 32  # how far the ids of a word, or the steps of a stretch of speech, are counted


class Marker(IntEnum):
    """What a position is for. The numbers index a saved embedding: add to them, never renumber."""

    TTS = 0  # each layout opens with its own
    ASR = 1
    SPEECH = 2
    INTERLEAVED = 3
    VOICE = 4  # a step of the voice prompt
    FIRST_WORD = 5  # an id of the word that opens the utterance
    WORD = 6  # an id of any other word to speak
    NEXT = 7  # a glimpse of the word after
    SPEAK = 8  # the cue to speak, and the steps spoken
    LISTEN = 9  # a step to transcribe
    WRITE = 10  # the cue to write, and the ids written


@dataclass
class Sequence:
    """Each position has a marker and a count, and may hold a text id, a speech step or both.

    Counts tell a small model how far into a word it is. Targets are listed by position.
    """

    markers: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # below COUNTS for text, and from there on for speech
    text: list[int] = field(default_factory=list)
    speech_at: list[int] = field(default_factory=list)
    speech: list[Tensor] = field(default_factory=list)
    text_targets: dict[int, int] = field(default_factory=dict)
    stop_targets: dict[int, bool] = field(default_factory=dict)
    speech_targets: dict[int, int] = field(default_factory=dict)  # the target's index among this sequence's steps

    def __len__(self) -> int:
        return len(self.markers)

    def add_text(self, ids: Many[int], marker: Marker, earlier: int = 0) -> None:
        """`earlier` is how many ids of the same stretch came before these."""
        self.markers += [marker] * len(ids)
        self.counts += _count(earlier, len(ids))
        self.text += ids

    def add_speech(self, steps: Tensor, marker: Marker, earlier: int = 0) -> None:
        self.speech_at += range(len(self), len(self) + len(steps))
        self.speech.append(steps)
        self.markers += [marker] * len(steps)
        self.counts += [COUNTS + count for count in _count(earlier, len(steps))]
        self.text += [NO_TEXT] * len(steps)


def _count(first: int, length: int) -> list[int]:
    return [min(count, COUNTS - 1) for count in range(first, first + length)]


def pack(sequences: Many[Sequence]) -> Sequence:
    """The sequences end to end, as one."""
    packed = Sequence()
    for start, sequence in zip(accumulate(map(len, sequences), initial=0), sequences, strict=False):
        steps = len(packed.speech_at)
        packed.markers += sequence.markers
        packed.counts += sequence.counts
        packed.text += sequence.text
        packed.speech += sequence.speech
        packed.speech_at += [start + place for place in sequence.speech_at]
        packed.text_targets |= {start + place: target for place, target in sequence.text_targets.items()}
        packed.stop_targets |= {start + place: target for place, target in sequence.stop_targets.items()}
        packed.speech_targets |= {start + place: steps + target for place, target in sequence.speech_targets.items()}
    return packed


def split_targets(targets: dict[int, int] | dict[int, bool], device: torch.device) -> tuple[Tensor, Tensor]:
    """The positions that have a target, and those targets."""
    places, values = torch.tensor([list(targets), list(targets.values())], dtype=torch.long, device=device)
    return places, values
