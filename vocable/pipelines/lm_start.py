"""The model that a run starts with: new, inherited from `init`, or awaiting the run's own checkpoint."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import torch

from vocable.data.corpus import read_corpus
from vocable.data.sampling import Subset
from vocable.data.store import is_store
from vocable.errors import VocableError
from vocable.lm.model import SpeechLM
from vocable.lm.saved import CorpusFacts, Description, Trained, find_model
from vocable.noise import seeded
from vocable.pipelines.config import RunConfig
from vocable.pipelines.lm_examples import SURVEY
from vocable.pipelines.lm_frames import FrameReader
from vocable.pipelines.lm_parts import load_donors, take_parts
from vocable.pipelines.lm_recipe import LanguageModelRecipe
from vocable.pipelines.lm_words import WordReader
from vocable.pipelines.run_data import RunData
from vocable.pretrained.backbone import SCRATCH, Backbone
from vocable.pretrained.lora import add_lora
from vocable.progress import log
from vocable.ranks import Ranks
from vocable.text import TextConfig, Vocabulary, build_vocabulary
from vocable.tokenizers import Tokenizer, load_tokenizer
from vocable.tokens import Tokens
from vocable.training.run_folder import RunFolder

_STATISTICS_SECONDS = 3600  # of speech, from which the latents' mean and PCA are taken
_TEXTS_PER_PIECE = 10  # that sentencepiece learns from


@dataclass(frozen=True)
class ModelStart:
    config: RunConfig

    def tokenizer(self, folder: RunFolder, device: torch.device) -> Tokenizer:
        """The run or its parent may hold a copy, which outlives the original. The config gets its full name."""
        config = self.config
        known = Description.read(folder.path) if folder.under_way else find_model(config.init) if config.init else None
        if known and known.config.tokenizer in (config.tokenizer, str(Path(config.tokenizer).resolve())):
            tokenizer = known.load_tokenizer(device)
        else:
            tokenizer = load_tokenizer(config.tokenizer, device)
        config.tokenizer = tokenizer.name
        config.check_tokenizer(tokenizer)
        return tokenizer

    def check(self, corpora: Sequence[Path]) -> None:
        config = self.config
        for name in filter(None, vars(config.parts).values()):
            find_model(name)
        if not config.init and (manifests := [path for path in corpora if not is_store(path)]):
            rows = (row for path in manifests for row in islice(read_corpus(path, config.language), SURVEY))
            texts = (
                (text, row.language) for row in rows for text in (row.text, *row.answers[: config.answers]) if text
            )
            build_vocabulary(config.text, texts, config.text_source)
            if config.backbone != SCRATCH:
                Backbone.from_pretrained(config.backbone, None)

    def recipe(
        self, tokenizer: Tokenizer, data: RunData, folder: RunFolder, resumed: bool, ranks: Ranks
    ) -> LanguageModelRecipe:
        saved = ranks.first(lambda: Description.read(folder.path) if resumed else None)
        recipe = ranks.each(lambda: build_recipe(self.config, tokenizer, data, saved))
        if not resumed:
            ranks.first(lambda: recipe.trained.describe(folder.path))
        return recipe


def build_recipe(
    config: RunConfig, tokenizer: Tokenizer, data: RunData, resumed: Description | None = None
) -> LanguageModelRecipe:
    """It writes nothing, and gives the same on every rank."""
    init = find_model(config.init) if config.init and not resumed else None
    with seeded(torch.device("cpu"), config.train.seed):
        start = None
        if resumed:
            start = resumed.build(tokenizer, config)
        elif init:
            start = init.load(tokenizer, config)
        donors = {} if resumed else load_donors(config, tokenizer)
        parent = start or donors.get("backbone")
        vocabulary = parent.vocabulary if parent else learn_vocabulary(config.text, config.text_source, data.training)
        backbone = start.model.backbone if start else _backbone(config, vocabulary)

        reader = (WordReader if config.by_word else FrameReader)(config, vocabulary, tokenizer, backbone.max_positions)
        if config.init:
            reader.report_lacking(data.training)
        training = [reader.screen(subset, leave_unreadable=bool(config.init)) for subset in data.training]
        validation = [reader.screen(subset, leave_unreadable=True) for subset in data.validation]
        for subset in training:
            if not len(subset):
                raise VocableError(
                    f"Every training example in {subset.store.folder} is too long or unreadable; see above."
                )

        model = start.model if start else SpeechLM(config, backbone, tokenizer, _statistics_sample(training))
        take_parts(model, donors, config)
        _choose_what_trains(model, config)

    voices = [reader.voices(subset) for subset in training]
    facts = resumed.corpus if resumed else reader.corpus_facts(training, voices)
    if init:
        facts = _inherited(facts, init)
    if facts.untaught and not resumed:
        log.warning("No row can teach layouts.%s, so the model goes without.", " or layouts.".join(facts.untaught))
    log.info(
        "Training %.1fM parameters on %d utterances (%s), validating on %d.",
        sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad) / 1e6,
        sum(len(subset.originals) for subset in training),
        ", ".join(facts.languages),
        sum(map(len, validation)),
    )
    return LanguageModelRecipe(Trained(model, vocabulary, facts), reader, RunData(training, validation), voices)


def learn_vocabulary(text: TextConfig, backbone: str | None, training: Sequence[Subset]) -> Vocabulary:
    count = max(SURVEY, _TEXTS_PER_PIECE * text.size * (text.kind == "sentencepiece"))
    examples = (example for subset in training for example in subset.originals.survey(count))
    return build_vocabulary(text, ((each, e.language) for e in examples for each in e.texts), backbone)


def _inherited(facts: CorpusFacts, parent: Description) -> CorpusFacts:
    """What the parent learnt stays open. So does its pace, if the new speech has no text to measure one by."""
    before = parent.corpus
    return replace(
        facts,
        languages=list(dict.fromkeys(facts.languages + before.languages)),
        steps_per_id=facts.steps_per_id or before.steps_per_id,
        untaught=[name for name in facts.untaught if name not in before.taught(parent.config)],
        speaks_answers=facts.speaks_answers or before.speaks_answers,
        longest_seconds=max(facts.longest_seconds or 0, before.longest_seconds or 0),
        styles=list(dict.fromkeys(facts.styles + before.styles)),
    )


def _backbone(config: RunConfig, vocabulary: Vocabulary) -> Backbone:
    if config.backbone == SCRATCH:
        return Backbone.from_scratch(config.scratch, vocabulary.size)
    return Backbone.from_pretrained(config.backbone, None if config.text.kind == "backbone" else vocabulary.size)


def _statistics_sample(training: Sequence[Subset]) -> Iterator[Tokens]:
    share = min(1.0, _STATISTICS_SECONDS / sum(subset.seconds for subset in training))
    examples = (example for subset in training for example in subset.sample(max(1, round(share * len(subset)))))
    return (tokens for example in examples for tokens in example.recordings)


def _choose_what_trains(model: SpeechLM, config: RunConfig) -> None:
    """Heads and adapters always train, and so do text embeddings that are not the backbone's own."""
    backbone = model.backbone.requires_grad_(config.tune == "full")
    if config.tune == "lora":
        add_lora(backbone.lm, config.lora)
    embedding, head = backbone.text_layers
    trains_text = config.tune == "full" or config.text.kind != "backbone"
    head.requires_grad_(trains_text and config.writes)  # Weight decay would wear an unused one away.
    embedding.requires_grad_(trains_text)  # last, since the two may share a weight
