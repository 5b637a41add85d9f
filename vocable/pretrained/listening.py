"""What the aligners and the recogniser share: running a speech model, and feeding it long audio."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from vocable.devices import autocast

WINDOW_SECONDS = 30
MOST_WINDOWS = 32  # that are transcribed together. Writing is bound by reading the weights, which a batch shares.


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    """Run in fp32 without gradients. wav2vec 2.0 draws random numbers for layer drop even when it is not training."""
    with torch.no_grad(), autocast(device, "fp32"), torch.random.fork_rng(devices=[]):
        yield


def over_padded(convolutions: Callable[[Tensor], Tensor], x: Tensor, stride: int, reach: int) -> Tensor:
    """`convolutions(x)`, with time last, for an `x` that may end in a long steady stretch.

    An output sees no further than `reach` outputs to either side. Those within the stretch are alike, and made once.
    """
    changes = (x != x[..., -1:]).flatten(0, -2).any(0).nonzero()
    steady = x.shape[-1] - (int(changes[-1]) + 1 if len(changes) else 0)
    if (skipped := steady // stride - 2 * reach - 2) <= 0:
        return convolutions(x)
    found = convolutions(x[..., : -skipped * stride])
    alike = found[..., -reach - 1, None].expand(*found.shape[:-1], skipped)
    return torch.cat([found[..., :-reach], alike, found[..., -reach:]], -1)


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
