"""Reading a `torch.save` file with OmegaConf settings in it, without running anything that it names."""

import re
from collections import defaultdict
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from vocable.errors import VocableError

_OMEGACONF = (
    *("dictconfig.DictConfig", "listconfig.ListConfig", "base.ContainerMetadata", "base.Metadata"),
    *(f"nodes.{kind}Node" for kind in ("Any", "String", "Integer", "Float", "Boolean")),
)
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
_LONGEST_CHAIN = 20  # of references


def read_pickle(path: Path) -> Any:
    """OmegaConf's objects come back as bare attributes, so that its resolvers cannot read the environment."""
    stand_ins = [(type("Node", (), {}), f"omegaconf.{name}") for name in _OMEGACONF]
    harmless: list[Any] = [Any, defaultdict, dict, list, int, float, str, bool]
    try:
        with torch.serialization.safe_globals([*stand_ins, *harmless]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (UnpicklingError, RuntimeError, OSError, EOFError, ValueError, IndexError, KeyError) as error:
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise VocableError(
                f"{path} holds a {named[1]}, which is not known to be safe to load. "
                "Save a copy with only 'xp.cfg' and 'best_state'."
            ) from error
        raise VocableError(f"{path} is not a PAST checkpoint, or is damaged. Download or copy it again.") from error


class Settings:
    """Values under dotted keys. A reference such as `${encodec.causal}` is followed only when it is asked for."""

    def __init__(self, root: Any, path: Path) -> None:
        self._root, self._path = root, path

    def __getitem__(self, key: str) -> Any:
        """A group comes as a dictionary, which is good for its keys alone."""
        for _ in range(_LONGEST_CHAIN):
            value = _content(self._root)
            for part in key.split("."):
                if not isinstance(value, dict) or part not in value:
                    raise KeyError(key)
                value = _content(value[part])
            if not (isinstance(value, str) and "${" in value):
                return [_content(item) for item in value] if isinstance(value, list) else value
            if not (reference := _REFERENCE.fullmatch(value)):
                break
            key = reference[1]
        raise VocableError(f"{self._path} sets {key} to {value}, which Vocable cannot follow. Store the value itself.")

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


def _content(node: Any) -> Any:
    return getattr(node, "_content", getattr(node, "_val", node))
