"""What the name given to a command stands for."""

from pathlib import Path

from vocable.errors import VocableError
from vocable.files import PathLike
from vocable.plugins import is_plugin
from vocable.tokenizers import CHECKPOINTS, NAMES, PAST_FILE, PRETRAINED
from vocable.tokenizers.checkpoints import fetch
from vocable.tokenizers.holitok.checkpoint import CODEC
from vocable.tokenizers.taste.release import RELEASE, holds_cosyvoice, is_release
from vocable.tokenizers.waveform import waveform_rate


def is_tokenizer(name: PathLike) -> bool:
    """Whether `name` is a tokenizer's, and not a model's. One that can be neither is refused."""
    name, path = str(name), Path(name)
    if name == RELEASE:  # It holds both, and stands for the model.
        return False
    if name in (*NAMES, *PRETRAINED.values()) or path.suffix.lower() in CHECKPOINTS or waveform_rate(name):
        return True
    if is_plugin(name):
        return True
    if path.exists():
        return (
            ((path / "config.json").is_file() and not is_release(name))
            or any((path / file).is_file() for file in (CODEC, PAST_FILE))
            or holds_cosyvoice(path)
        )
    if name.count("/") != 1 or name.startswith(("/", ".")) or path.parent.is_dir():
        raise VocableError(f"There is no {name}. Check the path, or give a Hub id or one of: {', '.join(NAMES)}.")
    try:
        fetch(name, "config.json")
    except VocableError:
        return False  # If the repository cannot be reached at all, loading it as a model says so.
    return not is_release(name)
