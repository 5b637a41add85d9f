"""The parts that layouts are made of. What is known of one is added to a sequence, and generation supplies the rest."""

from collections.abc import Sequence as Many
from dataclasses import dataclass

from torch import Tensor

from vocable.lm.sequence import NO_TEXT, Marker, Sequence, Transcript
from vocable.text.bridge import Bridge


@dataclass(frozen=True)
class Given:
    """Text ids or speech steps that the model is handed."""

    content: list[int] | Tensor
    marker: Marker

    def add_to(self, sequence: Sequence) -> None:
        if isinstance(self.content, Tensor):
            sequence.add_speech(self.content, self.marker)
        else:
            sequence.add_text(self.content, self.marker)


@dataclass(frozen=True)
class Speak:
    """At least one speech step, until the stop head fires on the last. In generation, `steps` are how it begins."""

    steps: Tensor | None
    ids: int | None  # how many text ids are being spoken, which bounds the length
    wanted: int | None = None  # or else how many steps are asked for
    whole: bool = False  # whether generation has nothing to add to `steps`

    def add_to(self, sequence: Sequence) -> None:
        assert self.steps is not None
        cue, first, count = len(sequence) - 1, len(sequence.speech_at), len(self.steps)
        sequence.add_speech(self.steps, Marker.SPEAK)
        sequence.speech_targets |= {cue + i: first + i for i in range(count)}
        sequence.stop_targets |= {cue + i: i == count for i in range(1, count + 1)}


@dataclass(frozen=True)
class Write:
    """Text ids, until the end id."""

    ids: list[int] | None
    end_id: int
    steps: int  # how many speech steps are being transcribed, which bounds the length
    limit: int | None = None  # or else the most ids

    def add_to(self, sequence: Sequence) -> None:
        assert self.ids is not None
        if self.steps:  # They and the cue are the last positions so far.
            sequence.transcripts.append(Transcript(len(sequence) - self.steps - 1, self.steps + 1, self.ids))
        sequence.text_targets |= dict(enumerate([*self.ids, self.end_id], len(sequence) - 1))
        sequence.add_text(self.ids, Marker.WRITE)


@dataclass(frozen=True)
class Say:
    """Known words with a step each. A step is predicted at its word's last id, and enters with all of the next word.

    The `closing` id takes the last step in. Generation samples the steps that are None.
    """

    words: list[list[int]]
    letters: list[int]
    steps: Tensor | Many[Tensor | None]
    closing: int | None
    labelled: bool = True  # If not, the words are no model of what to say, and only distillation sees them.
    ends: bool = False  # whether the closing id is a label too. An utterance on its own is no whole text.

    def add_to(self, sequence: Sequence) -> None:
        assert self.closing is not None
        ids, before = [each for word in self.words for each in word], None
        labels = [*ids, self.closing if self.ends else NO_TEXT] if self.labelled else [NO_TEXT] * (len(ids) + 1)
        sequence.text_targets |= dict(enumerate(labels, len(sequence) - 1))
        for word, letters, step in zip(self.words, self.letters, self.steps, strict=True):
            sequence.add_aligned(word, before, letters)
            sequence.speech_targets[len(sequence) - 1], before = len(sequence.speech_at), step
        sequence.add_aligned([self.closing], before)


@dataclass(frozen=True)
class Compose:
    """New words, with a step for each, until a control token. Only generation has it."""

    bridge: Bridge
    limit: int  # the most ids
    wanted: int | None = None  # words, after which the next full stop ends it, and before which nothing does
    one_line: bool = False
    temperature: float = 0.0
    silent: bool = False  # no steps in or out, as for a text model
    before: Tensor | None = None  # the step of the word that it follows


Part = Given | Speak | Write | Say | Compose
