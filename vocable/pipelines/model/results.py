"""What a model gives back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from vocable.audio import Audio
from vocable.data.manifest import Timed


class Speech(Audio):
    """Generated audio. `stop_reason` is "stop" if the model ended it, and "length" if a bound cut it short.

    `words` have their start and end in seconds, if the layout knows them.
    """

    stop_reason: str
    words: list[Timed] | None

    def __init__(self, audio: Audio, stop_reason: str, words: list[Timed] | None = None) -> None:
        super().__init__(audio.samples, audio.sample_rate)
        object.__setattr__(self, "stop_reason", stop_reason)
        object.__setattr__(self, "words", words)


@dataclass(frozen=True)
class Answer:
    """`question` is the transcript, if the model can make one. An answer that is only written has no `audio`."""

    question: str | None
    text: str
    audio: Audio | None
    stop_reason: str


@dataclass(frozen=True)
class Continuation:
    """A model of frames has no `prompt` or `text`."""

    prompt: str | None
    text: str | None
    audio: Audio
    stop_reason: str


@dataclass(frozen=True)
class Score:
    """Means over a recording's text ids and speech steps. Higher is likelier. An unmodelled part is None."""

    text: float | None
    speech: float | None


def joined(sounds: Iterable[Audio], sample_rate: int) -> Audio:
    return Audio(torch.cat([torch.zeros(1, 0), *(sound.samples for sound in sounds)], 1), sample_rate)


def spoken_in_turn(pieces: Sequence[Speech]) -> Speech:
    words = None if pieces[0].words is None else [word for piece in pieces for word in piece.words or ()]
    return Speech(joined(pieces, pieces[0].sample_rate), pieces[-1].stop_reason, words)
