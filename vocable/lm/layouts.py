"""Tasks as layouts. Each is written once, as a list of parts: training fills them in, and generation follows them."""

from collections.abc import Callable, Iterable, Iterator
from collections.abc import Sequence as Many
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

from torch import Tensor

from vocable.lm.parts import Compose, Given, Part, Say, Speak, Write
from vocable.lm.sequence import NO_TEXT, Marker, Sequence
from vocable.text.bridge import Bridge
from vocable.text.prompts import Opening


@dataclass(frozen=True)
class Material:
    """What is known of one example or request. What a layout predicts is known only in training."""

    end_id: int
    words: list[list[int]] = field(default_factory=list)  # the ids to read, word by word
    transcript: list[int] | None = None  # the ids to write
    speech: Tensor | None = None
    word_steps: list[int] | None = None  # how many steps of `speech` each word has
    voice: Tensor | None = None
    style: list[int] = field(default_factory=list)
    lead: "Material | None" = None  # words and their speech, from which generation goes on
    coming: Iterable[list[int]] = ()  # words after `words`, which `interleaved` asks for only as it needs them
    order: list[int] | None = None  # of the words in `interleaved`, if not as written
    question: "Material | None" = None  # to which all the rest is the answer
    spoken_by: str = "tts"  # the layout of an answer's speech in `qa`
    limit: int | None = None  # the most ids of an answer, or the steps wanted of a continuation
    # For `aligned`:
    opening: list[int] = field(default_factory=list)  # unspoken ids before the words
    letters: list[int] = field(default_factory=list)  # in each word
    labelled: bool = True
    known: Many[Tensor | None] | None = None  # in place of `speech`, where only some steps are to be sampled
    then: Compose | None = None


def tts(material: Material) -> Iterator[Part]:
    """Voice and style, text, then speech."""
    yield from _opening(Marker.TTS, material)
    lead, words = material.lead or Material(material.end_id), [*material.words, *material.coming]
    for number, word in enumerate([*lead.words, *words]):
        yield _word(word, number)
    yield _cue(Marker.SPEAK)
    yield Speak(lead.speech if material.lead else material.speech, sum(map(len, words)))


def interleaved(material: Material) -> Iterator[Part]:
    """Voice and style, then each word's text, a glimpse of the next word, and the word's speech."""
    yield from _opening(Marker.INTERLEAVED, material)
    lead, known = material.lead or Material(material.end_id), material.lead or material
    pieces = () if known.speech is None else known.speech.split(known.word_steps)
    turns: Iterable[tuple[int, tuple[list[int], list[int]]]]
    turns = enumerate(pairwise(chain(lead.words, material.words, material.coming, [[material.end_id]])))
    for number, (word, following) in map(list(turns).__getitem__, material.order) if material.order else turns:
        yield _word(word, number)
        yield Given(following[:1], Marker.NEXT)
        yield Speak(pieces[number], len(word), whole=True) if number < len(pieces) else Speak(None, len(word))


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
    yield Speak(material.speech, None, material.limit)


def qa(material: Material) -> Iterator[Part]:
    """A spoken question, the answer's text, and if that is spoken too, a speaking layout."""
    assert material.question and material.question.speech is not None
    yield _cue(Marker.QA)
    yield Given(material.question.speech, Marker.LISTEN)
    yield _cue(Marker.ANSWER)
    yield Write(material.transcript, material.end_id, 0, material.limit)
    if material.words:
        yield from LAYOUTS[material.spoken_by](material)


def aligned(material: Material) -> Iterator[Part]:
    """Text and a step for each word in lock step, after a question if there is one."""
    opening, then = material.opening, material.then
    if question := material.question:
        yield Given(question.opening, Marker.PLAIN)
        if question.speech is None:
            yield Given([each for word in question.words for each in word], Marker.PLAIN)
        else:
            yield Say(question.words, question.letters, question.speech, opening[0], labelled=False)
            opening = opening[1:]
    yield Given(opening, Marker.PLAIN)
    if material.words:
        steps = material.known or [None] * len(material.words) if material.speech is None else material.speech
        yield Say(
            material.words,
            material.letters,
            steps,
            None if then else material.end_id,
            material.labelled,
            bool(question),
        )
        then = then and replace(then, before=steps[-1])
    if then:
        yield then


LAYOUTS: dict[str, Callable[[Material], Iterator[Part]]] = {
    "interleaved": interleaved,
    "tts": tts,
    "asr": asr,
    "speech": speech,
    "qa": qa,
    "aligned": aligned,
}
LISTENING = ("asr", "speech")  # the layouts that learn from a question, where the others learn from its answer
SPEAKING = ("interleaved", "tts")  # the layouts that turn text into speech, the preferred one first


def spoken_turn(bridge: Bridge, words: Many[str], opening: Opening, speech: Tensor | None = None) -> Material:
    """Material for `aligned`."""
    ids, end = bridge.spell(words, opening.spaced), bridge.vocabulary.end_id
    return Material(end, ids, speech=speech, opening=opening.ids, letters=[*map(bridge.letters, ids)])


def teach(layout: str, material: Material) -> Sequence:
    """The whole sequence of an example, with its targets."""
    sequence = Sequence()
    for part in LAYOUTS[layout](material.question or material if layout in LISTENING else material):
        assert not isinstance(part, Compose)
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
    if material.style:
        yield Given(material.style, Marker.STYLE)


def _word(ids: list[int], number: int) -> Given:
    return Given(ids, Marker.WORD if number else Marker.FIRST_WORD)
