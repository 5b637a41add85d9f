"""`info`: what a model, tokenizer, store, corpus or token file is, or what this installation has.

Each kind imports what it needs when it is met: a corpus needs no torch, and only a model needs transformers.
"""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from vocable.data.corpus import is_pattern
from vocable.data.survey import describe_corpus, survey
from vocable.files import PathLike

_WEIGHTS = (".safetensors", ".th", ".pt")
_NOT_CORPORA = ("store.json", "model.json", "config.json", ".vocable-run", "model.pt", "PAST.th", "voice_generator.pth")


def info(target: PathLike | None = None, language: str | None = None) -> dict[str, Any]:
    """Describe `target`. `language` is that of a corpus's rows that name none."""
    if target is None:
        from vocable.pipelines.installation import installation

        return installation()
    if _is_corpus(path := Path(target)):
        return {"kind": "manifest"} | survey(path, language)
    from vocable.data.store import is_store
    from vocable.pipelines.names import is_tokenizer

    if is_store(path):
        return _store(path)
    if path.is_file() and path.suffix.lower() == ".safetensors":
        return _token_file(path)
    return _tokenizer(target) if is_tokenizer(target) else _model(target)


def _is_corpus(path: Path) -> bool:
    if path.is_dir():
        return not any((path / name).exists() for name in _NOT_CORPORA)
    return (path.is_file() and path.suffix.lower() not in _WEIGHTS) or is_pattern(path)


def _store(path: Path) -> dict[str, Any]:
    from vocable.data.store import NO_SPEAKER, Store

    store, clips, hours = Store(path), Counter[str](), dict[str, float]()
    for row in store.left_out:
        clips[row.cause] += 1
        hours[row.cause] = hours.get(row.cause, 0) + row.seconds / 3600
    speakers = len(np.setdiff1d(store.speakers, [NO_SPEAKER]))
    return {
        "kind": "store",
        **describe_corpus(store.seconds[store.originals], speakers, store.index.languages),
        "augmented_copies": len(store) - len(store.originals),
        **({"left_out": dict(clips), "hours_lost": hours} if clips else {}),
        "tokenizer": store.index.tokenizer,
        "fingerprint": store.index.fingerprint,
    }


def _tokenizer(name: PathLike) -> dict[str, Any]:
    from vocable.tokenizers import load_tokenizer

    tokenizer = load_tokenizer(name, "cpu")
    spec = asdict(tokenizer.spec) | {"frame_rate": tokenizer.spec.frame_rate, "alignment": tokenizer.spec.alignment}
    return {"kind": "tokenizer", "name": tokenizer.name, "fingerprint": tokenizer.fingerprint, **spec}


def _token_file(path: Path) -> dict[str, Any]:
    from vocable.tokens import Tokens

    tokens = Tokens.load(path)
    shapes = {name: list(part.shape) for name in ("codes", "latents") if (part := getattr(tokens, name)) is not None}
    return {"kind": "tokens", **shapes, "num_samples": tokens.num_samples, "fingerprint": tokens.fingerprint}


def _model(name: PathLike) -> dict[str, Any]:
    from vocable.pipelines.model import load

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
