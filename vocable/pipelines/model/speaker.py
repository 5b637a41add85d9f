"""How a model of frames speaks: a text of any length, sentence by sentence, in one voice."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor

from vocable.audio import Audio
from vocable.data.manifest import Timed
from vocable.devices import aside, autocast
from vocable.errors import VocableError, unknown
from vocable.lm.generation import Generation
from vocable.lm.layouts import LAYOUTS, SPEAKING, Material, steps_per_word
from vocable.lm.model import voice_steps
from vocable.lm.parts import Given, Part, Speak
from vocable.lm.programs import Output, Pace
from vocable.lm.saved import Trained
from vocable.lm.sequence import Marker
from vocable.lm.tuning import Compile
from vocable.noise import stable_hash
from vocable.pipelines.model.base import NOTHING_TO_SPEAK, ROWS, TRIAL_IDS, Model
from vocable.pipelines.model.clips import Clip, no_speech
from vocable.pipelines.model.conversation import checked_text
from vocable.pipelines.model.prompts import TRANSCRIBED_SECONDS, check_transcribed, trimmed, without_words
from vocable.pipelines.model.results import Speech, joined, spoken_in_turn
from vocable.pretrained.aligner import load_aligner
from vocable.text.sentences import BREAK, Word, arriving_words, sentences
from vocable.text.styles import style_ids, style_words
from vocable.tokens import Tokens

# A stream's chunks start at one step, for an early first sound, and double up to this: the codec is faster on more.
_LARGEST_CHUNK_STEPS = 8
_MOST_CHARACTERS = 10_000_000  # a week of speech
_MOST_STYLE_IDS = 512
_SPARE_POSITIONS = 8
_CLAUSE_SHARE = 0.6  # of the longest piece, after which a clause always ends one
_SHORTEST_LIMIT_SECONDS = 4.0


@dataclass
class _Reading:
    """One text on its way to speech."""

    layout: str
    manner: Material  # the voice and the style
    pieces: Iterator[Iterator[Word]]
    seed: int
    begun: int = 0
    seconds: float = 0.0  # spoken so far
    stop_reason: str = "stop"

    def script(self, words: Iterable[Word]) -> tuple[Iterable[Part], int]:
        """The next piece's parts and seed."""
        seed = stable_hash(self.seed, self.begun) if self.begun else self.seed
        self.begun += 1
        return LAYOUTS[self.layout](replace(self.manner, coming=(word.ids for word in words))), seed


class FrameSpeaker(Model):
    _pace: Pace

    def __init__(self, trained: Trained, precision: str = "fp32", compile: Compile = False) -> None:
        super().__init__(trained, precision, compile)
        self._aligners = cache(partial(load_aligner, device=self.lm.device))
        rate = self.lm.space.step_rate
        self._pace = Pace(rate, self.corpus.steps_per_id, math.ceil(self.config.max_seconds * rate))
        # The most seconds that the model has seen at once, and the most that it has seen often.
        self._longest = max(self.corpus.longest_seconds or self.config.max_seconds, _SHORTEST_LIMIT_SECONDS)
        self._usual = max(min(2 * (self.corpus.usual_seconds or math.inf), self._longest), _SHORTEST_LIMIT_SECONDS)

    def read(self, text: str, language: str | None = None) -> list[list[int]]:
        return [word.ids for word in self._read(text, self.known_language(language))]

    def warm_up(self) -> None:
        super().warm_up()
        if self.speaks_answers:
            for _ in range(2):  # A GPU meets chunks of each size, and then records them.
                list(
                    self._chunks(self._trial(3 * _LARGEST_CHUNK_STEPS if self.lm.device.type == "cuda" else 1), 0, None)
                )

    def _trial(self, steps: int = 3) -> Iterable[Part]:
        return [Given([self.vocabulary.end_id] * TRIAL_IDS, Marker.WORD), Speak(None, None, steps)]

    def _voice_tokens(self, audio: Audio, text: str | None, language: str | None) -> Tokens:
        if audio.silent:
            raise no_speech(audio)
        if text is None:  # A second to spare, so that the cut leaves the prompt's own steps as they are.
            return self.tokenizer.encode(trimmed(audio, self.config.voice.seconds + 1))
        audio = trimmed(audio, math.inf)
        check_transcribed(audio.seconds, self.config.max_seconds)
        language = self.known_language(language)
        words, times = [word.text for word in self._read(text, language)], None
        if "interleaved" in self.layouts:
            times = torch.tensor(self._aligners(language).align(audio, words))
        return replace(self.tokenizer.encode(audio), words=tuple(words), word_times=times)

    def _voice(self, voice: Clip | None) -> Tokens | None:
        if voice is None:
            return None
        tokens = self.voice(voice)
        # An example from a store has words too, however long it is.
        seconds = tokens.num_samples / self.tokenizer.spec.sample_rate
        return tokens if seconds <= TRANSCRIBED_SECONDS else without_words(tokens)

    def _speak(
        self, texts: list[str], voices: list[Tokens | None], seed: int, temperature: Any = None, **options: Any
    ) -> list[Speech]:
        readings = [self._reading(_whole(text), v, seed, **options) for text, v in zip(texts, voices, strict=True)]
        spoken: list[list[Speech]] = [[] for _ in texts]
        for number, speech in self._batches(readings, temperature):
            spoken[number].append(speech)
        return [spoken_in_turn(own) for own in spoken]

    def _speak_pieces(
        self, text: str, voice: Tokens | None, seed: int, temperature: Any = None, **options: Any
    ) -> Iterator[Speech]:
        reading = self._reading(_whole(text), voice, seed, **options)
        return (speech for _, speech in self._batches([reading], temperature))

    def _stream(
        self, text: str | Iterable[str], voice: Tokens | None, seed: int, temperature: Any = None, **options: Any
    ) -> Iterator[Speech]:
        reading, temperature = self._reading(text, voice, seed, **options), self._temperature(temperature)
        own = None if isinstance(text, str) else self._generation(1)  # Waiting for a word must hold up no one else.

        def chunks() -> Iterator[Speech]:
            for piece in reading.pieces:
                words: list[Word] = []
                told = 0
                for sound, output, last in self._chunks(*reading.script(_noted(piece, words)), temperature, own):
                    times = self._times(reading, words, output, told)
                    told += len(times or ())
                    if last:
                        self._finish(reading, output)
                    yield Speech(sound, reading.stop_reason, times)
            if not reading.begun:
                raise VocableError(NOTHING_TO_SPEAK)

        return chunks()

    def _reading(
        self,
        text: str | Iterable[str],
        voice: Tokens | None,
        seed: int,
        language: str | None = None,
        layout: str | None = None,
        style: str | None = None,
    ) -> _Reading:
        """All of a text that is given whole is checked here."""
        trained, language = [name for name in SPEAKING if name in self.layouts], self.known_language(language)
        if layout not in (None, *trained):
            raise unknown("layout of this model", layout, trained)
        layout = layout or trained[0]
        chunks = [_whole(text)] if isinstance(text, str | bytes) or not isinstance(text, Iterable) else text

        def words() -> Iterator[Word]:
            return (self._word(word, language) for word in arriving_words(chunks, language))

        if isinstance(text, str) and not sum(len(word.ids) for word in words()):
            raise VocableError(NOTHING_TO_SPEAK)
        manner = replace(self._manner(voice, layout, language), style=self._style(style, language))
        return _Reading(layout, manner, sentences(words(), *self._sizes(manner)), seed)

    def _manner(self, voice: Tokens | None, layout: str, language: str) -> Material:
        """With a transcript, the prompt is also the beginning of each sentence."""
        end, lead = self.vocabulary.end_id, None
        if voice is None:
            return Material(end)
        if voice.words and (layout != "interleaved" or voice.word_times is not None):
            steps = self._unfinished(voice)
            if len(voice.words) > len(steps) and layout == "interleaved":
                raise VocableError(f"The voice is too short for {len(voice.words)} words. Check its transcript.")
            starts = [0.0] if voice.word_times is None else voice.word_times[:, 0].tolist()
            shares = steps_per_word(starts, len(steps), self._pace.step_rate)
            lead = Material(end, self.vocabulary.read(voice.words, language), speech=steps, word_steps=shares)
        return Material(end, voice=self.lm.voice_prompt(voice), lead=lead)

    def _unfinished(self, tokens: Tokens) -> Tensor:
        """The steps of speech that is to go on. A tail or a padded patch would say that it has ended."""
        spec, patch, steps = self.tokenizer.spec, self.lm.space.patch, self.lm.space.steps(tokens)
        return steps[: max(1, tokens.num_samples // (patch * (spec.hop or 1)))] if spec.tail or patch > 1 else steps

    def _sizes(self, manner: Material) -> tuple[int, int]:
        """The ids of a usual piece and of the longest, which with the prompt stays within what the model has seen."""
        lead = manner.lead or Material(manner.end_id)
        steps = 0 if lead.speech is None else len(lead.speech)
        taken = steps + sum(len(word) + 1 for word in lead.words) + len(manner.style)
        taken += voice_steps(self.config, self.tokenizer) + _SPARE_POSITIONS
        each = math.ceil(2 + 3 * self._pace.steps_per_id)  # the most positions that an id leads to
        self._check_room(taken + each, "Give a shorter voice or style.")
        seconds = max(self._longest - steps / self._pace.step_rate, self._usual)
        most = min(self._ids_in(seconds), (self.lm.backbone.max_positions - taken) // each)
        return min(self._ids_in(self._usual), round(_CLAUSE_SHARE * most)), most

    def _style(self, description: str | None, language: str) -> list[int]:
        if not (words := style_words(checked_text("" if description is None else description, "the style"))):
            return []
        if not self.corpus.styles:
            raise VocableError("This model was trained without styles. Leave it out, or give rows a 'style' and train.")
        # A pretrained backbone knows more words than its speech has shown it.
        known = {word for style in self.corpus.styles for word in style_words(style)}
        if self.config.text.kind != "backbone" and known.isdisjoint(words):
            raise unknown("style of this model", description, self.corpus.styles[:12])
        if len(ids := style_ids(self.vocabulary, str(description), language)) > _MOST_STYLE_IDS:
            raise VocableError(f"The style takes over {_MOST_STYLE_IDS} tokens. Describe it in a sentence or two.")
        return ids

    def _read(self, text: str, language: str) -> list[Word]:
        return [self._word(word, language) for word in self._words(text, language, _MOST_CHARACTERS)]

    def _word(self, text: str, language: str) -> Word:
        (ids,) = [[]] if text == BREAK else self.vocabulary.read([text], language)
        if len(ids) > self._ids_in(2 * self.config.max_seconds):
            raise VocableError(f"'{text[:30]}...' is too long for one word. Put spaces in it.")
        return Word(text, ids)

    def _ids_in(self, seconds: float) -> int:
        return math.ceil(seconds * self._pace.step_rate / max(self._pace.steps_per_id, 1e-3))

    def _check_takes_voice(self) -> None:
        if not self.corpus.takes_voice:
            raise VocableError(
                "This model was trained without voice prompts, which need several speakers in the manifest. "
                "Leave the voice out."
            )

    def _batches(self, readings: Sequence[_Reading], temperature: float | None) -> Iterator[tuple[int, Speech]]:
        """Each piece's speech with the number of its text. Where first pieces set the voice, they all go first."""

        def pieces(count: int | None) -> Iterator[tuple[int, list[Word]]]:
            return ((n, list(piece)) for n, reading in enumerate(readings) for piece in islice(reading.pieces, count))

        waits = self.corpus.takes_voice and any(reading.manner.voice is None for reading in readings)
        for rows in (pieces(int(waits)), pieces(None)):
            while batch := list(islice(rows, 2 * ROWS)):
                scripts, seeds = zip(*(readings[number].script(words) for number, words in batch), strict=True)
                outputs = self.generate(scripts, seeds, temperature)
                for (number, words), output, sound in zip(batch, outputs, self._decoded(outputs), strict=True):
                    times = self._times(reading := readings[number], words, output)
                    self._finish(reading, output)
                    yield number, Speech(sound, reading.stop_reason, times)

    def _times(self, reading: _Reading, words: Sequence[Word], output: Output, first: int = 0) -> list[Timed] | None:
        """Those of the words finished so far, from `first` on. A word has the pause after it."""
        if reading.layout != "interleaved":
            return None
        edges = [reading.seconds + steps / self._pace.step_rate for steps in chain([0], output.ends)]
        return [(edges[n], edges[n + 1], words[n].text.strip()) for n in range(first, len(output.ends))]

    def _finish(self, reading: _Reading, output: Output) -> None:
        """Without a prompt, the voice that the first piece happened to get is that of all the rest."""
        reading.seconds += len(output.steps) / self._pace.step_rate
        if output.stop_reason != "stop":
            reading.stop_reason = output.stop_reason
        if self.corpus.takes_voice and reading.manner.voice is None:
            prompt = torch.stack(output.steps[: voice_steps(self.config, self.tokenizer)])
            reading.manner = replace(reading.manner, voice=prompt)

    def _decoded(self, outputs: Sequence[Output]) -> list[Audio]:
        return self.tokenizer.decode([self._tokens(output.steps, 0) for output in outputs])

    def _chunks(
        self, script: Iterable[Part], seed: int, temperature: float | None, own: Generation | None = None
    ) -> Iterator[tuple[Audio, Output, bool]]:
        """Each chunk's sound, the output so far, and whether it is the last. Arriving text has its `own` batch.

        The chunks' sizes do not depend on how far others have advanced the batch, so neither do the samples.
        """
        steps = (own or self._running).watch(script, seed, self._temperature(temperature))
        largest = 1 if own else _LARGEST_CHUNK_STEPS  # Steps that wait to fill a chunk would wait for the next word.

        def whole() -> Iterator[tuple[Audio, Output, bool]]:
            with closing(steps):
                yield from ((self._decoded([output])[0], output, True) for output, goes_on in steps if not goes_on)

        def chunks() -> Iterator[tuple[Audio, Output, bool]]:
            sent, size, decoder = 0, 1, self.tokenizer.decoder_stream()
            with closing(steps):
                for output, _ in steps:
                    # The last step is held back. A GPU may still be making it, and a last chunk says why speech ended.
                    while len(output.steps) > sent + size:
                        with aside(self.lm.device):
                            sound = decoder.push(self._tokens(output.steps[: sent + size], sent))
                        yield sound, output, False
                        sent, size = sent + size, min(2 * size, largest)
            tokens = self._tokens(output.steps, sent)  # Not aside, so that this waits for the last step.
            with aside(self.lm.device):
                rest = [decoder.push(tokens), decoder.finish()]
            yield joined(rest, self.tokenizer.spec.sample_rate), output, True

        return chunks() if self.tokenizer.spec.streams else whole()

    @torch.no_grad()
    def _tokens(self, steps: list[Tensor], first: int) -> Tokens:
        """`steps` from `first` on, refined in the light of those before."""
        start = max(0, first - self.lm.head.refine_context)
        with autocast(self.lm.device, "fp32"):
            return self.lm.space.tokens(self.lm.head.refine(torch.stack(steps[start:]))[first - start :])


def _whole(text: object) -> str:
    return checked_text(text, "the text to speak", _MOST_CHARACTERS)


def _noted(words: Iterable[Word], notes: list[Word]) -> Iterator[Word]:
    for word in words:
        notes.append(word)
        yield word
