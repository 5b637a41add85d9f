"""How a request follows its layout: a program that asks the model for one id or step after another."""

import math
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from vocable.diffusion_head.dit import Past
from vocable.errors import VocableError
from vocable.lm.ctc import Prefix
from vocable.lm.parts import Compose, Given, Part, Say, Speak, Write
from vocable.lm.sequence import Marker, Sequence
from vocable.text.words import SPOKEN, ends_sentence

# Speech may be this much shorter or longer than the corpus's pace predicts, and longer still by a pause.
_SHORTEST, _LONGEST, _PAUSE_SECONDS = 0.25, 3, 1.5
# Room for fast speech in a script that takes several ids a letter.
_IDS_PER_SECOND, _SPARE_IDS = 50, 16


@dataclass(frozen=True)
class Pace:
    """What bounds the length of an output whose steps are frames or patches."""

    step_rate: float
    steps_per_id: float
    max_steps: int

    def speech_bounds(self, part: Speak) -> tuple[int, int]:
        if part.wanted:
            return part.wanted, min(_LONGEST * part.wanted, self.max_steps)
        if part.ids is None:
            return 1, self.max_steps
        expected = part.ids * self.steps_per_id
        return max(1, int(_SHORTEST * expected)), math.ceil(_LONGEST * expected + _PAUSE_SECONDS * self.step_rate)

    def text_bound(self, part: Write) -> int:
        return part.limit or math.ceil(part.steps / self.step_rate * _IDS_PER_SECOND) + _SPARE_IDS


@dataclass
class Output:
    """What one request has produced so far. Where steps are words, they are the tokenizer's codes."""

    steps: list[Tensor] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    words: list[str] = field(default_factory=list)  # that `Compose` has finished, with their spaces
    ends: list[int] = field(default_factory=list)  # how many steps there were after each stretch of speech
    stop_reason: str = "stop"  # "length" once any stretch has run into its bound


@dataclass
class Reply:
    stop: float = 0.0
    id: int = 0
    step: Tensor | None = None
    codes: Tensor | None = None  # of a word's step


@dataclass
class Listening:
    """A transcript under way. Its recording is the last `positions` of the first inputs."""

    positions: int
    prefix: Prefix | None = None


@dataclass(frozen=True)
class Ask:
    """New inputs for a row, and what to predict after them.

    First comes an id if it `writes`, and then a step if it `speaks` given the reply so far.
    """

    inputs: Sequence
    rng: np.random.Generator
    writes: bool = False
    speaks: Callable[[Reply], bool] = lambda reply: False
    text_temperature: float = 0.0
    may_end: bool = True
    past: Past = field(default_factory=Past)
    listening: Listening | None = None
    temperature: float = 0.0  # of the step

    def __len__(self) -> int:
        return len(self.inputs)


Asks = Generator[Ask, Reply, None]


class _NoRoom(VocableError):
    """A backbone with a table of positions would fail the whole batch beyond its last."""


class Program:
    def __init__(self, pace: Pace | None, positions: int, rng: np.random.Generator, temperature: float) -> None:
        self.output, self._pace, self._rng, self._temperature = Output(), pace, rng, temperature
        self._positions, self._taken = positions, 0
        self._inputs = Sequence()  # that the model has yet to read
        self._past = Past()

    def follow(self, parts: Iterable[Part]) -> Asks:
        """Where the backbone's positions end, so does the output."""
        try:
            yield from self._follow(parts)
        except _NoRoom:
            if not (self.output.steps or self.output.ids):
                raise
            self.output.stop_reason = "length"

    def _follow(self, parts: Iterable[Part]) -> Asks:
        for part in parts:
            if isinstance(part, Given) or (isinstance(part, Write) and part.ids is not None):
                part.add_to(self._inputs)
                if isinstance(part, Given) and part.marker == Marker.VOICE:  # A pass of its own can be remembered.
                    yield self._ask()
            elif isinstance(part, Write):
                yield from self._write(part)
            elif isinstance(part, Speak):
                yield from self._speak(part)
            else:
                yield from self._say(part) if isinstance(part, Say) else self._compose(part)

    def _ask(self, **wanted: Any) -> Ask:
        inputs, self._inputs = self._inputs, Sequence()
        self._taken += len(inputs)
        if self._taken > self._positions:
            raise _NoRoom(f"The backbone has only {self._positions:,} positions. Give it less to read or to hear.")
        return Ask(inputs, self._rng, temperature=self._temperature, **wanted)

    def _speak(self, part: Speak) -> Asks:
        """Stop at the median of the length that the stop head predicts: when going on is no longer the likelier."""
        assert self._pace
        (least, most), going_on, earlier = self._pace.speech_bounds(part), 1.0, 0
        if part.steps is not None:
            self._inputs.add_speech(part.steps, Marker.SPEAK)
            self._past.unread += part.steps
            earlier = len(part.steps)
        if part.whole:
            return

        def speaks(reply: Reply) -> bool:
            return count < least or not reply.stop > 1 - 0.5 / going_on

        for count in range(most + 1):
            reply = yield self._ask(speaks=speaks, past=self._past)
            if reply.step is None:
                break
            if count == most:
                self.output.stop_reason = "length"
                break
            if count >= least:
                going_on *= 1 - reply.stop
            self.output.steps.append(reply.step)
            self._past.unread.append(reply.step)
            self._inputs.add_speech(reply.step[None], Marker.SPEAK, earlier + count)
        self.output.ends.append(len(self.output.steps))

    def _write(self, part: Write) -> Asks:
        assert self._pace
        listening = Listening(part.steps + 1) if part.steps else None
        for count in range(self._pace.text_bound(part)):
            reply = yield self._ask(writes=True, listening=listening)
            if reply.id == part.end_id:
                return
            self.output.ids.append(reply.id)
            self._inputs.add_text([reply.id], Marker.WRITE, count)
        self.output.stop_reason = "length"

    def _say(self, part: Say) -> Asks:
        """Words up to the next unknown step take one pass."""
        before = None
        for word, letters, step in zip(part.words, part.letters, part.steps, strict=True):
            self._inputs.add_aligned(word, before, letters)
            before = step
            if step is None:
                reply = yield self._ask(speaks=lambda reply: True)
                assert reply.codes is not None
                self.output.steps.append(reply.codes)
                before = reply.step
        if part.closing is not None:
            self._inputs.add_aligned([part.closing], before)

    def _compose(self, part: Compose) -> Asks:
        """The pass that gives a word's first id also gives the step of the word before, so the end takes one more."""
        output, vocabulary, before = self.output, part.bridge.vocabulary, part.before
        word: list[int] = []

        def ending(next_id: int) -> str | None:
            if not vocabulary.is_text(next_id) or (part.one_line and "\n" in vocabulary.exact_text(output.ids[-1:])):
                return "stop"
            if part.wanted and len(output.words) + 1 >= part.wanted and part.bridge.starts_word(word, next_id):
                if ends_sentence(vocabulary.exact_text(word)):
                    return "stop"
                if len(output.words) + 1 >= _LONGEST * part.wanted:
                    return "length"
            return "length" if len(output.ids) >= part.limit else None

        def finishes_word(reply: Reply) -> bool:
            return bool(word) and bool(ending(reply.id) or part.bridge.starts_word(word, reply.id))

        def speaks(reply: Reply) -> bool:
            return not part.silent and finishes_word(reply)

        while True:
            may_end = len(output.words) + bool(SPOKEN.search(vocabulary.exact_text(word))) >= (part.wanted or 1)
            reply = yield self._ask(writes=True, speaks=speaks, text_temperature=part.temperature, may_end=may_end)
            reason = ending(reply.id)
            if finishes_word(reply):
                output.words.append(vocabulary.exact_text(word))
                output.steps += [] if reply.codes is None else [reply.codes]
                word, before = [], reply.step
            if reason:
                output.stop_reason = reason
                return
            word.append(reply.id)
            output.ids.append(reply.id)
            if part.silent:
                self._inputs.add_text([reply.id], Marker.PLAIN)
            else:
                self._inputs.add_aligned([reply.id], before, part.bridge.letters(word))
