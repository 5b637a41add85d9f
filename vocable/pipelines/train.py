"""`train`: from settings and data to a run folder."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable.data.sampling import split_by_id
from vocable.data.store import Store, is_store
from vocable.devices import pick_device
from vocable.errors import VocableError
from vocable.files import PathLike, read_json, write_json
from vocable.lm.model import SpeechLM, voice_steps
from vocable.lm.saved import DESCRIPTION, VOCABULARY, Trained
from vocable.noise import keyed
from vocable.pipelines.config import RunConfig, load_config
from vocable.pipelines.lm_examples import Subset, corpus_facts, screen
from vocable.pipelines.lm_recipe import LanguageModelRecipe
from vocable.pipelines.prepare import Preparation, build_store
from vocable.pretrained.backbone import SCRATCH, Backbone
from vocable.progress import log
from vocable.text import build_vocabulary, language_tag, load_vocabulary
from vocable.tokenizers import Tokenizer, load_tokenizer
from vocable.tokens import Tokens
from vocable.training.loop import Trainer, seeded
from vocable.training.run_folder import RunFolder

_STATISTICS_SECONDS = 4 * 3600  # of speech, from which the latents' mean and PCA are taken


def train(
    config: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    valid: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Train the preset or YAML file `config` on a manifest or store, or resume the run in `out`.

    `overrides` has dotted keys, as in `{"train.steps": 100}`. Returns the last row of metrics, with the data's size.
    """
    settings, where, folder = load_config(config, overrides), pick_device(device), RunFolder(Path(out))
    tokenizer = load_tokenizer(settings.tokenizer, where)
    settings.tokenizer = tokenizer.name
    with folder.claim():
        if (folder.path / DESCRIPTION).exists() and not folder.checkpoints:
            raise VocableError(f"{out} holds a model, but no checkpoint to resume it from. Choose another --out.")
        training, validation = _load_data(settings, tokenizer, Path(data), Path(valid) if valid else None, folder)
        recipe = build_recipe(settings, tokenizer, training, validation, folder)
        folder.write_settings(asdict(settings))
        row = Trainer(recipe, settings.train, folder, where).run()
    return {"run": str(out), "utterances": len(recipe.train.originals), **row}


def _load_data(
    config: RunConfig, tokenizer: Tokenizer, data: Path, valid: Path | None, folder: RunFolder
) -> tuple[Subset, Subset]:
    under_way = bool(folder.checkpoints)
    asked = language_tag(config.language) if config.language else None
    if under_way:
        config.language = asked or folder.read_settings()["language"]
        folder.check_settings(asdict(config), asdict(RunConfig()))

    def refuse_other_data(*_: object) -> None:
        if under_way:
            raise VocableError(
                f"The run in {folder.path} began on other data. "
                "Resume it with the same --data and --valid, or choose another --out."
            )

    def open_store(path: Path, name: str, **options: Any) -> Store:
        if not is_store(path):
            how = Preparation(tokenizer, asked, "interleaved" in config.layouts.trained, config.data.aligner, **options)
            return build_store(path, folder.path / name, how, refuse_other_data)
        store = Store(path)
        store.check_tokenizer(tokenizer.name, tokenizer.fingerprint)
        if asked and asked not in store.index.languages:
            raise VocableError(
                f"The store {path} was prepared as {', '.join(store.index.languages)}, not {asked}. "
                f"Prepare it again with --language {asked}, or leave language= out."
            )
        return store

    store = open_store(data, "store", augment=config.data.augment)
    config.language = asked or next(iter(store.index.languages))
    if valid is None:
        training, validation = (Subset(store, part) for part in split_by_id(store, config.data.valid_share))
        if not len(training):
            training, validation = Subset(store, np.arange(len(store))), training
    else:
        held_out = open_store(valid, "valid-store")
        training, validation = Subset(store, np.arange(len(store))), Subset(held_out, held_out.originals)

    record, contents = (
        folder.path / "data.json",
        {"train": store.index.shards, "valid": valid and validation.store.index.shards},
    )
    if under_way and read_json(record) != contents:
        refuse_other_data()
    write_json(record, contents)
    return training, validation


def build_recipe(
    config: RunConfig, tokenizer: Tokenizer, training: Subset, validation: Subset, folder: RunFolder
) -> LanguageModelRecipe:
    """A new model and its recipe. Only the vocabulary of a run under way is read here; its checkpoint has the rest."""
    pretrained = None if config.backbone == SCRATCH else config.backbone
    if folder.checkpoints:
        vocabulary = load_vocabulary(folder.path / VOCABULARY)
    else:
        texts = ((e.text, e.language) for part in (training, validation) for e in part.originals if e.text)
        vocabulary = build_vocabulary(config.text, texts, pretrained)
        vocabulary.save(folder.path / VOCABULARY)

    with seeded(torch.device("cpu"), config.train.seed):
        if pretrained:
            backbone = Backbone.from_pretrained(pretrained, None if config.text.kind == "backbone" else vocabulary.size)
        else:
            backbone = Backbone.from_scratch(config.scratch, vocabulary.size)
        limits = backbone.max_positions, voice_steps(config, tokenizer)
        training, validation = (screen(part, config, vocabulary, *limits) for part in (training, validation))
        if not len(training):
            raise VocableError("Every training example is too long. Split the recordings, or raise max_seconds.")
        model = SpeechLM(config, backbone, tokenizer, _sample(training)).to(tokenizer.device)

    facts = corpus_facts(training, config, vocabulary)
    log.info(
        "Training %.1fM parameters on %d utterances (%s), validating on %d.",
        sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad) / 1e6,
        len(training.originals),
        ", ".join(facts.languages),
        len(validation),
    )
    return LanguageModelRecipe(config, Trained(model, vocabulary, facts), training, validation)


def _sample(subset: Subset) -> Iterator[Tokens]:
    indices = keyed("statistics").permutation(subset.indices)
    enough = np.searchsorted(np.cumsum(subset.store.seconds[indices]), _STATISTICS_SECONDS) + 1
    return (example.tokens for example in Subset(subset.store, indices[:enough]))
