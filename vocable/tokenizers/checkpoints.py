"""Finding, reading, writing and identifying a tokenizer's weights."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from vocable.errors import VocableError
from vocable.files import atomic, versioned_json, write_json
from vocable.hub import fetching
from vocable.settings import parse

FORMAT = 1
DESCRIPTION = "config.json"
WEIGHTS = "model.safetensors"

Weights = dict[str, Tensor]


def fetch(source: str, filename: str) -> Path:
    """The local path of a file of `source`, which is an absolute folder or a Hub id."""
    if Path(source).is_absolute():
        path = Path(source, filename)
        if not path.is_file():
            inner = Path(source, "tokenizer")  # where a model keeps its own
            remedy = f" Did you mean {inner}?" if (inner / filename).is_file() else ""
            raise VocableError(f"{source} is not a tokenizer's folder: it has no {filename}.{remedy}")
        return path
    from huggingface_hub import hf_hub_download  # Slow to import.

    with fetching("tokenizer", source):
        return Path(hf_hub_download(source, filename))


def fetch_folder(source: str, *subfolders: str) -> Path:
    """A local folder with the description, weights and `subfolders` of `source`."""
    if Path(source).is_absolute():
        return Path(source)
    from huggingface_hub import snapshot_download

    with fetching("tokenizer", source):
        return Path(snapshot_download(source, allow_patterns=[DESCRIPTION, WEIGHTS, *(f"{n}/*" for n in subfolders)]))


def read_weights(path: Path) -> Weights:
    try:
        return {key: tensor.float() for key, tensor in safetensors.torch.load_file(path).items()}
    except (OSError, safetensors.SafetensorError) as error:
        raise VocableError(f"Cannot read the weights in {path} ({error}). Download or copy them again.") from error


def read_plain(path: Path, kind: str) -> Weights:
    """The weights in a `torch.save` file, mapped, and out of any wrapping that training left."""
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        return {key.removeprefix("module."): tensor.detach() for key, tensor in stored.get("model", stored).items()}
    except Exception as error:  # A damaged pickle can fail in any way.
        raise VocableError(
            f"{path} is missing, damaged, or not a {kind}'s plain weights. Download or copy it again."
        ) from error


def count_layers(keys: Iterable[str], prefix: str) -> int:
    """How many members the list at `prefix` has."""
    return len({key[len(prefix) :].split(".")[1] for key in keys if key.startswith(f"{prefix}.")})


def plain_weight(direction: Tensor, size: Tensor) -> Tensor:
    """A convolution's, from the `weight_v` and `weight_g` of torch's weight normalisation."""
    return direction * (size / torch.linalg.vector_norm(direction, dim=(1, 2), keepdim=True))


def save_trained(folder: Path, kind: str, settings: Any, weights: Mapping[str, Tensor]) -> None:
    """Write a tokenizer that was trained with Vocable. `settings` is a dataclass."""
    with atomic(folder / WEIGHTS) as scratch:
        copies = {name: weight.detach().to("cpu", copy=True).contiguous() for name, weight in weights.items()}
        safetensors.torch.save_file(copies, scratch)
    write_json(folder / DESCRIPTION, {"model_type": kind, "format": FORMAT, "settings": asdict(settings)})


def read_trained[T](source: str, settings: type[T]) -> tuple[T, Weights]:
    with versioned_json(fetch(source, DESCRIPTION), FORMAT) as saved:
        return parse(settings, saved["settings"]), read_weights(fetch(source, WEIGHTS))


@contextmanager
def fitting(weights: Mapping[str, Tensor], misfit: str) -> Iterator[None]:
    """Wrap the code that moves `weights` into a model, which must use them all. `misfit` opens its errors."""
    try:
        yield
    except KeyError as error:
        raise VocableError(f"{misfit}: {error} is missing.") from error
    except (RuntimeError, ValueError) as error:
        raise VocableError(f"{misfit}: their number or shapes differ.") from error
    if weights:
        raise VocableError(f"{misfit}: '{min(weights)}' is left over.")


def assign(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    module.load_state_dict({key: tensor.contiguous() for key, tensor in weights.items()}, assign=True)


def fingerprint(settings: Mapping[str, Any], weights: Mapping[str, Tensor]) -> str:
    """A hash of settings and CPU weights. Give the weights as stored, so that it outlives changes of layout."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for key in sorted(weights):
        digest.update(key.encode())
        digest.update(weights[key].reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
