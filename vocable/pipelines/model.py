"""`load`: a trained model as its users see it, to speak and to transcribe."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import torch
from torch import Tensor

from vocable.audio import Audio, AudioLike, as_audio
from vocable.devices import autocast
from vocable.errors import VocableError, unknown
from vocable.files import PathLike
from vocable.lm.generation import Generation, Output, Pace
from vocable.lm.layouts import LAYOUTS, SPEAKING, Material, Part
from vocable.lm.saved import Trained, find_model
from vocable.progress import log
from vocable.text import base_language, language_tag, split_words
from vocable.tokens import Tokens

MAX_TEXT_CHARACTERS = 20_000

_ROWS = 32
# A stream's chunks start at one step, for an early first sound, and double up to this: the codec is faster on more.
_LARGEST_CHUNK_STEPS = 8

Recording = AudioLike | Tokens


class Speech(Audio):
    """Generated audio. `stop_reason` is "stop" if the model ended it, and "length" if a bound cut it short."""

    stop_reason: str

    def __init__(self, audio: Audio, stop_reason: str) -> None:
        super().__init__(audio.samples, audio.sample_rate)
        object.__setattr__(self, "stop_reason", stop_reason)


def load(model: PathLike, device: str | None = None, precision: str = "fp32") -> "Model":
    """Load a run folder, a copy of its model files, or a Hub id."""
    saved = find_model(model)
    return Model(saved.load(saved.load_tokenizer(device, precision)), precision)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


class Model:
    """Wherever a method takes a list, it runs as one batch, and each item comes out as it would alone."""

    def __init__(self, trained: Trained, precision: str = "fp32") -> None:
        self.config, self.tokenizer = trained.model.config, trained.model.space.tokenizer
        self.lm = trained.model.to(self.tokenizer.device).eval()
        self.vocabulary, self.corpus = trained.vocabulary, trained.corpus
        rate = self.lm.space.frame_rate
        self._pace = Pace(rate, self.corpus.steps_per_id, math.ceil(self.config.max_seconds * rate))
        self._writable = torch.tensor(self.vocabulary.writable, device=self.lm.device)
        self._precision = precision

    @property
    def tasks(self) -> list[str]:
        """Which of "tts" and "asr" the model was trained for."""
        layouts = self.config.layouts.trained
        return [task for task, needs in (("tts", SPEAKING), ("asr", ("asr",))) if layouts.keys() & needs]

    def check_task(self, task: str) -> None:
        if task not in self.tasks:
            verb, layout = ("speak text", "interleaved") if task == "tts" else ("transcribe", "asr")
            raise VocableError(f"This model was not trained to {verb}. Train one with layouts.{layout}=1.")

    @overload
    def speak(  # type: ignore[overload-overlap]
        self,
        text: str,
        voice: Recording | None = None,
        seed: int = 0,
        *,
        language: str | None = None,
        temperature: float | None = None,
        layout: str | None = None,
    ) -> Speech: ...
    @overload
    def speak(
        self,
        text: Sequence[str],
        voice: Recording | Sequence[Recording | None] | None = None,
        seed: int = 0,
        *,
        language: str | None = None,
        temperature: float | None = None,
        layout: str | None = None,
    ) -> list[Speech]: ...
    def speak(
        self,
        text: str | Sequence[str],
        voice: Recording | Sequence[Recording | None] | None = None,
        seed: int = 0,
        *,
        language: str | None = None,
        temperature: float | None = None,
        layout: str | None = None,
    ) -> Speech | list[Speech]:
        """Speak a text or a list of texts, in the `voice` of one recording or of one for each text."""
        texts, voices = _listed(text), [self._voice(each) for each in _listed(voice)]
        if not isinstance(voice, list | tuple):
            voices *= len(texts)
        if len(voices) != len(texts):
            raise VocableError(f"Got {len(texts)} texts and {len(voices)} voices. Give one voice, or one for each.")
        requests = [self._script(each, prompt, language, layout) for each, prompt in zip(texts, voices, strict=True)]
        outputs = self.generate(requests, seed, temperature)
        sounds = self.tokenizer.decode([self._tokens(output.steps, 0) for output in outputs])
        spoken = [Speech(sound, output.stop_reason) for sound, output in zip(sounds, outputs, strict=True)]
        return spoken if isinstance(text, list | tuple) else spoken[0]

    def stream(
        self,
        text: str,
        voice: Recording | None = None,
        seed: int = 0,
        *,
        language: str | None = None,
        temperature: float | None = None,
        layout: str | None = None,
    ) -> Iterator[Speech]:
        """The samples of `speak`, in chunks as they are made. The last chunk's `stop_reason` is that of the whole."""
        generation = self._generation(1, temperature)
        output = generation.add(self._script(text, self._voice(voice), language, layout), seed)
        decoder = self.tokenizer.decoder_stream()

        def chunks() -> Iterator[Speech]:
            sent, size = 0, 1
            while generation.engine.busy:
                generation.engine.advance()
                # One step is held back, so that there is always a last chunk to say why the speech ended.
                if len(output.steps) > sent + size:
                    yield Speech(decoder.push(self._tokens(output.steps[: sent + size], sent)), output.stop_reason)
                    sent, size = sent + size, min(2 * size, _LARGEST_CHUNK_STEPS)
            rest = decoder.push(self._tokens(output.steps, sent))
            yield Speech(
                Audio(torch.cat([rest.samples, decoder.finish().samples], 1), rest.sample_rate), output.stop_reason
            )

        return chunks()

    @overload
    def transcribe(self, audio: Recording) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def transcribe(self, audio: Sequence[Recording]) -> list[str]: ...
    def transcribe(self, audio: Recording | Sequence[Recording]) -> str | list[str]:
        """The text of a recording, or of each in a list."""
        self.check_task("asr")
        heard = [self.hear(recording) for recording in _listed(audio)]
        encoded = iter(self.tokenizer.encode([each for each in heard if isinstance(each, Audio)]))
        steps = [self.lm.space.steps(next(encoded) if isinstance(each, Audio) else each) for each in heard]
        outputs = self.generate([LAYOUTS["asr"](Material(self.vocabulary.end_id, speech=each)) for each in steps])
        texts = [self.vocabulary.decode(output.ids) for output in outputs]
        for number, output in enumerate(outputs, 1):
            if output.stop_reason == "length":
                log.warning("Transcript %d was cut short: it ran longer than its recording could hold.", number)
        return texts if isinstance(audio, list | tuple) else texts[0]

    def generate(
        self, requests: Sequence[Iterable[Part]], seed: int = 0, temperature: float | None = None
    ) -> list[Output]:
        """Follow layouts to their end, and return steps and ids as the model made them."""
        generation = self._generation(min(len(requests), _ROWS), temperature)
        outputs = [generation.add(parts, seed) for parts in requests]
        while generation.engine.busy:
            generation.engine.advance()
        return outputs

    def read(self, text: str, language: str | None = None) -> list[list[int]]:
        """The ids that the model reads for each word, or the reason why it cannot speak `text`."""
        if not isinstance(text, str):
            raise VocableError(f"Expected text to speak, not {type(text).__name__}.")
        if len(text) > MAX_TEXT_CHARACTERS:
            raise VocableError(f"The text is over {MAX_TEXT_CHARACTERS:,} characters long. Speak it in parts.")
        language = self.known_language(language)
        words = self.vocabulary.read(split_words(text, language), language)
        if not words:
            raise VocableError("There is nothing to speak in the text. Give at least one word.")
        seconds = sum(map(len, words)) * self._pace.steps_per_id / self._pace.frame_rate
        # The corpus's pace is an average, so the longest text that it was trained on may seem longer than it was.
        if seconds > 2 * self.config.max_seconds:
            raise VocableError(
                f"The text would take about {seconds:.0f} s, and this model is made for at most "
                f"{self.config.max_seconds:g} s. Speak it sentence by sentence."
            )
        return words

    def _script(self, text: str, voice: Tensor | None, language: str | None, layout: str | None) -> Iterable[Part]:
        self.check_task("tts")
        trained = [name for name in SPEAKING if name in self.config.layouts.trained]
        if layout not in (None, *trained):
            raise unknown("layout of this model", layout, trained)
        return LAYOUTS[layout or trained[0]](Material(self.vocabulary.end_id, self.read(text, language), voice=voice))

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

    def _voice(self, voice: Recording | None) -> Tensor | None:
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

    def hear(self, recording: Recording) -> Audio | Tokens:
        """A recording in memory, or the reason why the model cannot transcribe it."""
        heard = self.tokenizer.check(recording) if isinstance(recording, Tokens) else as_audio(recording)
        seconds = heard.seconds if isinstance(heard, Audio) else heard.num_samples / self.tokenizer.spec.sample_rate
        if seconds > self.config.max_seconds:
            name = "The recording" if isinstance(recording, Audio | Tokens) else recording
            raise VocableError(
                f"{name} lasts {seconds:.1f} s, and this model takes at most {self.config.max_seconds:g} s. Split it."
            )
        return heard

    def _generation(self, rows: int, temperature: float | None) -> Generation:
        if temperature is None:
            temperature = self.lm.head.temperature
        if not 0 <= temperature <= 10:
            raise VocableError(f"The temperature must be between 0 and 10, not {temperature}.")
        return Generation(self.lm, self._pace, self._writable, rows, temperature, self._precision)

    @torch.no_grad()
    def _tokens(self, steps: list[Tensor], first: int) -> Tokens:
        """`steps` from `first` on, refined in the light of those before."""
        start = max(0, first - self.lm.head.refine_context)
        with autocast(self.lm.device, "fp32"):
            return self.lm.space.tokens(self.lm.head.refine(torch.stack(steps[start:]))[first - start :])
