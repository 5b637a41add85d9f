"""Examples whose steps are frames, as material for the layouts."""

from dataclasses import replace

import numpy as np

from vocable.data.example import Example
from vocable.errors import VocableError
from vocable.lm.layouts import LISTENING, Material, steps_per_word
from vocable.lm.space import patched
from vocable.pipelines.lm_examples import Reader
from vocable.text import split_words
from vocable.text.styles import style_ids
from vocable.tokens import Tokens


class FrameReader(Reader):
    def material(self, example: Example, rng: np.random.Generator | None = None) -> Material:
        asr, language = "asr" in self._layouts, example.language
        if not (example.answer and "qa" in self._layouts):
            material = self._material(example.text or "", example.tokens, language, self._speaks, asr)
            return replace(material, style=style_ids(self.vocabulary, self.style(example), language))
        answer = self._material(example.answer.texts[0], example.answer.tokens, language, True, True)
        question = self._material(example.text or "", example.tokens, language, False, asr)
        return replace(answer, question=question, spoken_by=self.config.answers_by)

    def layouts(self, example: Example) -> dict[str, float]:
        """An example sits out those for which it lacks a text, an answer or the answer's recording."""
        tokens, answer = example.tokens, example.answer if "qa" in self._layouts else None
        has_text = bool(tokens.words or split_words(example.text or "", example.language))
        spoken = answer.tokens if answer else tokens if has_text else None
        able = {"asr": has_text, "speech": True, "qa": bool(answer)}
        layouts = {name: weight for name, weight in self._layouts.items() if able.get(name, bool(spoken))}
        if not layouts and "qa" in self._layouts:
            raise VocableError("It has no answer. Give it an 'answer', or train another layout beside layouts.qa.")
        if not layouts:
            raise VocableError("It has no text. Give it a transcript, or train on speech alone with layouts.speech=1.")
        if spoken and "interleaved" in self._layouts and layouts.keys() - LISTENING:
            if spoken.words is None:
                raise VocableError(
                    "It has no word times. "
                    "Prepare the store with alignment, or set layouts.interleaved=0 layouts.tts=1."
                )
            if len(spoken.words) > spoken.steps:
                seconds = answer.seconds if answer else example.seconds
                raise VocableError(
                    f"Its {len(spoken.words)} words cannot fit in {seconds:.2f} s. Check the transcript."
                )
        return layouts

    def _material(self, text: str, tokens: Tokens | None, language: str, reads: bool, writes: bool) -> Material:
        vocabulary, rate = self.vocabulary, self.tokenizer.spec.frame_rate
        assert rate
        written = Material(vocabulary.end_id, transcript=vocabulary.write(text, language) if writes else None)
        if tokens is None:
            return written
        times = tokens.word_times
        return replace(
            written,
            words=vocabulary.read(tokens.words or split_words(text, language), language) if reads else [],
            speech=patched(tokens.values, self.patch),
            word_steps=None if times is None else steps_per_word(times[:, 0].tolist(), tokens.steps, rate),
        )
