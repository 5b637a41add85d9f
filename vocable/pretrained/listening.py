"""What the aligners and the recogniser share: loading a speech model, running it, and feeding it long audio."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers.utils.logging import set_tqdm_hook

from vocable.devices import autocast
from vocable.errors import VocableError
from vocable.pretrained.hub import fetching

WINDOW_SECONDS = 30


def load_model(auto_class: Any, role: str, name: str, device: torch.device) -> Any:
    """The frozen fp32 model `name`, loaded without progress bars, reports or a trace in torch's random state."""
    with fetching(role, name), _quiet(), torch.random.fork_rng(devices=[]):
        model, report = auto_class.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    # wav2vec 2.0's mask embedding serves only in training, and checkpoints often leave it out.
    if missing := sorted(key for key in report["missing_keys"] if not key.endswith("masked_spec_embed")):
        raise VocableError(f"The {role} '{name}' has no weights for {missing[0]}. Give a model trained to transcribe.")
    return model.to(device).eval().requires_grad_(False)


@contextmanager
def _quiet() -> Iterator[None]:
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


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    """Run in fp32 without gradients. wav2vec 2.0 draws random numbers for layer drop even when it is not training."""
    with torch.no_grad(), autocast(device, "fp32"), torch.random.fork_rng(devices=[]):
        yield


def split_at_pauses(wave: Tensor, sample_rate: int) -> list[Tensor]:
    """`wave` [time] in windows of at most 30 s, each ending at the quietest moment of its last third."""
    longest, hop = WINDOW_SECONDS * sample_rate, sample_rate // 50
    earliest = longest * 2 // 3
    windows = []
    while len(wave) > longest:
        latest = min(longest, len(wave) - sample_rate)  # a sliver of a last window would be heard as a word
        energy = wave[earliest:latest].unfold(0, 10 * hop, hop).square().sum(1)
        cut = earliest + (int(energy.argmin()) + 5) * hop
        windows.append(wave[:cut])
        wave = wave[cut:]
    return [*windows, wave]
