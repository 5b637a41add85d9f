"""Loading a `transformers` model: quietly, strictly, and without running its author's code."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers.utils.logging import set_tqdm_hook

from vocable.errors import VocableError
from vocable.hub import fetching


def load_model(auto_class: Any, role: str, name: str, device: torch.device) -> Any:
    """The frozen fp32 model `name`, loaded without progress bars, reports or a trace in torch's random state."""
    with fetching(role, name), quiet(), torch.random.fork_rng(devices=[]):
        model, report = auto_class.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    # wav2vec 2.0's mask embedding serves only in training, and checkpoints often leave it out.
    if missing := sorted(key for key in report["missing_keys"] if not key.endswith("masked_spec_embed")):
        raise VocableError(f"The {role} '{name}' has no weights for {missing[0]}. Give a fully trained model.")
    return model.to(device).eval().requires_grad_(False)


@contextmanager
def quiet() -> Iterator[None]:
    """Keep the library's progress bars and loading reports to itself."""

    def errors_only(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logger = logging.getLogger("transformers.modeling_utils")
    logger.addFilter(errors_only)
    previous = set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous)
        logger.removeFilter(errors_only)
