"""Where the authors' released TASTE is, and what its config.json must say."""

from pathlib import Path
from typing import Any

from vocable.errors import VocableError
from vocable.files import read_json
from vocable.settings import flatten
from vocable.tokenizers.checkpoints import DESCRIPTION, fetch
from vocable.tokenizers.taste.cosyvoice.checkpoint import VOCODER_FILE

RELEASE = "MediaTek-Research/Llama-1B-TASTE-V0"
TASTE, COSYVOICE = "taste", "cosyvoice"


def describes_release(config: Any) -> bool:
    return isinstance(config, dict) and "audio_tower_config" in config


def holds_cosyvoice(folder: Path) -> bool:
    """Whether `folder` is the release's `cosyvoice/`, or a copy of it."""
    return (folder / Path(VOCODER_FILE).name).is_file()


def is_release(name: str) -> bool:
    """Whether `name` is the release, or a folder or another Hub id in its layout."""
    if name == RELEASE:
        return True
    try:
        source = str(Path(name).resolve()) if Path(name).is_dir() else name
        return describes_release(read_json(fetch(source, DESCRIPTION)))
    except VocableError:
        return False


def read_config(source: str, supported: dict[str, Any]) -> dict[str, Any]:
    """Its settings under dotted keys. The authors' code has variants that no weight's shape would give away."""
    config = flatten(read_json(fetch(source, DESCRIPTION)))
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise VocableError(f"{source} has {key}={config[key]}, and Vocable runs only {value}, as in {RELEASE}.")
    return config
