"""A model whose steps are frames."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vocable.audio import Audio, as_audio
from vocable.devices import autocast
from vocable.errors import VocableError, unknown
from vocable.lm.layouts import LAYOUTS, SPEAKING, Material
from vocable.lm.parts import Part, Speak
from vocable.lm.programs import Output, Pace
from vocable.lm.saved import Trained
from vocable.pipelines.model.base import Clip, Model
from vocable.pipelines.model.conversation import Conversation
from vocable.pipelines.model.results import Answer, Continuation, Score, Speech, joined
from vocable.progress import log
from vocable.text import split_words
from vocable.text.signs import spell_signs
from vocable.tokens import Tokens

# A stream's chunks start at one step, for an early first sound, and double up to this: the codec is faster on more.
_LARGEST_CHUNK_STEPS = 8
_CONTINUED_SECONDS = 3.0


class FrameModel(Model):
    _pace: Pace

    def __init__(self, trained: Trained, precision: str = "fp32") -> None:
        super().__init__(trained, precision)
        rate = self.lm.space.frame_rate
        self._pace = Pace(rate, self.corpus.steps_per_id, math.ceil(self.config.max_seconds * rate))

    def read(self, text: str, language: str | None = None) -> list[list[int]]:
        language = self.known_language(language)
        words = self.vocabulary.read(self._words(text, language), language)
        seconds = sum(map(len, words)) * self._pace.steps_per_id / self._pace.frame_rate
        # The corpus's pace is an average, so the longest text that it was trained on may seem longer than it was.
        if seconds > 2 * self.config.max_seconds:
            raise VocableError(
                f"The text would take about {seconds:.0f} s, and this model is made for at most "
                f"{self.config.max_seconds:g} s. Speak it sentence by sentence."
            )
        return words

    def _voice(self, voice: Clip | None) -> Tensor | None:
        if voice is None:
            return None
        if not self.corpus.takes_voice:
            raise VocableError(
                "This model was trained without voice prompts, which need several speakers in the manifest. "
                "Leave the voice out."
            )
        if not isinstance(voice, Tokens):
            audio = as_audio(voice)
            # A second to spare, so that the cut leaves the prompt's own steps as they are.
            needed = math.ceil((self.config.voice.seconds + 1) * audio.sample_rate)
            voice = self.tokenizer.encode(Audio(audio.samples[:, :needed], audio.sample_rate))
        return self.lm.voice_prompt(self.tokenizer.check(voice))

    def _speak(
        self, texts: list[str], voices: list[Tensor | None], seed: int, temperature: Any = None, **options: Any
    ) -> list[Speech]:
        scripts = [self._script(text, voice, **options) for text, voice in zip(texts, voices, strict=True)]
        return self._decoded(self.generate(scripts, seed, temperature))

    def _stream(
        self, text: str, voice: Tensor | None, seed: int, temperature: Any = None, **options: Any
    ) -> Iterator[Speech]:
        return self._chunks(self._script(text, voice, **options), seed, temperature)

    def _transcribe(self, heard: list[Tokens]) -> list[str]:
        outputs = self.generate([LAYOUTS["asr"](self._material(tokens)) for tokens in heard])
        for number, output in enumerate(outputs, 1):
            if output.stop_reason == "length":
                log.warning("Transcript %d was cut short: it ran longer than its recording could hold.", number)
        return [self.vocabulary.decode(output.ids) for output in outputs]

    def _answer(
        self, heard: list[Tokens], voice: Tensor | None, seed: int, around: Conversation, limit: int, temperature: Any
    ) -> list[Answer]:
        written = self._write_answers(heard, voice, around, limit)
        scripts = [script for _, script in written if script]
        spoken = iter(self._decoded(self.generate(scripts, seed, temperature)))
        return [_with_speech(answer, next(spoken)) if script else answer for answer, script in written]

    def _stream_answer(
        self, heard: Tokens, voice: Tensor | None, seed: int, around: Conversation, limit: int, temperature: Any
    ) -> Iterator[Answer]:
        ((answer, script),) = self._write_answers([heard], voice, around, limit)
        if not script:
            return iter([answer])
        chunks = enumerate(self._chunks(script, seed, temperature))
        return (_with_speech(replace(answer, text="") if number else answer, chunk) for number, chunk in chunks)

    def _write_answers(
        self, heard: list[Tokens], voice: Tensor | None, around: Conversation, limit: int
    ) -> list[tuple[Answer, list[Part]]]:
        """Each answer without its sound, and the parts that speak it."""
        if around:
            raise VocableError("Only a TASLM takes a system prompt, earlier turns or context. Leave them out.")
        end, language = self.vocabulary.end_id, self.known_language(None)
        self._check_room(max((each.steps for each in heard), default=0) + limit + 2, "Allow the answer fewer tokens.")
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
            script = list(LAYOUTS[layout](replace(material, voice=voice))) if words else []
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
        if self.tokenizer.spec.tail:  # Those steps end an utterance, and this one goes on.
            kept = max(1, heard.num_samples // (self.tokenizer.spec.hop or 1))
            heard = replace(heard, latents=heard.values[:kept])
        wanted = math.ceil(min(seconds or _CONTINUED_SECONDS, self.config.max_seconds) * self._pace.frame_rate)
        material = replace(self._material(heard), limit=wanted)
        assert material.speech is not None
        self._check_room(
            heard.steps + self._pace.speech_bounds(Speak(None, None, wanted))[1] + 1,
            "Shorten the prompt or the continuation.",
        )
        (output,) = self.generate([LAYOUTS["speech"](material)], seed, temperature)
        # The prompt is decoded too, since the codec's state carries its voice across the join.
        new = self._tokens([*material.speech, *output.steps], heard.steps)
        old, field = self.lm.space.tokens(material.speech), "latents" if new.codes is None else "codes"
        whole: dict[str, Any] = {field: torch.cat([old.values, new.values])}
        sound = self.tokenizer.decode(replace(new, **whole, num_samples=old.num_samples + new.num_samples))
        samples = sound.samples[:, 0 if with_prompt else old.num_samples :]
        return Continuation(None, None, Audio(samples, sound.sample_rate), output.stop_reason)

    def _score(self, heard: Tokens, text: str | None) -> Score:
        material, listens = self._material(heard), "asr" in self.tasks
        speech = self._taught_scores("speech", material).speech if "continue" in self.tasks else None
        if not listens:
            return Score(None, speech)
        ids = self.vocabulary.write(text or self._transcribe([heard])[0], self.known_language(None))
        return Score(self._taught_scores("asr", replace(material, transcript=ids)).text, speech)

    def _material(self, heard: Tokens) -> Material:
        return Material(self.vocabulary.end_id, speech=self.lm.space.steps(heard))

    def _script(
        self, text: str, voice: Tensor | None, language: str | None = None, layout: str | None = None
    ) -> Iterable[Part]:
        trained = [name for name in SPEAKING if name in self.layouts]
        if layout not in (None, *trained):
            raise unknown("layout of this model", layout, trained)
        return LAYOUTS[layout or trained[0]](Material(self.vocabulary.end_id, self.read(text, language), voice=voice))

    def _decoded(self, outputs: list[Output]) -> list[Speech]:
        sounds = self.tokenizer.decode([self._tokens(output.steps, 0) for output in outputs])
        return [Speech(sound, output.stop_reason) for sound, output in zip(sounds, outputs, strict=True)]

    def _chunks(self, script: Iterable[Part], seed: int, temperature: float | None) -> Iterator[Speech]:
        generation = self._generation(1, temperature)
        output, decoder = generation.add(script, seed), self.tokenizer.decoder_stream()

        def chunks() -> Iterator[Speech]:
            sent, size = 0, 1
            while generation.engine.busy:
                generation.engine.advance()
                # One step is held back, so that there is always a last chunk to say why the speech ended.
                if len(output.steps) > sent + size:
                    yield Speech(decoder.push(self._tokens(output.steps[: sent + size], sent)), output.stop_reason)
                    sent, size = sent + size, min(2 * size, _LARGEST_CHUNK_STEPS)
            rest = decoder.push(self._tokens(output.steps, sent))
            yield Speech(joined([rest, decoder.finish()], rest.sample_rate), output.stop_reason)

        return chunks()

    @torch.no_grad()
    def _tokens(self, steps: list[Tensor], first: int) -> Tokens:
        """`steps` from `first` on, refined in the light of those before."""
        start = max(0, first - self.lm.head.refine_context)
        with autocast(self.lm.device, "fp32"):
            return self.lm.space.tokens(self.lm.head.refine(torch.stack(steps[start:]))[first - start :])


def _with_speech(answer: Answer, speech: Speech) -> Answer:
    return replace(answer, audio=speech, stop_reason=min(answer.stop_reason, speech.stop_reason, key="stop".__eq__))
