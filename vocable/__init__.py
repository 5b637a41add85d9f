"""Train and run speech language models on any speech tokenizer."""

import gc
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vocable.audio import Audio
    from vocable.data.store import Store
    from vocable.errors import VocableError
    from vocable.pipelines.compare import compare
    from vocable.pipelines.demo import demo
    from vocable.pipelines.edit import edit
    from vocable.pipelines.evaluate import evaluate
    from vocable.pipelines.export import export
    from vocable.pipelines.info import info
    from vocable.pipelines.model import load
    from vocable.pipelines.prepare import prepare
    from vocable.pipelines.train import train
    from vocable.tokenizers import load_tokenizer
    from vocable.tokens import Tokens

__version__ = "0.1.0"
__all__ = [
    "Audio",
    "Store",
    "Tokens",
    "VocableError",
    "compare",
    "demo",
    "edit",
    "evaluate",
    "export",
    "info",
    "load",
    "load_tokenizer",
    "prepare",
    "train",
]

# Each name is imported on first use: torch and transformers take seconds, which `vocable --help` should not.
_HOMES = {
    "Audio": "audio",
    "Store": "data.store",
    "Tokens": "tokens",
    "VocableError": "errors",
    "load": "pipelines.model",
    "load_tokenizer": "tokenizers",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'vocable' has no attribute '{name}'")
    # Importing makes a million objects that all stay, and looking for garbage among them takes a sixth of its time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return getattr(importlib.import_module(f"vocable.{_HOMES.get(name, f'pipelines.{name}')}"), name)
    finally:
        if collecting:
            gc.enable()
