"""`train`: from settings and data to a run folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from vocable.devices import has_bf16
from vocable.errors import VocableError
from vocable.files import PathLike
from vocable.lm.saved import WEIGHTS
from vocable.pipelines.codec_recipe import CodecStart
from vocable.pipelines.config import AnyRunConfig, load_config
from vocable.pipelines.holitok_recipe import HoliTokStart
from vocable.pipelines.lm_start import ModelStart
from vocable.pipelines.run_data import load_data
from vocable.pipelines.taste_recipe import TasteStart
from vocable.progress import log
from vocable.ranks import Ranks, join_ranks
from vocable.tokenizers import Tokenizer
from vocable.training.config import SINGLE
from vocable.training.loop import Trainer
from vocable.training.run_folder import RunFolder
from vocable.training.zero import check_zero

# Each loads the tokenizer whose stores are trained on, checks what it can early, and builds the recipe.
_STARTS: dict[str, Any] = {"lm": ModelStart, "past": CodecStart, "taste": TasteStart, "holitok": HoliTokStart}


def train(
    config: PathLike,
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    valid: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Train the preset or YAML file `config` on one or more manifests or stores, or resume the run in `out`.

    `overrides` has dotted keys, as in `{"train.steps": 100}`. Returns the last row of metrics, with the data's size.
    Under a launcher, every rank makes the same call.
    """
    ranks, folder = join_ranks(device), RunFolder(Path(out))
    corpora = [Path(each) for each in data] if isinstance(data, list | tuple) else [Path(str(data))]
    settings, start, tokenizer = _plan(config, corpora, folder, overrides, ranks)
    with folder.claim(ranks):
        resumed = ranks.first(lambda: _check_folder(settings, folder))
        if not resumed:  # Meet what refusals can be met before hours of tokenizing.
            ranks.first(lambda: start.check(corpora))
        loaded = load_data(settings, tokenizer, corpora, Path(valid) if valid else None, folder, ranks)
        recipe = start.recipe(tokenizer, loaded, folder, resumed, ranks)
        ranks.first(lambda: folder.write_settings(asdict(settings)))
        row = Trainer(recipe, settings.train, folder, ranks).run()
    return {"run": str(out), "utterances": sum(len(subset.originals) for subset in recipe.data.training), **row}


def check_training(config: PathLike, data: Path, out: Path, overrides: Mapping[str, Any], ranks: Ranks) -> None:
    """Refuse what `train` would refuse before it tokenizes, and write nothing."""
    settings, start, _ = _plan(config, [data], folder := RunFolder(out), overrides, ranks)
    if not ranks.first(lambda: _check_folder(settings, folder)):
        ranks.first(lambda: start.check([data]))


def _plan(
    config: PathLike, corpora: Sequence[Path], folder: RunFolder, overrides: Mapping[str, Any] | None, ranks: Ranks
) -> tuple[AnyRunConfig, Any, Tokenizer]:
    ranks.first(folder.check_ours)  # before anything is read from it
    settings = ranks.each(lambda: load_config(config, overrides, folder))
    settings.train.check(ranks.size)
    if not corpora or len(settings.data.weights) not in (0, len(corpora)):
        raise VocableError(
            f"There are {len(corpora)} corpora and {len(settings.data.weights)} data.weights. Give one for each."
        )
    if settings.train.precision == "bf16" and not has_bf16(ranks.device):
        log.warning("This %s only emulates bf16. train.precision=fp32 is many times as fast.", ranks.device.type)
    if settings.train.strategy != SINGLE:
        ranks.each(lambda: check_zero(settings.train, ranks.device))
    start = _STARTS[settings.recipe](settings)
    return settings, start, ranks.each(lambda: start.tokenizer(folder, ranks.device))


def _check_folder(settings: AnyRunConfig, folder: RunFolder) -> bool:
    """Whether the run is under way."""
    if folder.under_way:
        language = settings.language or folder.read_settings().get("language")
        folder.check_settings(asdict(replace(settings, language=language)), asdict(type(settings)()))
    elif (folder.path / WEIGHTS).exists():
        raise VocableError(f"{folder.path} holds a model, but no checkpoint to resume it from. Choose another --out.")
    return folder.under_way
