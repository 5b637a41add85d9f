"""What the aligners and the recogniser share: running a speech model, and feeding it long audio."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from vocable.devices import autocast

WINDOW_SECONDS = 30


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    """Run in fp32 without gradients. wav2vec 2.0 draws random numbers for layer drop even when it is not training."""
    with torch.no_grad(), autocast(device, "fp32"), torch.random.fork_rng(devices=[]):
        yield


def split_at_pauses(
    wave: Tensor, sample_rate: int, seconds: float = WINDOW_SECONDS, least: float = 2 / 3
) -> list[Tensor]:
    """`wave` [time] in windows of at most `seconds`, each ending at its quietest moment after `least` of them."""
    longest, hop = int(seconds * sample_rate), sample_rate // 50
    earliest = int(longest * least)
    windows = []
    while len(wave) > longest:
        latest = min(longest, len(wave) - sample_rate)  # a sliver of a last window would be heard as a word
        energy = wave[earliest:latest].unfold(0, 10 * hop, hop).square().sum(1)
        cut = earliest + (int(energy.argmin()) + 5) * hop
        windows.append(wave[:cut])
        wave = wave[cut:]
    return [*windows, wave]
