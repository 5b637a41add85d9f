"""The recipe that trains TASTE in three stages, on a store of the vocoder's units and one of Whisper's features."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vocable.audio import Audio
from vocable.data.augment import AugmentConfig
from vocable.data.example import Example
from vocable.data.left_out import BAD
from vocable.data.sampling import Pick, Sampler, Subset, one_pass
from vocable.data.store import Store
from vocable.errors import VocableError
from vocable.noise import keyed, seeded
from vocable.pipelines.config import TasteRunConfig
from vocable.pipelines.lm_examples import SURVEY
from vocable.pipelines.lm_start import learn_vocabulary
from vocable.pipelines.prepare import Curation, Preparation, build_store
from vocable.pipelines.run_data import RunData
from vocable.pretrained.listening import WINDOW_SECONDS
from vocable.progress import log
from vocable.ranks import Ranks
from vocable.tokenizers import Tokenizer, load_tokenizer
from vocable.tokenizers.taste.aggregator import Heard
from vocable.tokenizers.taste.config import SavedTaste
from vocable.tokenizers.taste.listener import Listener
from vocable.tokenizers.taste.model import Taste
from vocable.tokenizers.taste.network import (
    CONTINUOUS,
    QUANTISED,
    TEXT,
    Lesson,
    TasteNetwork,
    check_vocoder,
    voice_statistics,
)
from vocable.tokenizers.taste.parallel import ParallelDecoder
from vocable.tokenizers.taste.saved import VOCODER, save_taste
from vocable.tokenizers.taste.script import Script, Speech, with_pauses
from vocable.tokens import Tokens
from vocable.training.recipe import Stage, Update
from vocable.training.run_folder import RunFolder

_STATISTICS_EXAMPLES = 200


class TasteStart:
    def __init__(self, config: TasteRunConfig) -> None:
        self._config = config

    def tokenizer(self, folder: RunFolder, device: torch.device) -> Tokenizer:
        """The vocoder, whose store is trained on. The config gets its full name."""
        settings = self._config.taste
        copied = folder.under_way and (folder.path / VOCODER).is_dir() and folder.read_settings()["taste"]["vocoder"]
        if copied in (settings.vocoder, str(Path(settings.vocoder).resolve())):  # The copy outlives the original.
            vocoder = load_tokenizer(folder.path / VOCODER, device)
            vocoder.name = str(copied)
        else:
            vocoder = load_tokenizer(settings.vocoder, device)
        settings.vocoder = vocoder.name
        if Path(settings.whisper).is_dir():
            settings.whisper = str(Path(settings.whisper).resolve())
        check_vocoder(settings, vocoder)
        self._listener = Listener(settings.whisper, settings.aggregator.shallow_layer).eval()
        return vocoder

    def check(self, corpora: Sequence[Path]) -> None:
        self._listener.check_settings(self._config.taste.aggregator, self._config.language or "en")

    def recipe(
        self, tokenizer: Tokenizer, data: RunData, folder: RunFolder, resumed: bool, ranks: Ranks
    ) -> "TasteRecipe":
        stores = dict.fromkeys(subset.store for subset in chain(data.training, data.validation))
        self._listener.to(ranks.device)
        features = {
            store: self._features(store, folder.path / f"features-{number}", ranks)
            for number, store in enumerate(stores, 1)
        }
        return ranks.each(lambda: TasteRecipe(self._config, data, features, self._listener.cpu(), tokenizer.cpu()))

    def _features(self, units: Store, out: Path, ranks: Ranks) -> Store:
        """The same examples, heard by Whisper. Words are timed as they will be in use: by the aligner."""
        config, index = self._config, units.index
        augment, curation = _among(index.options, AugmentConfig), _among(index.options, Curation)
        how = Preparation(self._listener, config.language, True, config.data.aligner, augment, realign=True)
        how = replace(how, curation=curation, skip_bad=any(row.cause == BAD for row in units.left_out))
        features = build_store(Path(index.source), out, how, lambda _: None, ranks)
        if not (np.array_equal(features.keys, units.keys) and np.array_equal(features.seconds, units.seconds)):
            raise VocableError(f"{index.source} has changed since {units.folder} was made. Prepare that again.")
        return features


def _among[T](options: Mapping[str, Any], kind: type[T]) -> T:
    return kind(**{key: value for key, value in options.items() if key in vars(kind())})


@dataclass(frozen=True)
class Batch:
    lesson: Lesson
    counts: dict[str, float]


class TasteRecipe:
    def __init__(
        self,
        config: TasteRunConfig,
        data: RunData,
        features: Mapping[Store, Store],
        listener: Listener,
        vocoder: Tokenizer,
    ) -> None:
        """It writes nothing, and gives the same on every rank."""
        assert config.language
        self._config, self._features, self._listener, self._vocoder = config, features, listener, vocoder
        self._saved = SavedTaste(
            config.taste, config.language, config.data.aligner, listener.fingerprint, vocoder.fingerprint
        )
        self._vocabulary = learn_vocabulary(config.text, config.taste.whisper, data.training)
        training = [self._screen(subset, required=True) for subset in data.training]
        self.data = RunData(training, [self._screen(subset, required=False) for subset in data.validation])
        self._stand_in = int(training[0].survey(SURVEY).indices[0])  # a row that was found readable
        self._voices = {subset.store: subset.voices for subset in chain(self.data.validation, training)}
        train, stages = config.train, config.stages
        with seeded(torch.device("cpu"), train.seed):
            self.module = TasteNetwork(config.taste, listener, self._vocabulary.size, vocoder)
        if isinstance(self.module.decoder, ParallelDecoder):
            sample = chain.from_iterable(subset.sample(_STATISTICS_EXAMPLES) for subset in training)
            self.module.decoder.fit(torch.cat([vocoder.latents_of(example.tokens) for example in sample]))
        self.stages = [
            Stage(stages.text, [Update(partial(_losses, stage=TEXT))], frozen=["aggregator"]),
            Stage(stages.continuous, [Update(partial(_losses, stage=CONTINUOUS))]),
            Stage(
                train.steps - stages.text - stages.continuous,
                [Update(partial(_losses, stage=QUANTISED), "", TasteNetwork.settle)],
            ),
        ]
        self.sampler = Sampler(training, config.data.weights, train.batch_seconds, train.seed)
        self.validation = one_pass(self.data.validation, train.batch_seconds)
        log.info(
            "Training %.1fM parameters on %d utterances, validating on %d.",
            sum(parameter.numel() for parameter in self.module.parameters() if parameter.requires_grad) / 1e6,
            sum(len(subset.originals) for subset in training),
            sum(map(len, self.data.validation)),
        )

    @torch.no_grad()
    def batch(self, picks: Sequence[Pick], step: int | None, stage: int) -> Batch:
        """Validation gets every level of every word."""
        chosen = []
        for pick in picks:
            store = self.data.store_of(pick, step)
            try:
                read = self._read(example := self._features[store][pick.row])
            except VocableError as error:  # A large store is only surveyed, and one row must not end a long run.
                log.error("Leaving '%s' out of this step. %s", store[pick.row].id, error)
            else:
                chosen.append(self._example(store, pick.row, example, *read, step))
        weight = float(bool(chosen))
        if not chosen:  # A rank without examples still runs the model, since the others wait for its gradients.
            example = self._features[store := self.data.training[0].store][self._stand_in]
            chosen = [self._example(store, self._stand_in, example, *self._read(example), step)]
        clips, texts, units, voices, levels, tickets = zip(*chosen, strict=True)
        heard, steps = Heard.of(self._listener.whisper.prompt(self._saved.language), clips), [len(u) for u in units]
        script, speech = (
            Script.of(texts, self._vocabulary.size),
            Speech(_padded(units), torch.tensor(steps), heard.times),
        )
        lesson = Lesson(
            heard,
            self._listener.embed(heard.ids),
            script,
            speech,
            torch.stack(voices),
            _padded(levels),
            _padded(tickets),
            weight,
        )
        return Batch(lesson, {"words": weight * sum(map(len, texts)), "steps": weight * sum(steps)})

    def measure(self, module: TasteNetwork, batch: Batch, totals: Mapping[str, float]) -> dict[str, Tensor]:
        """Beside the losses with codes, those from the text alone show what the codes are worth."""
        terms, alone = (module.losses(batch.lesson, totals, stage) for stage in (QUANTISED, TEXT))
        loss = torch.stack([terms[name] for name in alone]).sum()
        return {"loss": loss, **terms, **{f"text_only_{name}": term for name, term in alone.items()}}

    def export(self, folder: Path, stage: int) -> None:
        save_taste(folder, self._saved, self.module, self._vocabulary, self._vocoder)

    def samples(self, folder: Path, count: int) -> list[Audio]:
        """Held-out texts, as far as there are any, with their codes withheld."""
        tokenizer, spoken = load_tokenizer(folder, "cpu"), []
        assert isinstance(tokenizer, Taste)
        for subset in islice(filter(len, chain(self.data.validation, self.data.training)), 1):
            for row in subset.indices[:count]:
                heard = self._features[subset.store][row].tokens
                with suppress(VocableError), torch.no_grad():
                    own = subset.store[row].tokens.speaker
                    speaker = tokenizer.speaker_of([heard.values]) if own is None else own
                    latents = torch.zeros(len(heard.words or ()), tokenizer.spec.width)
                    tokens = Tokens(None, latents, 0, tokenizer.fingerprint, heard.words, speaker=speaker)
                    spoken.append(tokenizer.decode(tokens))
        return spoken

    def _read(self, example: Example) -> tuple[list[list[int]], list[list[int]]]:
        """The ids of each word, for Whisper and for the decoder."""
        if not example.tokens.words:
            raise VocableError("It has no text. Give it a transcript.")
        spelled = self._listener.whisper.spell(example.tokens.words, example.language)
        if sum(map(len, spelled)) > self._listener.room:
            raise VocableError("Its text is too long for Whisper. Split the recording.")
        return spelled, self._vocabulary.read(example.tokens.words, example.language)

    def _screen(self, subset: Subset, required: bool) -> Subset:
        """Leave out what is over-long, and refuse a training example that cannot be read."""
        too_long = subset.store.seconds > WINDOW_SECONDS
        if count := len(subset.where(too_long).originals):
            log.warning(
                "Leaving out %d recordings of over %d s in %s.", count, WINDOW_SECONDS, subset.store.index.source
            )
        subset, unreadable = subset.where(~too_long), np.zeros_like(too_long)
        if required and not len(subset):
            raise VocableError(f"Every recording in {subset.store.index.source} is too long. Split them.")
        for row in subset.survey(SURVEY).indices:
            try:
                self._read(example := self._features[subset.store][row])
            except VocableError as error:
                if required:
                    raise VocableError(f"Example '{example.id}': {error}") from error
                log.warning("Going without '%s'. %s", example.id, error)
                unreadable[row] = True
        return subset.where(~unreadable)

    def _example(
        self, store: Store, row: int, example: Example, spelled: list[list[int]], ids: list[list[int]], step: int | None
    ) -> tuple:
        config, tokens = self._config, store[row].tokens
        rng = keyed(config.train.seed, step, store.keys[row], example.copy)
        assert example.tokens.word_times is not None
        clip = example.tokens.values, spelled, with_pauses(example.tokens.word_times, example.seconds)
        other = self._voices[store].pick(row, rng)
        if self._vocoder.spec.speaker_width:
            voice = (tokens if other is None else store[other].tokens).speaker
        else:
            voice = voice_statistics((example if other is None else self._features[store][other]).tokens.values)
        levels = np.full(len(ids), config.taste.levels)
        if step:
            levels[:] = rng.integers(config.taste.levels) + 1 if rng.random() < config.withhold.levels else levels
            levels *= (rng.random(len(ids)) >= config.withhold.words) & (rng.random() >= config.withhold.clips)
        units = tokens.values if self.module.decoder.reads_codes else self._vocoder.latents_of(tokens)
        return clip, ids, units, voice, torch.tensor(levels), torch.tensor(rng.random(len(ids)))


def _losses(module: TasteNetwork, batch: Batch, totals: Mapping[str, float], stage: str) -> dict[str, Tensor]:
    return module.losses(batch.lesson, totals, stage)


def _padded(rows: Sequence[Tensor]) -> Tensor:
    return pad_sequence(list(rows), batch_first=True)
