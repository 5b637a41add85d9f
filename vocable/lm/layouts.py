"""Tasks as layouts. Each is written once, as a list of parts: training fills them in, and generation follows them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from torch import Tensor

from vocable.lm.sequence import NO_TEXT, Marker, Sequence


@dataclass(frozen=True)
class Material:
    """What is known of one example or request. What a layout predicts is known only in training."""

    end_id: int
    words: list[list[int]] = field(default_factory=list)  # the ids to read, word by word
    transcript: list[int] | None = None  # the ids to write
    speech: Tensor | None = None
    word_steps: list[int] | None = None  # how many steps of `speech` each word has
    voice: Tensor | None = None
    order: list[int] | None = None  # of the words in `interleaved`, if not as written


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
    """At least one speech step, until the stop head fires on the last."""

    steps: Tensor | None
    ids: int | None  # how many text ids are being spoken, which bounds the length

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

    def add_to(self, sequence: Sequence) -> None:
        assert self.ids is not None
        sequence.text_targets |= dict(enumerate([*self.ids, self.end_id], len(sequence) - 1))
        sequence.add_text(self.ids, Marker.WRITE)


Part = Given | Speak | Write


def tts(material: Material) -> Iterator[Part]:
    """Voice, text, then speech."""
    yield from _opening(Marker.TTS, material)
    for number in range(len(material.words)):
        yield _word(material, number)
    yield _cue(Marker.SPEAK)
    yield Speak(material.speech, sum(map(len, material.words)))


def interleaved(material: Material) -> Iterator[Part]:
    """Voice, then each word's text, a glimpse of the next word, and the word's speech."""
    yield from _opening(Marker.INTERLEAVED, material)
    words = [*material.words, [material.end_id]]
    pieces = None if material.speech is None else material.speech.split(material.word_steps)
    for number in material.order or range(len(material.words)):
        yield _word(material, number)
        yield Given(words[number + 1][:1], Marker.NEXT)
        yield Speak(pieces[number] if pieces else None, len(words[number]))


def asr(material: Material) -> Iterator[Part]:
    """Speech, then text."""
    assert material.speech is not None
    yield _cue(Marker.ASR)
    yield Given(material.speech, Marker.LISTEN)
    yield _cue(Marker.WRITE)
    yield Write(material.transcript, material.end_id, len(material.speech))


def speech(material: Material) -> Iterator[Part]:
    """Speech alone."""
    yield _cue(Marker.SPEECH)
    yield Speak(material.speech, None)


LAYOUTS: dict[str, Callable[[Material], Iterator[Part]]] = {
    "interleaved": interleaved,
    "tts": tts,
    "asr": asr,
    "speech": speech,
}
SPEAKING = ("interleaved", "tts")  # the layouts that turn text into speech, the preferred one first


def teach(layout: str, material: Material) -> Sequence:
    """The whole sequence of an example, with its targets."""
    sequence = Sequence()
    for part in LAYOUTS[layout](material):
        part.add_to(sequence)
    return sequence


def steps_per_word(starts: list[float], steps: int, frame_rate: float) -> list[int]:
    """Share `steps` among words that begin at `starts`, in seconds. Each gets at least one, and the pause after it."""
    borders = [0]
    for number, start in enumerate(starts[1:], 1):
        borders.append(min(max(round(start * frame_rate), borders[-1] + 1), steps - (len(starts) - number)))
    return [end - start for start, end in zip(borders, [*borders[1:], steps], strict=True)]


def _cue(marker: Marker) -> Given:
    return Given([NO_TEXT], marker)


def _opening(marker: Marker, material: Material) -> Iterator[Given]:
    yield _cue(marker)
    if material.voice is not None:
        yield Given(material.voice, Marker.VOICE)


def _word(material: Material, number: int) -> Given:
    return Given(material.words[number], Marker.WORD if number else Marker.FIRST_WORD)
