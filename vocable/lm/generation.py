"""Generation: each request follows its layout as a program on the decoding engine."""

import math
from collections.abc import Generator, Iterable
from collections.abc import Sequence as Many
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from torch import Tensor

from vocable.decoding.engine import Engine
from vocable.devices import autocast
from vocable.layers.packing import Packing
from vocable.lm.layouts import Given, Part, Speak, Write
from vocable.lm.model import SpeechLM
from vocable.lm.sequence import Marker, Sequence, pack
from vocable.noise import Noise, keyed

# Speech may be this much shorter or longer than the corpus's pace predicts, and longer still by a pause.
_SHORTEST, _LONGEST, _PAUSE_SECONDS = 0.25, 3.0, 1.5
# Room for fast speech in a script that takes several ids a letter.
_IDS_PER_SECOND, _SPARE_IDS = 50, 16


@dataclass(frozen=True)
class Pace:
    """What bounds the length of an output."""

    frame_rate: float
    steps_per_id: float
    max_steps: int

    def speech_bounds(self, ids: int | None) -> tuple[int, int]:
        if ids is None:
            return 1, self.max_steps
        expected = ids * self.steps_per_id
        return max(1, int(_SHORTEST * expected)), math.ceil(_LONGEST * expected + _PAUSE_SECONDS * self.frame_rate)

    def text_bound(self, steps: int) -> int:
        return math.ceil(steps / self.frame_rate * _IDS_PER_SECOND) + _SPARE_IDS


@dataclass
class Output:
    """What one request has produced so far."""

    steps: list[Tensor] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    stop_reason: str = "stop"  # "length" once any stretch has run into its bound


@dataclass(frozen=True)
class _Ask:
    """New inputs for a row, and what to predict after them: an id, or a step unless the stop head fires."""

    inputs: Sequence
    rng: np.random.Generator | None = None  # given for speech
    stop_above: float = math.inf

    def __len__(self) -> int:
        return len(self.inputs)


@dataclass
class _Reply:
    stop: float = 0.0
    step: Tensor | None = None
    id: int = 0


class Generation:
    """A running batch. `add` requests, then `advance` while `busy`; each `Output` grows as it goes."""

    def __init__(
        self, model: SpeechLM, pace: Pace, writable: Tensor, rows: int, temperature: float, precision: str = "fp32"
    ) -> None:
        """`writable` lists the ids that a transcript may hold."""
        self._model, self._pace, self._writable = model, pace, writable
        self._temperature, self._precision = temperature, precision
        self.engine = Engine(self._step, rows, model.device)

    def add(self, parts: Iterable[Part], seed: int) -> Output:
        output = Output()
        self.engine.add(self._follow(parts, keyed(seed), output))
        return output

    def _follow(self, parts: Iterable[Part], rng: np.random.Generator, output: Output) -> Generator[_Ask, _Reply, None]:
        inputs = Sequence()
        for part in parts:
            if isinstance(part, Given):
                part.add_to(inputs)
                continue
            yield from (
                self._speak(part, inputs, rng, output) if isinstance(part, Speak) else self._write(part, inputs, output)
            )
            inputs = Sequence()

    def _speak(
        self, part: Speak, inputs: Sequence, rng: np.random.Generator, output: Output
    ) -> Generator[_Ask, _Reply, None]:
        """Stop at the median of the length that the stop head predicts: when going on is no longer the likelier."""
        least, most = self._pace.speech_bounds(part.ids)
        going_on = 1.0
        for count in range(most + 1):
            stop_above = 1 - 0.5 / going_on if count >= least else math.inf
            reply = yield _Ask(inputs, rng, stop_above)
            if reply.step is None:
                break
            if count == most:
                output.stop_reason = "length"
                break
            if count >= least:
                going_on *= 1 - reply.stop
            output.steps.append(reply.step)
            inputs = Sequence()
            inputs.add_speech(reply.step[None], Marker.SPEAK, count)

    def _write(self, part: Write, inputs: Sequence, output: Output) -> Generator[_Ask, _Reply, None]:
        for count in range(self._pace.text_bound(part.steps)):
            reply = yield _Ask(inputs)
            if reply.id == part.end_id:
                return
            output.ids.append(reply.id)
            inputs = Sequence()
            inputs.add_text([reply.id], Marker.WRITE, count)
        output.stop_reason = "length"

    def _step(self, asks: Many[_Ask], packing: Packing) -> list[_Reply]:
        model = self._model
        with autocast(model.device, self._precision):
            hidden = model.hidden(pack([ask.inputs for ask in asks]).to(model.device), packing)
            hidden = hidden[[end - 1 for end in accumulate(map(len, asks))]]
            replies = [_Reply(stop) for stop in model.stop_logits(hidden).sigmoid().tolist()]

            speakers = {
                row: ask.rng for row, ask in enumerate(asks) if ask.rng and not replies[row].stop > ask.stop_above
            }
            if speakers:
                noise = Noise(list(speakers.values()), [1] * len(speakers), model.device)
                steps = model.head.sample(hidden[list(speakers)], noise, self._temperature)
                for row, step in zip(speakers, steps, strict=True):
                    replies[row].step = step

            if writers := [row for row, ask in enumerate(asks) if ask.rng is None]:
                logits = model.backbone.logits(hidden[writers])[:, self._writable]
                for row, best in zip(writers, self._writable[logits.argmax(-1)].tolist(), strict=True):
                    replies[row].id = best
        return replies
