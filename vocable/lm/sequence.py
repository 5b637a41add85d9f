"""What the model reads and predicts, position by position."""

from collections.abc import Mapping
from collections.abc import Sequence as Many
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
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
    QA = 11
    ANSWER = 12  # the cue to answer
    PLAIN = 13  # in `aligned`, text that nobody speaks
    UNHEARD = 14  # an id of the first word, before which no step was heard
    ALIGNED = 15  # an id beside the step of the word before
    STYLE = 16  # an id of the description of how to speak


class Transcript(NamedTuple):
    """The ids that are to be heard at some positions in a row."""

    start: int
    positions: int
    ids: list[int]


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
    text_targets: dict[int, int] = field(default_factory=dict)  # NO_TEXT where only a teacher gives the target
    stop_targets: dict[int, bool] = field(default_factory=dict)
    speech_targets: dict[int, int] = field(default_factory=dict)  # the target's index among this sequence's steps
    transcripts: list[Transcript] = field(default_factory=list)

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

    def add_aligned(self, ids: Many[int], step: Tensor | None, letters: int = 0) -> None:
        """The count is that of the `letters` in the word that these ids end."""
        if step is not None:
            self.speech_at += range(len(self), len(self) + len(ids))
            self.speech.append(step.expand(len(ids), -1))
        self.markers += [Marker.UNHEARD if step is None else Marker.ALIGNED] * len(ids)
        self.counts += [letters] * len(ids)
        self.text += ids


def _count(first: int, length: int) -> list[int]:
    return [min(count, COUNTS - 1) for count in range(first, first + length)]


@dataclass(frozen=True)
class Packed:
    """Sequences end to end, as tensors. Targets are [2, n]: their positions, and the targets."""

    lengths: list[int]
    steps_heard: list[int]  # how many speech steps each sequence holds
    steps_predicted: list[int]  # and how many are its targets
    inputs: Tensor  # [3, positions]: markers, counts and text
    speech_at: Tensor
    speech: Tensor | None  # [steps, ...]
    text_targets: Tensor
    stop_targets: Tensor
    speech_targets: Tensor  # whose targets index `speech`
    transcripts: list[Transcript]


def pack(sequences: Many[Sequence]) -> Packed:
    whole = Sequence()
    for sequence in sequences:
        start, steps = len(whole), len(whole.speech_at)
        whole.markers += sequence.markers
        whole.counts += sequence.counts
        whole.text += sequence.text
        whole.speech += sequence.speech
        whole.speech_at += [start + place for place in sequence.speech_at]
        whole.text_targets |= {start + place: target for place, target in sequence.text_targets.items()}
        whole.stop_targets |= {start + place: target for place, target in sequence.stop_targets.items()}
        whole.speech_targets |= {start + place: steps + target for place, target in sequence.speech_targets.items()}
        whole.transcripts += [each._replace(start=start + each.start) for each in sequence.transcripts]
    return Packed(
        [len(sequence) for sequence in sequences],
        [len(sequence.speech_at) for sequence in sequences],
        [len(sequence.speech_targets) for sequence in sequences],
        _integers([whole.markers, whole.counts, whole.text]),
        _integers(whole.speech_at),
        torch.cat(whole.speech) if whole.speech else None,
        _pairs(whole.text_targets),
        _pairs(whole.stop_targets),
        _pairs(whole.speech_targets),
        whole.transcripts,
    )


def _pairs(targets: Mapping[int, int]) -> Tensor:
    return _integers([list(targets), list(targets.values())])


def _integers(values: list[Any]) -> Tensor:
    return torch.from_numpy(np.array(values, np.int64))  # NumPy reads a list several times as fast as torch does.
