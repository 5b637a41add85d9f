"""`info`: what a model, tokenizer, store, manifest or token file is, or what this installation has."""

import platform
from collections import Counter
from dataclasses import asdict
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vocable import __version__
from vocable.audio import Audio
from vocable.configs import PRESETS
from vocable.data.manifest import blame, read_manifest
from vocable.data.store import NO_SPEAKER, Store, is_store
from vocable.devices import has_bf16, pick_device
from vocable.files import PathLike
from vocable.layers.varlen import attention_kernel
from vocable.pipelines.names import is_tokenizer
from vocable.tokenizers import CHECKPOINTS, NAMES, load_tokenizer
from vocable.tokens import Tokens

_EXTRAS = {"phones": "phonemizer", "demo": "piper", "eval": "pesq", "deepspeed": "deepspeed", "flash": "flash_attn"}


def info(target: PathLike | None = None, language: str | None = None) -> dict[str, Any]:
    """Describe `target`. `language` is that of a manifest's rows that name none."""
    if target is None:
        return _installation()
    path = Path(target)
    if is_store(path):
        return _store(Store(path))
    if path.is_file() and path.suffix.lower() not in CHECKPOINTS:
        return _token_file(path) if path.suffix.lower() == ".safetensors" else _manifest(path, language)
    if is_tokenizer(target):
        tokenizer = load_tokenizer(target, "cpu")
        spec = asdict(tokenizer.spec) | {"frame_rate": tokenizer.spec.frame_rate, "alignment": tokenizer.spec.alignment}
        return {"kind": "tokenizer", "name": tokenizer.name, "fingerprint": tokenizer.fingerprint, **spec}
    return _model(target)


def _installation() -> dict[str, Any]:
    gpus = [f"cuda:{number} ({torch.cuda.get_device_name(number)})" for number in range(torch.cuda.device_count())]
    libraries = {name: version(name) for name in ("torch", "torchaudio", "transformers")}
    return {
        "versions": {"vocable": __version__, "python": platform.python_version(), **libraries},
        "devices": [f"cpu ({torch.get_num_threads()} threads)", *gpus],
        "fast_paths": {
            "cpu_vectors": torch.backends.cpu.get_cpu_capability(),
            "cpu_bf16": has_bf16(torch.device("cpu")),
            "bf16_attention": attention_kernel(pick_device(), torch.bfloat16, 64),
            "cuda_bf16": bool(gpus) and has_bf16(torch.device("cuda")),
        },
        "extras": {extra: find_spec(module) is not None for extra, module in _EXTRAS.items()},
        "presets": list(PRESETS),
        "tokenizers": list(NAMES),
    }


def _corpus(seconds: np.ndarray, speakers: int, languages: dict[str, int]) -> dict[str, Any]:
    return {
        "utterances": len(seconds),
        "hours": float(seconds.sum(dtype=np.float64)) / 3600,
        "longest_seconds": float(seconds.max()),
        "speakers": speakers,
        "languages": languages,
    }


def _store(store: Store) -> dict[str, Any]:
    speakers = len(np.setdiff1d(store.speakers, [NO_SPEAKER]))
    return {
        "kind": "store",
        **_corpus(store.seconds[store.originals], speakers, store.index.languages),
        "augmented_copies": len(store) - len(store.originals),
        "tokenizer": store.index.tokenizer,
        "fingerprint": store.index.fingerprint,
    }


def _manifest(path: Path, language: str | None) -> dict[str, Any]:
    utterances, seconds = list(read_manifest(path, language)), []
    for utterance in utterances:
        with blame(utterance.where):
            seconds.append(Audio.load(utterance.audio).seconds)
    speakers = {utterance.speaker for utterance in utterances} - {None}
    return {
        "kind": "manifest",
        **_corpus(np.array(seconds), len(speakers), dict(Counter(utterance.language for utterance in utterances))),
        "with_text": sum(utterance.text is not None for utterance in utterances),
        "with_word_times": sum(utterance.words is not None for utterance in utterances),
    }


def _token_file(path: Path) -> dict[str, Any]:
    tokens = Tokens.load(path)
    shapes = {name: list(part.shape) for name in ("codes", "latents") if (part := getattr(tokens, name)) is not None}
    return {"kind": "tokens", **shapes, "num_samples": tokens.num_samples, "fingerprint": tokens.fingerprint}


def _model(name: PathLike) -> dict[str, Any]:
    from vocable.pipelines.model import load  # Only models need transformers, which is slow to import.

    model = load(name, "cpu", compile=False)
    config = model.config
    return {
        "kind": "model",
        "tasks": model.tasks,
        "layouts": config.layouts.trained,
        "languages": model.corpus.languages,
        "takes_voice": model.corpus.takes_voice,
        "tokenizer": config.tokenizer,
        "fingerprint": model.tokenizer.fingerprint,
        "backbone": config.backbone,
        "head": config.head,
        "text": config.text.kind,
        "parameters": sum(parameter.numel() for parameter in model.lm.parameters()),
    }
