"""Speech tokenizers behind one interface, and the function that loads them by name."""

from collections.abc import Callable
from pathlib import Path

import torch

from vocable.devices import PRECISIONS, pick_device
from vocable.errors import VocableError, unknown
from vocable.files import PathLike, read_json
from vocable.plugins import is_plugin, plugin_class
from vocable.tokenizers.base import Tokenizer, TokenizerSpec
from vocable.tokenizers.checkpoints import DESCRIPTION, WEIGHTS, fetch, fingerprint
from vocable.tokenizers.frames import FrameTokenizer
from vocable.tokenizers.holitok.checkpoint import CODEC, FOLDERS, REPOSITORY, load_holitok, load_released
from vocable.tokenizers.holitok.saved import load_trained_holitok
from vocable.tokenizers.mimi import load_mimi
from vocable.tokenizers.past import load_past, load_trained_past
from vocable.tokenizers.taste.release import COSYVOICE, RELEASE, TASTE, describes_release, holds_cosyvoice
from vocable.tokenizers.waveform import WAVEFORM, Waveform, waveform_rate

__all__ = [
    "CHECKPOINTS",
    "NAMES",
    "PAST_FILE",
    "PRETRAINED",
    "WAVEFORM",
    "FrameTokenizer",
    "Tokenizer",
    "TokenizerSpec",
    "fingerprint",
    "load_tokenizer",
]

# Short names for Hub ids, and the file there if the authors publish a PAST checkpoint.
PRETRAINED = {"mimi": "kyutai/mimi", "past": "slprl/PAST", "past-streamable": "slprl/PAST"}
PRETRAINED |= dict.fromkeys(FOLDERS, REPOSITORY)
PRETRAINED |= dict.fromkeys((TASTE, COSYVOICE), RELEASE)
NAMES = (*PRETRAINED, WAVEFORM)
PAST_FILE = "PAST.th"
_PAST_FILES = {"past": PAST_FILE, "past-streamable": "PAST_streamable.th"}
CHECKPOINTS = {".th": load_past, ".pt": load_holitok}  # the authors' own files, by their suffix


def _load_taste(name: str, source: str) -> Tokenizer:
    from vocable.tokenizers.taste.saved import load_taste  # It needs transformers, which is slow to import.

    return load_taste(name, source, lambda vocoder: load_tokenizer(vocoder, "cpu"))


def _load_released_taste(name: str, source: str) -> Tokenizer:
    from vocable.tokenizers.taste.checkpoint import load_released_taste

    return load_released_taste(name, source)


def _load_cosyvoice(name: str, source: str) -> Tokenizer:
    from vocable.tokenizers.taste.s3 import CosyVoice

    return CosyVoice(name, lambda file: fetch(source, file if name == COSYVOICE else Path(file).name))


# The `model_type` in a config.json, and what loads it from its name and its Hub id or folder.
_LOADERS: dict[str, Callable[[str, str], Tokenizer]] = {
    "mimi": load_mimi,
    "past": load_trained_past,
    "taste": _load_taste,
    "holitok": load_trained_holitok,
}


def load_tokenizer(
    name: PathLike,
    device: str | torch.device | None = None,
    precision: str = "fp32",
    encoder_precision: str = "fp32",
    keep_tail: bool = True,
) -> Tokenizer:
    """Load a frozen tokenizer by short name, Hub id, folder or file, or a class of your own as `py:module.Class`.

    `precision` is the decoder's. The encoder has its own, since bf16 changes some codes. Without `keep_tail`,
    HoliTok loses up to 40 ms at the end of a clip, as in its authors' code.
    """
    device, sides = pick_device(device), {"decoder": precision, "encoder": encoder_precision}
    for each in sides.values():
        if each not in PRECISIONS:
            raise unknown("precision", each, PRECISIONS)
    tokenizer = _load(_full_name(name))
    tokenizer.keep_tail = keep_tail
    for side, each in sides.items():
        if each == "bf16":
            tokenizer.use_bf16(side)
    return tokenizer.to(device).requires_grad_(False).eval()


def _load(name: str) -> Tokenizer:
    source = PRETRAINED.get(name, name)
    if is_plugin(name):
        with torch.random.fork_rng(devices=[]):
            return plugin_class(name, Tokenizer)(name)  # type: ignore[call-arg, type-abstract]
    if rate := waveform_rate(name):
        return Waveform(rate)
    if name in FOLDERS:
        return load_released(name)
    if name in _PAST_FILES:
        return load_past(name, fetch(source, _PAST_FILES[name]))
    if Path(name).is_absolute() and Path(name).is_file():
        return CHECKPOINTS.get(Path(name).suffix.lower(), load_past)(name, Path(name))
    if Path(name).is_absolute() and Path(name, CODEC).is_file():
        return load_holitok(name, Path(name, CODEC))
    if name == COSYVOICE or (Path(name).is_absolute() and holds_cosyvoice(Path(name))):
        return _load_cosyvoice(name, source)
    if Path(name).is_absolute() and Path(name, PAST_FILE).is_file():
        return load_past(name, Path(name, PAST_FILE))
    config = read_json(fetch(source, DESCRIPTION))
    if describes_release(config):
        return _load_released_taste(name, source)
    kind = str(config.get("model_type")) if isinstance(config, dict) else None
    if kind not in _LOADERS:
        raise VocableError(f"'{name}' is not a speech tokenizer that Vocable knows. Use: {', '.join(PRETRAINED)}.")
    return _LOADERS[kind](name, source)


def _full_name(name: PathLike) -> str:
    """A name that finds the same tokenizer from any working directory."""
    if isinstance(name, str) and (name in NAMES or waveform_rate(name) or is_plugin(name)):
        return name
    name = str(name)
    if name and Path(name).exists():
        if Path(name).name in (DESCRIPTION, WEIGHTS):
            raise VocableError(f"{name} is only a part of a tokenizer. Give its folder.")
        path, real = Path(name), Path(name).resolve()
        # In the Hub's cache a checkpoint links to a blob, which has neither its suffix nor its neighbours.
        blob = path.suffix.lower() in CHECKPOINTS and real.suffix.lower() not in CHECKPOINTS
        return str(path.parent.resolve() / path.name if blob else real)
    if name in PRETRAINED.values() and name != PRETRAINED["mimi"]:
        return next(short for short, source in PRETRAINED.items() if source == name)
    if "/" not in name and not Path(name).suffix:
        raise unknown("tokenizer", name, NAMES)
    if name.count("/") != 1 or name.startswith(("/", ".")) or Path(name).suffix.lower() in CHECKPOINTS:
        raise VocableError(
            f"There is no tokenizer folder or file {name}. Give one, a Hub id, or one of: {', '.join(PRETRAINED)}."
        )
    return name
