"""When each word, character and phone of a recording is spoken: as its manifest says, or by forced alignment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from vocable.audio import Audio
from vocable.data.manifest import Timed, Utterance
from vocable.text import time_characters
from vocable.text.words import fold

if TYPE_CHECKING:
    from vocable.pretrained.aligner import Aligner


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
    return bool(utterance.text_words) and not (utterance.word_times or (fine and utterance.characters))


def find_marks(utterance: Utterance, audio: Audio, aligners: Callable[[str], "Aligner"] | None, fine: bool) -> Marks:
    """The words, or if `fine` the characters and phones."""
    words, times = utterance.text_words, utterance.word_times
    aligner = aligners(utterance.language) if aligners and needs_aligner(utterance, fine) else None
    utterance.check_times(audio.seconds, fine)
    if not fine:
        times = aligner.align(audio, words) if aligner else times
        return Marks(tuple(words), torch.tensor(times)) if times else Marks()
    if utterance.characters:
        characters = [(start, end, fold(label, utterance.language)) for start, end, label in utterance.characters]
    else:
        parts = aligner.align_parts(audio, words) if aligner else [[span] for span in times or []]
        characters = time_characters(words, parts, utterance.language) if parts else []
    return Marks(characters=characters, phones=utterance.phones or ())
