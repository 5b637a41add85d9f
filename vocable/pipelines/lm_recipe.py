"""The recipe that trains a language model: one stage, with one update a batch."""

from collections.abc import Mapping
from collections.abc import Sequence as Many
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vocable.audio import Audio
from vocable.data.augment import shuffled_phrases
from vocable.data.example import Example
from vocable.data.sampling import Pick, Sampler, Voices, one_pass
from vocable.devices import moved
from vocable.errors import VocableError
from vocable.lm.layouts import SPEAKING, teach
from vocable.lm.model import SpeechLM
from vocable.lm.saved import Description, Trained
from vocable.lm.sequence import NO_TEXT, Marker, Packed, Sequence, pack
from vocable.lm.space import patched
from vocable.noise import keyed, stable_hash
from vocable.pipelines.lm_examples import Reader
from vocable.pipelines.model import wrap
from vocable.pipelines.run_data import RunData
from vocable.progress import log
from vocable.training.recipe import Stage, Update


@dataclass(frozen=True)
class Batch:
    packed: Packed
    seeds: list[int]  # of each sequence's noise
    step: int
    counts: dict[str, float]


class LanguageModelRecipe:
    def __init__(self, trained: Trained, reader: Reader, data: RunData, voices: Many[Voices]) -> None:
        """`voices` are those of each training corpus."""
        self.trained, self.data, self._reader, self._config = trained, data, reader, reader.config
        self._voices = {True: voices, False: list(map(reader.voices, data.validation))}  # by whether training
        train = self._config.train
        self.module = trained.model
        self.stages = [Stage(train.steps, [Update(self._losses)])]
        self.sampler = Sampler(data.training, self._config.data.weights, train.batch_seconds, train.seed)
        self.validation = one_pass(data.validation, train.batch_seconds)
        self._flops = self.module.flops()

    def batch(self, picks: Many[Pick], step: int | None, stage: int) -> Batch:
        """Validation has the same layouts and noise every time."""
        sequences, seeds = [], []
        for pick in picks:
            store = self.data.store_of(pick, step)
            example, seed = store[pick.row], (self._config.train.seed, step, store.keys[pick.row])
            try:
                sequences.append(self._sequence(pick, example, keyed(*seed, example.copy), step))
                seeds.append(stable_hash(*seed, example.copy, "noise"))
            except VocableError as error:  # A large store is only surveyed, and one row must not end a long run.
                log.error("Leaving '%s' out of this step. %s", example.id, error)
        if not sequences:  # A rank without examples still runs the model, since the others wait for its gradients.
            sequences, seeds = [Sequence()], [0]
            sequences[0].add_text([NO_TEXT], Marker.SPEECH)
        packed = pack(sequences)
        tokens, text = sum(packed.lengths), packed.text_targets.shape[1]
        pairs = sum(length * (length + 1) // 2 for length in packed.lengths)
        work = {"tokens": tokens, "pairs": pairs, "text": text, "heard": len(packed.speech_at)}
        flops = sum(self._flops[name] * n for name, n in (work | {"speech": sum(packed.steps_predicted)}).items())
        counts = {"text": int((packed.text_targets[1] != NO_TEXT).sum()), "distillation": text}
        counts |= {"stop": packed.stop_targets.shape[1], "speech": sum(packed.steps_predicted)}
        counts["ctc"] = sum(len(each.ids) for each in packed.transcripts)
        return Batch(packed, seeds, step or self._config.train.steps, {**counts, "tokens": tokens, "flops": flops})

    def measure(self, model: SpeechLM, batch: Batch, totals: Mapping[str, float]) -> dict[str, Tensor]:
        terms = {name: term for name, term in self._losses(model, batch, totals).items() if totals[_targets_of(name)]}
        return {"loss": torch.stack([term for name, term in terms.items() if name != "score"]).sum(), **terms}

    def export(self, folder: Path, stage: int) -> None:
        self.trained.save(folder)

    def samples(self, folder: Path, count: int) -> list[Audio]:
        """Held-out texts, as far as there are any. The export speaks them, since a sharded model cannot run alone."""
        if not self._config.layouts.trained.keys() & {*SPEAKING, "aligned"}:
            return []
        spoken: list[Audio] = []
        try:
            model = wrap(Description.read(folder).load(self.module.space.tokenizer), self._config.train.precision)
            for example in islice(chain(*self.data.validation, *self.data.training), count):
                with suppress(VocableError):
                    spoken.append(model.speak(example.text or "", language=example.language))
        except torch.OutOfMemoryError:
            log.warning("There is no room for a second copy of the model to speak samples. Set train.samples=0.")
        return spoken

    def _losses(self, model: SpeechLM, batch: Batch, totals: Mapping[str, float]) -> dict[str, Tensor]:
        packed = moved(batch.packed, model.device)
        if packed.speech is not None:
            packed = replace(packed, speech=model.space.convert(packed.speech))
        terms = model(packed, [np.random.default_rng(seed) for seed in batch.seeds], batch.step)
        return {name: values.sum() / max(totals[_targets_of(name)], 1) for name, values in terms.items()}

    def _sequence(self, pick: Pick, example: Example, rng: np.random.Generator, step: int | None) -> Sequence:
        config, reader, training = self._config, self._reader, bool(step)
        if training and config.speech.sample:
            example = example.sampled(rng)
        layouts, material = reader.layouts(example), reader.material(example, rng)
        weights = np.cumsum(list(layouts.values()))
        layout = list(layouts)[weights.searchsorted(rng.random() * weights[-1])]
        if layout == "interleaved" and training:
            material = replace(material, order=shuffled_phrases(len(material.words), config.data.shuffle_words, rng))
        if layout in SPEAKING and self.trained.corpus.takes_voice and rng.random() < config.voice.share:
            other = self._voices[training][pick.source].pick(pick.row, rng)
            if other is not None:
                prompt = self.data.store_of(pick, step)[other].tokens.values
                material = replace(material, voice=patched(prompt, reader.patch)[: reader.voice_steps])
        if material.style and rng.random() >= config.voice.styled:
            material = replace(material, style=[])
        sequence = teach(layout, material)
        if len(sequence) > reader.max_positions:
            raise VocableError(f"It takes {len(sequence)} positions, and the backbone has {reader.max_positions}.")
        return sequence


def _targets_of(term: str) -> str:
    return term if term in ("text", "distillation", "stop", "ctc") else "speech"
