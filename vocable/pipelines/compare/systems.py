"""What is compared: a tokenizer with a head, and a run of it for each seed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from vocable.data.manifest import blame
from vocable.data.store import is_store
from vocable.errors import VocableError, unknown
from vocable.lm.config import HEADS, LayoutWeights
from vocable.lm.saved import find_model
from vocable.noise import stable_hash
from vocable.pipelines.config import RunConfig, load_config
from vocable.pipelines.prepare import Preparation, build_store
from vocable.pipelines.train import check_training, train
from vocable.plugins import PLUGIN, is_plugin
from vocable.progress import log
from vocable.ranks import Ranks
from vocable.tokenizers import NAMES, Tokenizer, load_tokenizer

# All that a tokenizer of words cannot share with those of frames.
_FOR_WORDS: dict[str, Any] = {f"layouts.{name}": 0 for name in asdict(LayoutWeights())}
_FOR_WORDS |= {"layouts.aligned": 1, "text.kind": "backbone", "ctc.weight": 0}


@dataclass(frozen=True)
class System:
    name: str
    runs: list[str]
    language: str | None
    layouts: set[str]  # of the preset, or of the finished run
    # If it is yet to be trained:
    preset: str = ""
    overrides: list[dict[str, Any]] = field(default_factory=list)  # of each run


def plan_systems(
    preset: str,
    entries: Sequence[str],
    seeds: Sequence[int],
    overrides: Mapping[str, Any],
    data: Path,
    folder: Path,
    ranks: Ranks,
) -> list[System]:
    """Check every combination, and write nothing."""
    if is_store(data):
        raise VocableError(f"{data} holds one tokenizer's tokens. Give its manifest.")
    for key in {key.strip().lower() for key in overrides} & {"tokenizer", "init"}:
        raise VocableError(f"Each system starts afresh, on one of --tokenizers. Leave out {key}=.")
    if not isinstance(base := load_config(preset, overrides), RunConfig) or base.init:
        raise VocableError(f"'{preset}' does not train a new language model. Give compare or compare-tiny.")
    if base.by_word:
        raise VocableError(
            f"'{preset}' suits only tokenizers of words. Give one for frames, from which theirs follows."
        )
    if not (entries := [*filter(None, map(str.strip, entries))]):
        raise VocableError("There is nothing to compare. Give --tokenizers, as in mimi,past.")
    systems: dict[str, System] = {}
    for entry, label in zip(entries, _labels(entries), strict=True):
        with blame(f"'{entry}'"):
            name, head = _parts(entry, base.head)
            tokenizer = ranks.each(lambda name=name: load_tokenizer(name, "cpu"))  # type: ignore[misc]
            own = {**overrides, **_adapted(base, tokenizer), "tokenizer": tokenizer.name, "head": head}
            key = folder_name(tokenizer.name, tokenizer.fingerprint) + "-" + _plain(head)
            if key in systems:
                raise VocableError(f"It is the same as '{systems[key].name}'. Give it once.")
            each = [own | {"train.seed": seed} for seed in dict.fromkeys(seeds or [base.train.seed])]
            runs = [str(folder / "runs" / f"{key}-seed{settings['train.seed']}") for settings in each]
            for run, settings in zip(runs, each, strict=True):
                check_training(preset, data, Path(run), settings, ranks)
            systems[key] = System(label, runs, base.language, {*base.layouts.trained}, preset, each)
    return [*systems.values()]


def finished_systems(runs: Sequence[str]) -> list[System]:
    if len(runs) < 2:
        raise VocableError("Give a preset with --tokenizers, or at least two finished runs.")
    found = zip(_labels(runs), runs, (find_model(run).config for run in runs), strict=True)
    return [System(label, [run], config.language, {*config.layouts.trained}) for label, run, config in found]


def train_system(system: System, data: Path, folder: Path, ranks: Ranks) -> None:
    log.info("Training on %s.", system.name)
    store, device = _store(system, data, folder, ranks), ranks.device.type if ranks.size > 1 else str(ranks.device)
    for run, settings in zip(system.runs, system.overrides, strict=True):
        train(system.preset, store, run, overrides=settings, device=device)


def _store(system: System, data: Path, folder: Path, ranks: Ranks) -> Path:
    """Its tokenizer is let go before the training, which loads its own."""
    config = load_config(system.preset, system.overrides[0])
    assert isinstance(config, RunConfig)
    tokenizer = ranks.each(lambda: load_tokenizer(config.tokenizer, ranks.device))
    how = Preparation(tokenizer, config.language, config.aligns, config.data.aligner, config.data.augment)
    store = folder / "stores" / folder_name(tokenizer.name, tokenizer.fingerprint)
    build_store(data, store, replace(how, answers=config.answers), lambda _: None, ranks)
    return store


def folder_name(name: str, identity: object) -> str:
    return f"{_plain(Path(name).name)}-{stable_hash(identity) % 16**6:06x}"


def _plain(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name)[-40:].strip(".-")


def _parts(entry: str, head: str) -> tuple[str, str]:
    if found := re.fullmatch(rf"(.+?):((?i:{'|'.join(HEADS)})|{PLUGIN})", entry):
        return found[1], found[2] if is_plugin(found[2]) else found[2].lower()
    name, colon, asked = entry.rpartition(":")
    if colon and not Path(entry).exists() and (name in NAMES or Path(name).exists()):
        raise unknown("head", asked, HEADS)
    return entry, head


def _adapted(base: RunConfig, tokenizer: Tokenizer) -> dict[str, Any]:
    """PCA cannot widen a latent."""
    narrow = {"speech.width": None} if (base.speech.width or 0) > tokenizer.spec.width else {}
    return narrow | ({} if tokenizer.spec.frame_rate else _FOR_WORDS)


def _labels(names: Sequence[str]) -> list[str]:
    """Without their folders, unless those tell them apart."""
    short = [Path(name).name or name for name in names]
    if len({*names}) < len(names):
        raise VocableError(f"'{max(names, key=names.count)}' is given twice. Give it once.")
    return [own if short.count(own) == 1 else name for own, name in zip(short, names, strict=True)]
