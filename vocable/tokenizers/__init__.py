"""Speech tokenizers behind one interface, and the function that loads them by name."""

from collections.abc import Callable
from pathlib import Path

import torch

from vocable.devices import PRECISIONS, pick_device
from vocable.errors import VocableError, unknown
from vocable.files import PathLike, read_json
from vocable.tokenizers.base import Tokenizer, TokenizerSpec
from vocable.tokenizers.checkpoints import fetch
from vocable.tokenizers.mimi import load_mimi

__all__ = ["PRETRAINED", "Tokenizer", "TokenizerSpec", "load_tokenizer"]

# Short names for Hub ids.
PRETRAINED = {"mimi": "kyutai/mimi"}

# The `model_type` in a config.json, and what loads it from (name, Hub id or folder, precision).
_LOADERS: dict[str, Callable[[str, str, str], Tokenizer]] = {"mimi": load_mimi}


def load_tokenizer(name: PathLike, device: str | torch.device | None = None, precision: str = "fp32") -> Tokenizer:
    """Load a frozen tokenizer by short name, Hub id or folder. `precision` is the decoder's: encoding is fp32."""
    device = pick_device(device)
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    name = _full_name(name)
    source = PRETRAINED.get(name, name)
    config = read_json(fetch(source, "config.json"))
    kind = str(config.get("model_type")) if isinstance(config, dict) else None
    if kind not in _LOADERS:
        raise VocableError(f"'{name}' is not a speech tokenizer that Vocable knows. Use: {', '.join(PRETRAINED)}.")
    return _LOADERS[kind](name, source, precision).to(device).requires_grad_(False).eval()


def _full_name(name: PathLike) -> str:
    """A name that finds the same tokenizer from any working directory."""
    if isinstance(name, str) and name in PRETRAINED:
        return name
    name = str(name)
    if name and Path(name).is_dir():
        return str(Path(name).resolve())
    if "/" not in name:
        raise unknown("tokenizer", name, PRETRAINED)
    if name.count("/") > 1 or name.startswith(("/", ".")) or Path(name).exists():
        raise VocableError(f"There is no tokenizer folder {name}. Give a folder, a Hub id or: {', '.join(PRETRAINED)}.")
    return name
