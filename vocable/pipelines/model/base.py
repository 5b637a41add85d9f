"""The methods that every model has. What its steps are, frames or words, decides how they are done."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any, Unpack, overload

import torch
from torch import Tensor

from vocable.audio import Audio, as_audio
from vocable.data.manifest import Timed
from vocable.devices import autocast, moved
from vocable.errors import NoWords, VocableError
from vocable.lm.generation import Generation, text_bans
from vocable.lm.layouts import Material, teach
from vocable.lm.parts import Part
from vocable.lm.programs import Output, Pace
from vocable.lm.saved import Trained
from vocable.lm.sequence import NO_TEXT, pack
from vocable.lm.tuning import Compile, computes_in, tune
from vocable.metrics.voicing import holds_speech
from vocable.pipelines.model.clips import Clip, Piece, is_saved, name_of, no_speech
from vocable.pipelines.model.conversation import MAX_TEXT_CHARACTERS, Conversation, checked_text
from vocable.pipelines.model.options import Asking, Continuing, Speaking, checked_asking, checked_temperature
from vocable.pipelines.model.results import Answer, Continuation, Score, Speech
from vocable.pipelines.model.tasks import tasks_of, untaught
from vocable.text import base_language, join_words, language_tag, split_words
from vocable.tokenizers import fingerprint
from vocable.tokens import Tokens

ROWS = 32
NOTHING_TO_SPEAK = "There is nothing to speak in the text. Give at least one word."
_PIECES_AT_ONCE = 4
TRIAL_IDS = 48  # enough for a kernel to share its work between threads


class Model(ABC):
    """Wherever a method takes a list, it runs as one batch, and each item comes out as it would alone.

    Calls and streams that overlap, in one thread or in several, share that batch too.
    """

    _pace: Pace | None = None

    def __init__(self, trained: Trained, precision: str = "fp32", compile: Compile = False) -> None:
        self.config, self.tokenizer = trained.model.config, trained.model.space.tokenizer
        self.lm = trained.model.to(self.tokenizer.device).eval()
        self.vocabulary, self.corpus, self._tuning = trained.vocabulary, trained.corpus, (precision, compile)
        self._precision = computes_in(self.lm.device, precision)
        tune(self.lm, precision, compile)

    @property
    def layouts(self) -> set[str]:
        """Those that the model has learnt."""
        return self.corpus.taught(self.config)

    @property
    def tasks(self) -> list[str]:
        """Which of "tts", "asr", "qa" and "continue" the model can do."""
        return tasks_of(self.layouts)

    @property
    def speaks_answers(self) -> bool:
        return self.corpus.speaks_answers or "tts" in self.tasks

    def check_task(self, task: str) -> None:
        if task not in self.tasks:
            raise untaught(task, self.config.layouts.trained.keys())

    @overload
    def speak(self, text: str, voice: Clip | None = None, seed: int = 0, **options: Unpack[Speaking]) -> Speech: ...  # type: ignore[overload-overlap]
    @overload
    def speak(
        self, text: Sequence[str], voice: Any = None, seed: int = 0, **options: Unpack[Speaking]
    ) -> list[Speech]: ...
    def speak(
        self, text: str | Sequence[str], voice: Any = None, seed: int = 0, **options: Unpack[Speaking]
    ) -> Speech | list[Speech]:
        """Speak a text or a list of texts, in the `voice` of one recording or of one for each text."""
        self.check_task("tts")
        texts, voices = _listed(text), [self._voice(each) for each in _listed(voice)]
        if not isinstance(voice, list | tuple):
            voices *= len(texts)
        if len(voices) != len(texts):
            raise VocableError(f"Got {len(texts)} texts and {len(voices)} voices. Give one voice, or one for each.")
        return _like(text, self._speak(texts, voices, seed, **options))

    def speak_pieces(
        self, text: str, voice: Clip | None = None, seed: int = 0, **options: Unpack[Speaking]
    ) -> Iterator[Speech]:
        """The samples of `speak`, sentence by sentence. It is as fast, and holds only a batch of them in memory."""
        self.check_task("tts")
        return self._speak_pieces(text, self._voice(voice), seed, **options)

    def stream(
        self, text: str | Iterable[str], voice: Clip | None = None, seed: int = 0, **options: Unpack[Speaking]
    ) -> Iterator[Speech]:
        """The samples of `speak`, in chunks as they are made. The last chunk's `stop_reason` is that of the whole.

        The text may itself arrive in chunks, cut anywhere.
        """
        self.check_task("tts")
        return self._stream(text, self._voice(voice), seed, **options)

    def voice(self, recording: Clip, text: str | None = None, language: str | None = None) -> Tokens:
        """A voice to use again or to `save`: from a few seconds of speech and perhaps their text, or a saved one."""
        self._check_takes_voice()
        if not (isinstance(recording, Tokens) or is_saved(recording)):
            return self._voice_tokens(as_audio(recording), text, language)
        if text is not None:
            raise VocableError("A saved voice cannot take a transcript. Give it with the recording.")
        return self.tokenizer.check(recording if isinstance(recording, Tokens) else Tokens.load(str(recording)))

    @overload
    def transcribe(self, audio: Clip) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def transcribe(self, audio: Sequence[Clip]) -> list[str]: ...
    def transcribe(self, audio: Clip | Sequence[Clip]) -> str | list[str]:
        """The text of a recording of any length, or of each in a list."""
        self.check_task("asr")
        pieces = [self._pieces(self.hear(each, any_length=True)) for each in _listed(audio)]
        found, language = (
            (text for _, _, text in self._transcribed(chain(*pieces), 4 * ROWS)),
            self.known_language(None),
        )
        return _like(audio, [join_words([*filter(None, islice(found, len(own)))], language) for own in pieces])

    def transcribe_pieces(self, audio: Clip) -> Iterator[Timed]:
        """`transcribe` as it goes: the start, the end and the text of each stretch of speech."""
        self.check_task("asr")
        return self._transcribed(self._pieces(self.hear(audio, any_length=True)), _PIECES_AT_ONCE)

    @overload
    def answer(  # type: ignore[overload-overlap]
        self, question: Clip, voice: Clip | None = None, seed: int = 0, *, aloud: bool = True, **options: Unpack[Asking]
    ) -> Answer: ...
    @overload
    def answer(
        self,
        question: Sequence[Clip],
        voice: Clip | None = None,
        seed: int = 0,
        *,
        aloud: bool = True,
        **options: Unpack[Asking],
    ) -> list[Answer]: ...
    def answer(
        self, question: Any, voice: Clip | None = None, seed: int = 0, *, aloud: bool = True, **options: Unpack[Asking]
    ) -> Answer | list[Answer]:
        """Answer a spoken question, or each in a list, in the model's own voice or in `voice`.

        If not `aloud`, the same text comes sooner, without audio.
        """
        self.check_task("qa")
        asking, heard = checked_asking(self.config.text.kind, **options), [*map(self.listen, _listed(question))]
        return _like(question, self._answer(heard, self._voice(voice), seed, aloud, *asking))

    def stream_answer(
        self, question: Clip, voice: Clip | None = None, seed: int = 0, **options: Unpack[Asking]
    ) -> Iterator[Answer]:
        """`answer` in pieces as they are made. Their texts and their samples add up to the whole."""
        self.check_task("qa")
        asking = checked_asking(self.config.text.kind, **options)
        return self._stream_answer(self.listen(question), self._voice(voice), seed, *asking)

    def continue_speech(self, audio: Clip, seed: int = 0, **options: Unpack[Continuing]) -> Continuation:
        """Go on from where a recording ends, in its voice."""
        self.check_task("continue")
        seconds, words = options.get("seconds"), options.get("words")
        if seconds is not None and words is not None:
            raise VocableError("Give the length in seconds or in words, not both.")
        if seconds is not None and not 0 < seconds <= self.config.max_seconds:
            raise VocableError(f"The length must be above 0 and at most {self.config.max_seconds:g} s, not {seconds}.")
        return self._continue(self.listen(audio), seed, **options)

    def score(self, audio: Clip, text: str | None = None) -> Score:
        """How likely the model finds a recording's words and its sound. `text` is its transcript, if known."""
        if not {"asr", "continue"} & {*self.tasks}:
            raise VocableError("This model was not trained to score recordings. Train one with layouts.speech=1.")
        heard, text = self.hear(audio), None if text is None else checked_text(text, "the transcript")
        return self._score(self.tokenizer.encode(heard, text) if isinstance(heard, Audio) else heard, text)

    def plausibility(self, recordings: Sequence[Clip]) -> list[Score]:
        """The parts of each recording's `score` that rest on nothing else: all but a transcript given its speech."""
        self.check_task("continue")
        return self._plausibility(self._encoded([*map(self.hear, recordings)]))

    def fingerprint(self) -> str:
        """A hash of the weights as they now are, and of the settings."""
        weights = {name: each.cpu() for name, each in self.lm.state_dict().items()}
        return fingerprint({"tokenizer": self.tokenizer.fingerprint, "settings": repr(self.config)}, weights)

    def hear(self, recording: Clip, any_length: bool = False) -> Audio | Tokens:
        """A recording in memory, or the reason why the model cannot take it."""
        heard = self.tokenizer.check(recording) if isinstance(recording, Tokens) else as_audio(recording)
        if (seconds := self._seconds(heard)) > self.config.max_seconds and not any_length:
            raise VocableError(
                f"{name_of(recording)} lasts {seconds:.1f} s, and this model takes at most "
                f"{self.config.max_seconds:g} s. Split it."
            )
        return heard

    def listen(self, recording: Clip) -> Tokens:
        """The tokens of a question or a prompt, which may stand in for it. Silence and noise are refused."""
        heard = self.hear(recording)
        try:
            if not isinstance(heard, Audio) or holds_speech(heard):
                return self._encoded([heard])[0]
        except NoWords:
            pass
        raise no_speech(recording)

    def generate(
        self, requests: Sequence[Iterable[Part]], seed: int | Sequence[int] = 0, temperature: float | None = None
    ) -> list[Output]:
        """Follow layouts to their end, and return steps and ids as the model made them."""
        seeds, temperature = (
            seed if isinstance(seed, Sequence) else [seed] * len(requests),
            self._temperature(temperature),
        )
        running = self._running
        added = [running.add(parts, own, temperature) for parts, own in zip(requests, seeds, strict=True)]
        running.engine.finish([job for _, job in added])
        return [output for output, _ in added]

    def warm_up(self) -> None:
        """Compile the kernels and record the GPU's graphs now, so that the first request is as fast as later ones."""
        # The largest batch is first, since recordings are lost when the cache grows.
        for rows in [ROWS >> shift for shift in range(ROWS.bit_length())] if self.lm.device.type == "cuda" else [1]:
            self.generate([self._trial() for _ in range(rows)])

    def known_language(self, language: str | None) -> str:
        """The tag under which the model learnt `language`."""
        known = self.corpus.languages
        tag = language_tag(language or self.config.language or known[0])
        matches = [tag] if tag in known else [each for each in known if base_language(each) == base_language(tag)]
        if not matches:
            raise VocableError(
                f"This model was trained on {', '.join(known)}, not {tag}. Set the language to one of those."
            )
        return matches[0]

    @abstractmethod
    def read(self, text: str, language: str | None = None) -> list[list[int]]:
        """The ids that the model reads for each word, or the reason why it cannot speak `text`."""

    @abstractmethod
    def _trial(self) -> Iterable[Part]:
        """A short request to warm up with."""

    def _check_takes_voice(self) -> None:  # noqa: B027
        """Only a model of frames may have learnt without voices."""

    @abstractmethod
    def _voice_tokens(self, audio: Audio, text: str | None, language: str | None) -> Tokens: ...

    @abstractmethod
    def _voice(self, voice: Clip | None) -> Any:
        """What the methods below take as a voice."""

    @abstractmethod
    def _speak(self, texts: list[str], voices: list[Any], seed: int, **options: Any) -> list[Speech]: ...

    @abstractmethod
    def _stream(self, text: str | Iterable[str], voice: Any, seed: int, **options: Any) -> Iterator[Speech]: ...

    def _speak_pieces(self, text: str, voice: Any, seed: int, **options: Any) -> Iterator[Speech]:
        return self._stream(text, voice, seed, **options)

    def _pieces(self, heard: Audio | Tokens) -> Sequence[Piece]:
        """What is transcribed of a recording, each piece on its own."""
        return [(0.0, heard)]

    def _transcribed(self, pieces: Iterable[Piece], at_once: int) -> Iterator[Timed]:
        waiting = iter(pieces)
        while batch := list(islice(waiting, at_once)):
            texts = self._transcribe(self._encoded([heard for _, heard in batch]))
            for (start, heard), text in zip(batch, texts, strict=True):
                yield start, start + self._seconds(heard), text

    def _seconds(self, heard: Audio | Tokens) -> float:
        return heard.seconds if isinstance(heard, Audio) else heard.num_samples / self.tokenizer.spec.sample_rate

    @abstractmethod
    def _transcribe(self, heard: list[Tokens]) -> list[str]: ...

    @abstractmethod
    def _answer(
        self,
        heard: list[Tokens],
        voice: Any,
        seed: int,
        aloud: bool,
        around: Conversation,
        limit: int,
        temperature: Any,
    ) -> list[Answer]: ...

    @abstractmethod
    def _stream_answer(
        self, heard: Tokens, voice: Any, seed: int, around: Conversation, limit: int, temperature: Any
    ) -> Iterator[Answer]: ...

    @abstractmethod
    def _continue(self, heard: Tokens, seed: int, **options: Any) -> Continuation: ...

    @abstractmethod
    def _score(self, heard: Tokens, text: str | None) -> Score: ...

    @abstractmethod
    def _plausibility(self, heard: list[Tokens]) -> list[Score]: ...

    def _words(self, text: str, language: str, most: int = MAX_TEXT_CHARACTERS) -> list[str]:
        if not (words := split_words(checked_text(text, "the text to speak", most), language)):
            raise VocableError(NOTHING_TO_SPEAK)
        return words

    def _encoded(self, heard: list[Audio | Tokens]) -> list[Tokens]:
        encoded = iter(self.tokenizer.encode([each for each in heard if isinstance(each, Audio)]))
        return [next(encoded) if isinstance(each, Audio) else each for each in heard]

    def _check_room(self, positions: int, remedy: str) -> None:
        if positions > (most := self.lm.backbone.max_positions):
            raise VocableError(f"This would take {positions:,} positions, and the backbone has {most:,}. {remedy}")

    @torch.no_grad()
    def _taught_scores(self, layout: str, *materials: Material) -> list[Score]:
        if not (sequences := [teach(layout, material) for material in materials]):
            return []
        self._check_room(max(map(len, sequences)), "Split the recording.")
        with autocast(self.lm.device, self._precision):
            text, speech = self.lm.scores(moved(packed := pack(sequences), self.lm.device))
        labels = [sum(each != NO_TEXT for each in sequence.text_targets.values()) for sequence in sequences]
        parts = zip(text.cpu().split(labels), speech.cpu().split(packed.steps_predicted), strict=True)
        return [Score(*(float(part.mean()) if len(part) else None for part in own)) for own in parts]

    def _generation(self, rows: int) -> Generation:
        return Generation(self.lm, self._pace, self._bans, rows, self._precision)

    def _temperature(self, given: float | None) -> float:
        return checked_temperature(self.lm.head.temperature if given is None else given)

    @cached_property
    def _running(self) -> Generation:
        return self._generation(ROWS)

    @cached_property
    def _bans(self) -> Tensor:
        vocabulary = self.vocabulary
        return text_bans(self.lm.backbone.vocabulary_size, vocabulary.writable, self._ends).to(self.lm.device)

    @property
    def _ends(self) -> list[int]:
        return [self.vocabulary.end_id]


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _like(given: Any, results: list[Any]) -> Any:
    return results if isinstance(given, list | tuple) else results[0]
