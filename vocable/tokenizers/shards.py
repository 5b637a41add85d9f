"""A model in `transformers`' sharded layout, read a tensor at a time."""

import re
from collections.abc import Iterator, Mapping
from functools import cache, partial

import safetensors
from torch import Tensor

from vocable.errors import VocableError
from vocable.files import read_json
from vocable.tokenizers.checkpoints import fetch

INDEX = "model.safetensors.index.json"


class Shards(Mapping[str, Tensor]):
    """The weights of `source` whose names begin with one of `prefixes`. Only shards that are read are fetched."""

    def __init__(self, source: str, *prefixes: str) -> None:
        index = read_json(path := fetch(source, INDEX))
        files = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(files, dict) or not all(isinstance(name, str) and "/" not in name for name in files.values()):
            raise VocableError(f"{path} does not list the shards beside it. Download or copy it again.")
        self._files = {key: name for key, name in files.items() if key.startswith(prefixes)}
        self._fetch = cache(partial(fetch, source))

    def __getitem__(self, key: str) -> Tensor:
        path = self._fetch(self._files[key])
        try:
            # A copy, from a mapping that ends here: one that stayed would keep every page that was read in memory.
            with safetensors.safe_open(path, "pt") as file:
                return file.get_tensor(key).clone()
        except (OSError, safetensors.SafetensorError) as error:
            raise VocableError(f"Cannot read '{key}' in {path} ({error}). Download or copy it again.") from error

    def pop(self, key: str) -> Tensor:
        weight = self[key]
        del self._files[key]
        return weight

    def drop(self, pattern: str) -> None:
        """Forget, unread, the weights whose names hold the regular expression `pattern`."""
        self._files = {key: name for key, name in self._files.items() if not re.search(pattern, key)}

    def __contains__(self, key: object) -> bool:
        return key in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
