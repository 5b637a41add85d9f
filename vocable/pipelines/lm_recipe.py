"""The recipe that trains a language model: one stage, with one update a batch."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vocable.data.augment import shuffled_phrases
from vocable.data.sampling import Sampler, Subset, Voices
from vocable.lm.layouts import SPEAKING, teach
from vocable.lm.saved import Trained
from vocable.lm.sequence import Sequence
from vocable.noise import keyed
from vocable.pipelines.config import RunConfig
from vocable.pipelines.lm_examples import text_material, usable_layouts
from vocable.training.optimizer import Optimizer
from vocable.training.recipe import Stage, Update

_MAX_VALID_BATCHES = 100


@dataclass(frozen=True)
class Batch:
    sequences: list[Sequence]
    generators: list[np.random.Generator]
    step: int


class LanguageModelRecipe:
    def __init__(self, config: RunConfig, trained: Trained, train: Subset, valid: Subset) -> None:
        self._config, self._trained, self.train, self._valid = config, trained, train, valid
        self._train_voices, self._valid_voices = train.voices, valid.voices
        self._sampler = Sampler(train.store, train.indices, config.train.batch_seconds, config.train.seed)
        self.module = trained.model
        optimizer = Optimizer(self.module.parameters(), self.module.matrices(), config.train)
        self.stages = [Stage(config.train.steps, [Update(optimizer, self._losses)])]

    def batch(self, step: int) -> tuple[Batch, float]:
        indices = next(self._sampler)
        seconds = float(self.train.store.seconds[indices].sum())
        return self._batch(self.train, self._train_voices, indices, step), seconds

    def validate(self, step: int) -> dict[str, float]:
        """Each term's mean over held-out targets, with the same layouts and noise every time."""
        if not len(self._valid):
            return {}
        sampler = Sampler(self._valid.store, self._valid.indices, self._config.train.batch_seconds, seed=0)
        terms, left = defaultdict(list), len(self._valid)
        for indices in islice(sampler, _MAX_VALID_BATCHES):
            batch = self._batch(self._valid, self._valid_voices, indices[:left], step=None)
            for name, values in self.module(batch.sequences, batch.generators, step).items():
                terms[name].append(values)
            if (left := left - len(indices)) <= 0:
                break
        means = {name: float(joined.mean()) for name, values in terms.items() if len(joined := torch.cat(values))}
        return {"loss": sum(mean for name, mean in means.items() if name != "score"), **means}

    def export(self, folder: Path) -> None:
        self._trained.save(folder)

    def state_dict(self) -> dict[str, Any]:
        return {"drawn": self._sampler.drawn}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sampler.drawn = state["drawn"]

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        terms = self.module(batch.sequences, batch.generators, batch.step)
        return {name: values.sum() / max(len(values), 1) for name, values in terms.items()}

    def _batch(self, subset: Subset, voices: Voices, indices: list[int], step: int | None) -> Batch:
        """Without a `step`, the batch is for validation."""
        store, seed = subset.store, self._config.train.seed
        generators = [keyed(seed, step, store.keys[index], store.copies[index]) for index in indices]
        sequences = [
            self._sequence(subset, voices, index, rng, shuffle=step is not None)
            for index, rng in zip(indices, generators, strict=True)
        ]
        return Batch(sequences, generators, step or 0)

    def _sequence(
        self, subset: Subset, voices: Voices, index: int, rng: np.random.Generator, shuffle: bool
    ) -> Sequence:
        config, space, example = self._config, self.module.space, subset.store[index]
        layouts = usable_layouts(example, config)
        weights = np.array(list(layouts.values()))
        layout = list(layouts)[rng.choice(len(weights), p=weights / weights.sum())]

        material = text_material(example, self._trained.vocabulary, config, space.frame_rate)
        material = replace(material, speech=space.steps(example.tokens))
        if layout == "interleaved" and shuffle:
            material = replace(material, order=shuffled_phrases(len(material.words), config.data.shuffle_words, rng))
        prompted = layout in SPEAKING and self._trained.corpus.takes_voice and rng.random() < config.voice.share
        if prompted and (other := voices.pick(index, rng)) is not None:
            material = replace(material, voice=self.module.voice_prompt(subset.store[other].tokens))
        return teach(layout, material)
