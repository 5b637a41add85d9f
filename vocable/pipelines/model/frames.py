"""A model whose steps are frames: how it listens, answers and continues."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch

from vocable.audio import Audio
from vocable.errors import VocableError
from vocable.lm.layouts import LAYOUTS, SPEAKING, Material
from vocable.lm.parts import Part, Speak
from vocable.metrics.voicing import holds_speech
from vocable.pipelines.model.clips import Piece
from vocable.pipelines.model.conversation import Conversation
from vocable.pipelines.model.results import Answer, Continuation, Score, Speech, joined
from vocable.pipelines.model.speaker import FrameSpeaker
from vocable.pretrained.listening import split_at_pauses
from vocable.progress import log
from vocable.text import split_words
from vocable.text.signs import spell_signs
from vocable.tokens import Tokens

_CONTINUED_SECONDS = 3.0
_FAINT_SHARE = 0.1  # of a recording's peak. A piece below it that holds no speech is a pause.


class FrameModel(FrameSpeaker):
    def _pieces(self, heard: Audio | Tokens) -> Sequence[Piece]:
        """A recording longer than any that the model learnt from is cut at pauses, to lengths that it knows well."""
        if self._seconds(heard) <= self._longest:
            return [(0.0, heard)]
        rate = self.tokenizer.spec.sample_rate
        wave = (heard if isinstance(heard, Audio) else self.tokenizer.decode(heard)).mono(rate)
        pieces = [Audio(piece, rate) for piece in split_at_pauses(wave, rate, self._usual, 1 / 3)]
        faint = _FAINT_SHARE * max(piece.samples.abs().max() for piece in pieces)
        timed = zip(accumulate((piece.seconds for piece in pieces), initial=0.0), pieces, strict=False)
        return [(start, piece) for start, piece in timed if piece.samples.abs().max() > faint or holds_speech(piece)]

    def _transcribe(self, heard: list[Tokens]) -> list[str]:
        outputs = self.generate([LAYOUTS["asr"](self._material(tokens)) for tokens in heard])
        texts = [self.vocabulary.decode(output.ids) for output in outputs]
        for text, output in zip(texts, outputs, strict=True):
            if output.stop_reason == "length":
                log.warning("The transcript that starts with %r ran on too long, and was cut short.", text[:40])
        return texts

    def _answer(
        self,
        heard: list[Tokens],
        voice: Tokens | None,
        seed: int,
        aloud: bool,
        around: Conversation,
        limit: int,
        temperature: Any,
    ) -> list[Answer]:
        written = self._write_answers(heard, voice, around, limit)
        if not aloud:
            return [replace(answer, audio=None) for answer, _ in written]
        scripts = [script for _, script in written if script]
        outputs = self.generate(scripts, seed, temperature)
        spoken = zip(self._decoded(outputs), (output.stop_reason for output in outputs), strict=True)
        return [_with_speech(answer, *next(spoken)) if script else answer for answer, script in written]

    def _stream_answer(
        self, heard: Tokens, voice: Tokens | None, seed: int, around: Conversation, limit: int, temperature: Any
    ) -> Iterator[Answer]:
        ((answer, script),) = self._write_answers([heard], voice, around, limit)
        if not script:
            return iter([answer])
        chunks = enumerate(self._chunks(script, seed, temperature))
        rest = replace(answer, text="")
        return (_with_speech(rest if n else answer, sound, output.stop_reason) for n, (sound, output, _) in chunks)

    def _write_answers(
        self, heard: list[Tokens], voice: Tokens | None, around: Conversation, limit: int
    ) -> list[tuple[Answer, list[Part]]]:
        """Each answer without its sound, and the parts that speak it."""
        if around:
            raise VocableError("Only a TASLM takes a system prompt, earlier turns or context. Leave them out.")
        end, language = self.vocabulary.end_id, self.known_language(None)
        self._check_room(
            max((each.steps for each in heard), default=0) // self.lm.space.patch + limit + 2,
            "Allow the answer fewer tokens.",
        )
        materials = [Material(end, question=self._material(tokens), limit=limit) for tokens in heard]
        questions = self._transcribe(heard) if "asr" in self.tasks else [None] * len(heard)
        outputs, results = self.generate([LAYOUTS["qa"](material) for material in materials]), []
        silence = joined([], self.tokenizer.spec.sample_rate) if self.speaks_answers else None
        for question, material, output in zip(questions, materials, outputs, strict=True):
            text = self.vocabulary.decode(output.ids)
            words = self._readable(text, language) if self.speaks_answers else []
            material = replace(material, words=words, transcript=output.ids, spoken_by=self.config.answers_by)
            # Speech that follows a question was learnt without voice prompts, and only from recorded answers.
            alone = next((name for name in SPEAKING if name in self.layouts), "qa")
            layout = "qa" if self.corpus.speaks_answers and voice is None else alone
            manner = self._manner(voice, material.spoken_by if layout == "qa" else layout, language)
            script = list(LAYOUTS[layout](replace(material, voice=manner.voice, lead=manner.lead))) if words else []
            results.append((Answer(question, text, silence, output.stop_reason), script))
        return results

    def _readable(self, text: str, language: str) -> list[list[int]]:
        """A corpus may have taught the model to read signs as they are written, and not the words for them."""
        words = []
        for form in (spell_signs(text, language), text):
            if not self.vocabulary.lacks(form, language):
                text = form
                break
        for word in split_words(text, language):
            try:
                words += self.vocabulary.read([word], language)
            except VocableError as error:
                log.warning("Leaving a word of the answer unspoken. %s", error)
        return words

    def _continue(
        self,
        heard: Tokens,
        seed: int,
        seconds: float | None = None,
        with_prompt: bool = False,
        temperature: float | None = None,
        **others: Any,
    ) -> Continuation:
        if given := [name for name, value in others.items() if value is not None]:
            raise VocableError(f"This model continues frames, without text. Leave out {given[0]}.")
        wanted = math.ceil(min(seconds or _CONTINUED_SECONDS, self.config.max_seconds) * self._pace.step_rate)
        steps = self._unfinished(heard)
        material = Material(self.vocabulary.end_id, speech=steps, limit=wanted)
        self._check_room(
            len(steps) + self._pace.speech_bounds(Speak(None, None, wanted))[1] + 1,
            "Shorten the prompt or the continuation.",
        )
        (output,) = self.generate([LAYOUTS["speech"](material)], seed, temperature)
        # The prompt is decoded too, since the codec's state carries its voice across the join.
        new = self._tokens([*steps, *output.steps], len(steps))
        old, field = self.lm.space.tokens(steps), "latents" if new.codes is None else "codes"
        whole: dict[str, Any] = {field: torch.cat([old.values, new.values])}
        sound = self.tokenizer.decode(replace(new, **whole, num_samples=old.num_samples + new.num_samples))
        samples = sound.samples[:, 0 if with_prompt else old.num_samples :]
        return Continuation(None, None, Audio(samples, sound.sample_rate), output.stop_reason)

    def _score(self, heard: Tokens, text: str | None) -> Score:
        material, listens = self._material(heard), "asr" in self.tasks
        speech = self._plausibility([heard])[0].speech if "continue" in self.tasks else None
        if not listens:
            return Score(None, speech)
        ids = self.vocabulary.write(text or self._transcribe([heard])[0], self.known_language(None))
        return Score(self._taught_scores("asr", replace(material, transcript=ids))[0].text, speech)

    def _plausibility(self, heard: list[Tokens]) -> list[Score]:
        return self._taught_scores("speech", *map(self._material, heard))

    def _material(self, heard: Tokens) -> Material:
        return Material(self.vocabulary.end_id, speech=self.lm.space.steps(heard))


def _with_speech(answer: Answer, sound: Audio, stop_reason: str) -> Answer:
    return replace(
        answer, audio=Speech(sound, stop_reason), stop_reason=min(answer.stop_reason, stop_reason, key="stop".__eq__)
    )
