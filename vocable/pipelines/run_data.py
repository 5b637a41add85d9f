"""A run's training and validation data: tokenized if need be, split, and unchanged since the run began."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from vocable.data.augment import AugmentConfig
from vocable.data.sampling import Pick, Subset, split_by_id
from vocable.data.store import Index, Store, is_store
from vocable.errors import VocableError
from vocable.files import read_json, write_json
from vocable.pipelines.config import AnyRunConfig, RunConfig
from vocable.pipelines.prepare import Preparation, build_store
from vocable.ranks import Ranks
from vocable.tokenizers import Tokenizer
from vocable.training.run_folder import DATA, RunFolder

_VALID_EXAMPLES = 2000


@dataclass(frozen=True)
class RunData:
    training: list[Subset]  # one for each corpus
    validation: list[Subset]

    def store_of(self, pick: Pick, step: int | None) -> Store:
        """Without a step, the pick is one of validation."""
        return (self.training if step else self.validation)[pick.source].store


def load_data(
    config: AnyRunConfig,
    tokenizer: Tokenizer,
    data: Sequence[Path],
    valid: Path | None,
    folder: RunFolder,
    ranks: Ranks,
) -> RunData:
    """If `config` has no language, it gets the data's commonest."""
    paths = {f"train{number + 1 if number else ''}": path for number, path in enumerate(data)}
    paths |= {"valid": valid} if valid else {}
    before = ranks.first(lambda: read_json(folder.path / DATA) if folder.under_way else None)
    other_data = VocableError(
        f"The run in {folder.path} began on other data. "
        "Resume it with the same --data and --valid, or choose another --out."
    )
    if before and before.keys() != paths.keys():
        raise other_data

    def check_unchanged(role: str, index: Index) -> None:
        if before and before[role] != index.digest:
            raise other_data

    def open_store(role: str, path: Path) -> Store:
        augment = AugmentConfig() if role == "valid" else config.data.augment
        if not is_store(path):
            how = Preparation(tokenizer, config.language, config.aligns, config.data.aligner, augment)
            how = replace(how, answers=isinstance(config, RunConfig) and config.answers)
            return build_store(path, folder.path / f"{role}-store", how, partial(check_unchanged, role), ranks)
        store = ranks.each(lambda: Store(path))
        check_unchanged(role, store.index)
        store.check_tokenizer(tokenizer.name, tokenizer.fingerprint)
        if augment.copies and not store.copies.any():
            raise VocableError(
                f"data.augment.copies is {augment.copies}, but the store {path} has no copies. "
                "Give its manifest as --data, or set data.augment.copies=0."
            )
        return store

    stores = {role: open_store(role, path) for role, path in paths.items() if role != "valid"}
    corpora = list(stores.values())
    languages = sum((Counter(store.index.languages) for store in corpora), Counter[str]())
    config.language = config.language or languages.most_common()[0][0]
    if config.language not in languages:
        corpora[0].check_language(config.language)

    if valid:
        stores["valid"] = held_out = open_store("valid", valid)
        training, validation = [Subset.whole(store) for store in corpora], [Subset.whole(held_out).originals]
        if not before and len(shared := _shared(validation[0], training)):
            raise VocableError(
                f"{len(shared)} of the {len(validation[0])} recordings in {valid} are also in the training data, such "
                f"as '{held_out[shared[0]].id}'. Take them out of one, or leave out --valid to hold out a share."
            )
    else:
        sides = [split_by_id(store, config.data.valid_share) for store in corpora]
        # A corpus of a clip or two can fall wholly on the wrong side.
        sides = [(kept, left) if len(kept) else (Subset.whole(kept.store), kept) for kept, left in sides]
        training, validation = [kept for kept, _ in sides], [left for _, left in sides]
        # The same recording under two ids may fall on both sides.
        validation = [left.where(~left.at(_shared(left, training)).mask) for left in validation]
    ranks.first(lambda: write_json(folder.path / DATA, {role: store.index.digest for role, store in stores.items()}))
    return RunData(training, [subset.sample(_VALID_EXAMPLES // len(validation)) for subset in validation])


def _shared(held_out: Subset, training: Sequence[Subset]) -> np.ndarray:
    """The held-out examples that are trained on: with the same samples, or else the same id, length and text."""
    rows, store = held_out.indices, held_out.store
    shared = np.zeros(len(rows), bool)
    for subset in training:
        other = subset.store
        sounds = other.sounds[_likely(subset, other.sounds, store.sounds[rows])]
        shared |= np.isin(store.sounds[rows], sounds[sounds != 0])
        if other is not store:
            near = _likely(subset, other.keys, store.keys[rows])
            _, own, theirs = np.intersect1d(store.keys[rows], other.keys[near], return_indices=True)
            for place, twin in zip(own, near[theirs], strict=True):
                if not shared[place] and abs(store.seconds[rows[place]] - other.seconds[twin]) < 1e-4:
                    shared[place] = bool(text := store[rows[place]].text) and text == other[twin].text
    return rows[shared]


def _likely(subset: Subset, hashes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Its examples whose hashes begin like one of the few `wanted`. This spares sorting a large store."""
    likely = np.zeros(1 << 24, bool)
    likely[wanted[wanted != 0] >> 39] = True
    return np.flatnonzero(likely[hashes >> 39] & subset.mask)
