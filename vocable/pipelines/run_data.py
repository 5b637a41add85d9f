"""A run's training and validation data: tokenized if need be, split, and unchanged since the run began."""

from functools import partial
from pathlib import Path

import numpy as np

from vocable.data.augment import AugmentConfig
from vocable.data.sampling import Subset, split_by_id
from vocable.data.store import Index, Store, is_store
from vocable.errors import VocableError
from vocable.files import read_json, write_json
from vocable.pipelines.config import RunConfig
from vocable.pipelines.prepare import Preparation, build_store
from vocable.progress import log
from vocable.tokenizers import Tokenizer
from vocable.training.run_folder import DATA, RunFolder


def load_data(
    config: RunConfig, tokenizer: Tokenizer, data: Path, valid: Path | None, folder: RunFolder
) -> tuple[Subset, Subset]:
    """The training and the validation examples. If `config` has no language, it gets the data's commonest."""
    before = read_json(folder.path / DATA) if folder.checkpoints else None

    def check_unchanged(role: str, index: Index | None) -> None:
        if before and before.get(role) != (index and index.shards):
            raise VocableError(
                f"The run in {folder.path} began on other data. "
                "Resume it with the same --data and --valid, or choose another --out."
            )

    def open_store(role: str, path: Path, augment: AugmentConfig) -> Store:
        if not is_store(path):
            align = "interleaved" in config.layouts.trained
            how = Preparation(tokenizer, config.language, align, config.data.aligner, augment)
            return build_store(path, folder.path / f"{role}-store", how, partial(check_unchanged, role))
        store = Store(path)
        check_unchanged(role, store.index)
        store.check_tokenizer(tokenizer.name, tokenizer.fingerprint)
        return store

    store = open_store("train", data, config.data.augment)
    if config.language:
        store.check_language(config.language)
    config.language = config.language or next(iter(store.index.languages))
    if config.data.augment.copies and not store.copies.any():
        raise VocableError(
            f"data.augment.copies is {config.data.augment.copies}, but the store {data} has no copies. "
            "Give its manifest as --data, or set data.augment.copies=0."
        )

    training, held_out = Subset(store, np.arange(len(store))), None
    if valid:
        held_out = open_store("valid", valid, AugmentConfig())
        validation = Subset(held_out, held_out.originals)
        if shared := len(np.intersect1d(store.keys, held_out.keys)):
            log.warning(
                "%d validation ids are also training ids. If they are the same clips, validation flatters.", shared
            )
    else:
        check_unchanged("valid", None)
        kept, left_out = split_by_id(store, config.data.valid_share)
        if not len(kept):  # A corpus of a clip or two can fall wholly on the wrong side.
            kept, left_out = training.indices, kept
        training, validation = Subset(store, kept), Subset(store, left_out)
    write_json(folder.path / DATA, {"train": store.index.shards, "valid": held_out.index.shards if held_out else None})
    return training, validation
