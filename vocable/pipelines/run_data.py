"""A run's training and validation data: tokenized if need be, split, and unchanged since the run began."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from vocable.data.augment import AugmentConfig
from vocable.data.sampling import Subset, split_by_id
from vocable.data.store import Index, Store, is_store
from vocable.errors import VocableError
from vocable.files import read_json, write_json
from vocable.pipelines.config import AnyRunConfig, RunConfig
from vocable.pipelines.prepare import Preparation, build_store
from vocable.progress import log
from vocable.ranks import Ranks
from vocable.tokenizers import Tokenizer
from vocable.training.run_folder import DATA, RunFolder

_VALID_EXAMPLES = 2000


@dataclass(frozen=True)
class RunData:
    training: list[Subset]  # one for each corpus
    validation: list[Subset]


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
        ids = np.unique(held_out.keys[validation[0].sample(_VALID_EXAMPLES).mask])
        if shared := sum(_count_shared(store.keys, ids) for store in corpora):
            log.warning(
                "%d validation ids are also training ids. If they are the same clips, validation flatters.", shared
            )
    else:
        sides = [split_by_id(store, config.data.valid_share) for store in corpora]
        # A corpus of a clip or two can fall wholly on the wrong side.
        sides = [(kept, left) if len(kept) else (Subset.whole(kept.store), kept) for kept, left in sides]
        training, validation = [kept for kept, _ in sides], [left for _, left in sides]
    ranks.first(lambda: write_json(folder.path / DATA, {role: store.index.digest for role, store in stores.items()}))
    return RunData(training, [subset.sample(_VALID_EXAMPLES // len(validation)) for subset in validation])


def _count_shared(keys: np.ndarray, ids: np.ndarray) -> int:
    """How many of the few `ids` are among `keys`. Looking at the leading bits first spares sorting a large store."""
    likely = np.zeros(1 << 20, bool)
    likely[ids >> 43] = True
    return int(np.isin(ids, keys[likely[keys >> 43]]).sum())
