"""When each word, character and phone of a recording is spoken: as its manifest says, or by forced alignment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vocable.audio import Audio
from vocable.data.manifest import Timed, Utterance
from vocable.errors import VocableError
from vocable.pretrained.aligner import Aligner, Span
from vocable.text import split_words, time_characters, time_words
from vocable.text.words import fold


@dataclass(frozen=True)
class Marks:
    words: tuple[str, ...] = ()
    word_times: Tensor | None = None  # [words, 2]
    characters: Sequence[Timed] = ()
    phones: Sequence[Timed] = ()

    def moved(self, move: Callable[[Any], Any]) -> "Marks":
        characters, phones = (
            [(move(start), move(end), label) for start, end, label in timed] for timed in (self.characters, self.phones)
        )
        return Marks(self.words, None if self.word_times is None else move(self.word_times), characters, phones)


def needs_aligner(utterance: Utterance, fine: bool) -> bool:
    """Whether `find_marks` would listen. It also refuses word times that are not those of the text."""
    return bool(_words(utterance)) and not (_given_times(utterance) or (fine and utterance.characters))


def find_marks(utterance: Utterance, audio: Audio, aligners: Callable[[str], Aligner] | None, fine: bool) -> Marks:
    """The words, or if `fine` the characters and phones."""
    words, times = _words(utterance), _given_times(utterance)
    aligner = aligners(utterance.language) if aligners and needs_aligner(utterance, fine) else None
    _check_within(times, audio, "word")
    if not fine:
        times = aligner.align(audio, words) if aligner else times
        return Marks(tuple(words), torch.tensor(times)) if times else Marks()
    _check_within(utterance.characters, audio, "character")
    _check_within(utterance.phones, audio, "phone")
    if utterance.characters:
        characters = [(start, end, fold(label, utterance.language)) for start, end, label in utterance.characters]
    else:
        parts = aligner.align_parts(audio, words) if aligner else [[span] for span in times or []]
        characters = time_characters(words, parts, utterance.language) if parts else []
    return Marks(characters=characters, phones=utterance.phones or ())


def _words(utterance: Utterance) -> list[str]:
    return split_words(utterance.text or "", utterance.language)


def _given_times(utterance: Utterance) -> list[Span] | None:
    words = _words(utterance)
    return time_words(words, utterance.words, utterance.language) if words and utterance.words else None


def _check_within(timed: Sequence[Span | Timed] | None, audio: Audio, kind: str) -> None:
    if timed and timed[-1][0] > audio.seconds:
        raise VocableError(
            f"The last {kind} starts at {timed[-1][0]:g} s, but the audio lasts {audio.seconds:.2f} s. "
            f"Give '{kind}s' in seconds from the start of this clip."
        )
