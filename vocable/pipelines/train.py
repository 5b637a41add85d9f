"""`train`: from settings and data to a run folder."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable.data.manifest import read_manifest
from vocable.data.sampling import Subset
from vocable.data.store import is_store
from vocable.devices import pick_device
from vocable.errors import VocableError
from vocable.files import PathLike
from vocable.lm.model import SpeechLM, voice_steps
from vocable.lm.saved import DESCRIPTION, VOCABULARY, Trained
from vocable.noise import keyed
from vocable.pipelines.config import RunConfig, load_config
from vocable.pipelines.lm_examples import corpus_facts, readable, screen
from vocable.pipelines.lm_recipe import LanguageModelRecipe
from vocable.pipelines.run_data import load_data
from vocable.pretrained.backbone import SCRATCH, Backbone
from vocable.progress import log
from vocable.text import build_vocabulary, load_vocabulary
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
    settings.check_tokenizer(tokenizer)
    with folder.claim():
        if folder.checkpoints:
            language = settings.language or folder.read_settings().get("language")
            folder.check_settings(asdict(replace(settings, language=language)), asdict(RunConfig()))
        elif (folder.path / DESCRIPTION).exists():
            raise VocableError(f"{out} holds a model, but no checkpoint to resume it from. Choose another --out.")
        elif not is_store(Path(data)):
            _rehearse(settings, Path(data))
        training, validation = load_data(settings, tokenizer, Path(data), Path(valid) if valid else None, folder)
        recipe = build_recipe(settings, tokenizer, training, validation, folder)
        folder.write_settings(asdict(settings))
        row = Trainer(recipe, settings.train, folder, where).run()
    return {"run": str(out), "utterances": len(recipe.train.originals), **row}


def _rehearse(config: RunConfig, manifest: Path) -> None:
    """Meet any refusal of the text or the backbone now, rather than after hours of tokenizing."""
    texts = ((row.text, row.language) for row in read_manifest(manifest, config.language) if row.text)
    build_vocabulary(config.text, texts, config.backbone)
    if config.backbone != SCRATCH:
        Backbone.from_pretrained(config.backbone, None)


def build_recipe(
    config: RunConfig, tokenizer: Tokenizer, training: Subset, validation: Subset, folder: RunFolder
) -> LanguageModelRecipe:
    """A new model and its recipe. Only the vocabulary of a run under way is read here; its checkpoint has the rest."""
    if folder.checkpoints:
        vocabulary = load_vocabulary(folder.path / VOCABULARY)
    else:
        texts = ((e.text, e.language) for e in training.originals if e.text)
        vocabulary = build_vocabulary(config.text, texts, config.backbone)
        vocabulary.save(folder.path / VOCABULARY)

    with seeded(torch.device("cpu"), config.train.seed):
        if config.backbone == SCRATCH:
            backbone = Backbone.from_scratch(config.scratch, vocabulary.size)
        else:
            new_size = None if config.text.kind == "backbone" else vocabulary.size
            backbone = Backbone.from_pretrained(config.backbone, new_size)
        limits = backbone.max_positions, voice_steps(config, tokenizer)
        training = screen(training, config, vocabulary, *limits)
        validation = screen(readable(validation, config, vocabulary), config, vocabulary, *limits)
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
