"""A model whose steps are words: a TASLM. Its speech is decoded a phrase at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vocable.audio import Audio, as_audio
from vocable.errors import VocableError, unknown
from vocable.lm.layouts import Material, aligned, spoken_turn
from vocable.lm.model import SpeechLM
from vocable.lm.parts import Compose, Part
from vocable.lm.programs import Output
from vocable.lm.saved import Trained
from vocable.lm.tuning import Compile
from vocable.metrics.voicing import holds_speech
from vocable.pipelines.model.base import TRIAL_IDS, Model
from vocable.pipelines.model.clips import Clip, is_saved, no_speech
from vocable.pipelines.model.conversation import Conversation, checked_text
from vocable.pipelines.model.options import checked_temperature
from vocable.pipelines.model.results import Answer, Continuation, Score, Speech, joined
from vocable.pretrained.backbone import Backbone
from vocable.progress import log
from vocable.text import is_spaced, join_words
from vocable.text.backbone import BackboneVocabulary
from vocable.text.bridge import Bridge
from vocable.text.phrases import phrase_end, spoken_words
from vocable.text.prompts import Opening, Prompter
from vocable.tokenizers.base import WITHHELD
from vocable.tokens import Tokens

_WORDS_PER_SECOND = 2.5
_CONTINUED_WORDS, _MOST_WORDS = 8, 500
_IDS_PER_WORD = 12  # that a continuation may spend on each word asked for
_TEXT_TEMPERATURE = 0.7


class WordModel(Model):
    vocabulary: BackboneVocabulary

    def __init__(self, trained: Trained, precision: str = "fp32", compile: Compile = False) -> None:
        super().__init__(trained, precision, compile)
        assert self.tokenizer.language
        self._language = self.tokenizer.language
        self._bridge = Bridge(self.vocabulary, self._language)
        self._prompter = Prompter(self.vocabulary, self.config.aligned.chat_template, self.config.aligned.leading_space)
        self._text_model = trained.text_model

    def read(self, text: str, language: str | None = None) -> list[list[int]]:
        self.known_language(language)
        words = self._words(text, self._language)
        self.tokenizer.check_words([word for word, _ in spoken_words(self._written(words), self._language)])
        ids = self._bridge.spell(words)
        self._check_room(len(self._prompter.plain.ids) + sum(map(len, ids)), "Speak the text in parts.")
        return ids

    def deliveries(
        self, texts: Sequence[Sequence[str]], codes: Sequence[Sequence[Tensor | None]], seed: int = 0
    ) -> list[Tensor]:
        """For each list of words, the tokenizer's latents [n, width] for those whose codes are None."""
        scripts = []
        for words, own in zip(texts, codes, strict=True):
            known = [None if each is None else self.lm.space.convert(each[None])[0] for each in own]
            material = replace(self._plain(words), known=known)
            self._check_room(len(material.opening) + sum(map(len, material.words)), "Change fewer words at once.")
            scripts.append(aligned(material))
        return [self.tokenizer.dequantize(torch.stack(each.steps)).cpu() for each in self.generate(scripts, seed)]

    def cascade(self) -> "WordModel":
        """This model with its backbone as it was before training, whose `written_answers` are a text model's."""
        with torch.random.fork_rng(devices=[]):
            backbone = self._text_model() if self._text_model else Backbone.from_pretrained(self.config.backbone, None)
            original = SpeechLM(self.config, backbone, self.tokenizer)
        return WordModel(Trained(original, self.vocabulary, self.corpus), *self._tuning)

    def written_answers(self, questions: Sequence[Tokens], max_tokens: int) -> list[str]:
        """Answers to the questions' transcripts, with no speech in or out."""
        scripts = [self._question(tokens, Conversation(), max_tokens, silent=True) for tokens in questions]
        return ["".join(output.words).strip() for output in self.generate(scripts)]

    def _trial(self) -> Iterable[Part]:
        end = self.vocabulary.end_id
        return aligned(Material(end, [[end]] * 3, opening=[end] * TRIAL_IDS, letters=[1] * 3))

    def _voice_tokens(self, audio: Audio, text: str | None, language: str | None) -> Tokens:
        if not holds_speech(audio):
            raise no_speech(audio)
        return self.tokenizer.encode(audio, text)

    def _voice(self, voice: Clip | None) -> Tensor | None:
        """None if the model has no voice of its own either."""
        if voice is None:
            return None if self.corpus.voice is None else torch.tensor(self.corpus.voice)
        if not is_saved(voice):
            if not holds_speech(audio := as_audio(voice)):  # type: ignore[arg-type]
                raise no_speech(voice)
            return self.tokenizer.voice_of(audio)
        if (speaker := self.voice(voice).speaker) is None:
            raise VocableError("These tokens do not say whose voice they are in. Give a recording as the voice.")
        return speaker

    def _speak(
        self, texts: list[str], voices: list[Tensor | None], seed: int, temperature: Any = None, **options: Any
    ) -> list[Speech]:
        outputs = self.generate([self._script(text, **options) for text in texts], seed, temperature)
        spoken = [replace(out, words=self._text_words(text)) for out, text in zip(outputs, texts, strict=True)]
        return [Speech(sound, "stop") for sound in self._decoded(spoken, voices)]

    def _stream(
        self, text: str | Iterable[str], voice: Tensor | None, seed: int, temperature: Any = None, **options: Any
    ) -> Iterator[Speech]:
        text = checked_text(text, "a TASLM's text to speak")
        phrases = self._phrases(self._script(text, **options), self._text_words(text), voice, seed, temperature)
        return (Speech(sound, reason) for _, sound, reason in phrases)

    def _transcribe(self, heard: list[Tokens]) -> list[str]:
        return [join_words(tokens.words or (), self._language) for tokens in heard]

    def _answer(
        self,
        heard: list[Tokens],
        voice: Tensor | None,
        seed: int,
        aloud: bool,
        around: Conversation,
        limit: int,
        temperature: Any,
    ) -> list[Answer]:
        outputs = self.generate([self._question(tokens, around, limit) for tokens in heard], seed, temperature)
        sounds = self._decoded(outputs, [_answering(voice, each) for each in heard]) if aloud else [None] * len(heard)
        answers = zip(self._transcribe(heard), outputs, sounds, strict=True)
        return [Answer(asked, "".join(out.words).strip(), sound, out.stop_reason) for asked, out, sound in answers]

    def _stream_answer(
        self, heard: Tokens, voice: Tensor | None, seed: int, around: Conversation, limit: int, temperature: Any
    ) -> Iterator[Answer]:
        (question,), script = self._transcribe([heard]), self._question(heard, around, limit)
        phrases = self._phrases(script, None, _answering(voice, heard), seed, temperature)
        return (Answer(question, *phrase) for phrase in phrases)

    def _continue(
        self,
        heard: Tokens,
        seed: int,
        seconds: float | None = None,
        words: int | None = None,
        with_prompt: bool = False,
        temperature: float | None = None,
        text_temperature: float | None = None,
        **unknown_options: Any,
    ) -> Continuation:
        if unknown_options:
            raise TypeError(f"continue_speech() got an unexpected keyword argument {next(iter(unknown_options))!r}")
        if words is None:
            words = math.ceil(seconds * _WORDS_PER_SECOND) if seconds else _CONTINUED_WORDS
        if not 1 <= words <= _MOST_WORDS:
            raise VocableError(f"A continuation may have from 1 to {_MOST_WORDS} words, not {words}.")
        material = self._turn(heard, self._prompter.plain)
        used = len(material.opening) + sum(map(len, material.words))
        self._check_room(used + words, "Shorten the prompt or the continuation.")
        limit = min(_IDS_PER_WORD * words, self.lm.backbone.max_positions - used)
        warmth = checked_temperature(_TEXT_TEMPERATURE if text_temperature is None else text_temperature)
        then = Compose(self._bridge, limit, words, temperature=warmth)
        (output,) = self.generate([aligned(replace(material, then=then))], seed, temperature)
        voice = self._voice(None if heard.speaker is None else heard)
        sounds = [self.tokenizer.decode(replace(heard, speaker=self._speaker(voice)))] if with_prompt else []
        audio = joined([*sounds, *self._decoded([output], [voice])], self.tokenizer.spec.sample_rate)
        return Continuation(self._transcribe([heard])[0], "".join(output.words).strip(), audio, output.stop_reason)

    def _score(self, heard: Tokens, text: str | None) -> Score:
        if text is not None and tuple(self._words(text, self._language)) != heard.words:
            raise VocableError("These tokens have other words than the text. Leave the text out, or give the audio.")
        return self._plausibility([heard])[0]

    def _plausibility(self, heard: list[Tokens]) -> list[Score]:
        return self._taught_scores("aligned", *(self._turn(each, self._prompter.plain) for each in heard))

    @property
    def _ends(self) -> list[int]:
        """A chat model may close its turn with any of its control tokens."""
        return self.vocabulary.control_ids

    def _plain(self, words: Sequence[str]) -> Material:
        return spoken_turn(self._bridge, words, self._prompter.plain)

    def _turn(self, heard: Tokens, opening: Opening) -> Material:
        return spoken_turn(self._bridge, heard.words or (), opening, self.lm.space.steps(heard))

    def _script(
        self, text: str, language: str | None = None, layout: str | None = None, style: str | None = None
    ) -> Iterable[Part]:
        if style:
            raise VocableError("A TASLM takes no style. Leave it out.")
        if layout not in (None, "aligned"):
            raise unknown("layout of this model", layout, ["aligned"])
        self.read(text, language)
        return aligned(self._plain(self._words(text, self._language)))

    def _question(self, heard: Tokens, around: Conversation, limit: int, silent: bool = False) -> Iterable[Part]:
        asking, answering = self._prompter.around_question(*around.texts(self._transcribe([heard])[0]))
        question = self._turn(heard, asking)
        used = len(asking.ids) + sum(map(len, question.words)) + len(answering.ids)
        self._check_room(used + limit, "Shorten the history or the context, or allow the answer fewer tokens.")
        then = Compose(self._bridge, limit, one_line=not self._prompter.chats, silent=silent)
        question = replace(question, speech=None) if silent else question
        return aligned(Material(self.vocabulary.end_id, question=question, opening=answering.ids, then=then))

    def _written(self, words: Sequence[str]) -> list[str]:
        """Words with their spaces, as `Compose` gives them."""
        return [" " * is_spaced(self._language) + word for word in words]

    def _text_words(self, text: str) -> list[str]:
        return self._written(self._words(text, self._language))

    def _decoded(self, outputs: Sequence[Output], voices: Sequence[Tensor | None]) -> list[Audio]:
        """All phrases go through the decoder as one batch."""
        phrases: list[list[Tokens]] = []
        for output, voice in zip(outputs, voices, strict=True):
            start, own = 0, []
            while start < len(output.words):
                end = phrase_end(output.words, start) or len(output.words)
                own += self._tokens(output.words[start:end], output.steps[start:end], voice)
                start = end
            phrases.append(own)
        sounds = iter(self.tokenizer.decode([tokens for own in phrases for tokens in own]))
        return [joined([next(sounds) for _ in own], self.tokenizer.spec.sample_rate) for own in phrases]

    def _phrases(
        self, script: Iterable[Part], known: list[str] | None, voice: Tensor | None, seed: int, temperature: Any
    ) -> Iterator[tuple[str, Audio, str]]:
        """Each phrase's text and sound as soon as it is finished, and the reason to stop as it then stands."""
        steps = self._running.watch(script, seed, self._temperature(temperature))

        def phrases() -> Iterator[tuple[str, Audio, str]]:
            start, spaces = 0, ""  # Spaces wait for more text, so that the pieces add up to a stripped whole.
            with closing(steps):
                for output, goes_on in steps:
                    words = (known or output.words)[: len(output.steps)]
                    while start < len(words) and (end := phrase_end(words, start) or (not goes_on and len(words))):
                        text = spaces + "".join(words[start:end]) if start else "".join(words[:end]).lstrip()
                        sounds = self.tokenizer.decode(self._tokens(words[start:end], output.steps[start:end], voice))
                        yield text.rstrip(), joined(sounds, self.tokenizer.spec.sample_rate), output.stop_reason
                        start, spaces = end, text[len(text.rstrip()) :]

        return phrases()

    def _tokens(self, written: Sequence[str], codes: Sequence[Tensor], voice: Tensor | None) -> list[Tokens]:
        """One phrase for the decoder, or none if there is nothing to say in it."""
        words, own = [], []
        for word, source in spoken_words(written, self._language):
            try:
                self.tokenizer.check_words([word])
            except VocableError as error:
                log.warning("Leaving a word unspoken. %s", error)
                continue
            words.append(word)
            own.append(torch.full_like(codes[0], WITHHELD) if source is None else codes[source])
        if not words:
            return []
        samples = round(len(words) / _WORDS_PER_SECOND * self.tokenizer.spec.sample_rate)  # only to batch by
        parts = torch.stack(own).cpu(), None, samples, self.tokenizer.fingerprint, tuple(words)
        return [Tokens(*parts, speaker=self._speaker(voice))]

    def _speaker(self, voice: Tensor | None) -> Tensor:
        """Zeros are nobody's voice in particular."""
        return torch.zeros(self.tokenizer.spec.speaker_width) if voice is None else voice


def _answering(voice: Tensor | None, question: Tokens) -> Tensor | None:
    """A model with no voice of its own borrows the asker's."""
    return question.speaker if voice is None else voice
