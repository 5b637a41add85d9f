"""BigVGAN's anti-aliased SnakeBeta (Lee et al., 2023), made causal: upsample, bend, filter and downsample.

The doubled signal is never laid out. Its even and odd samples are each a 6-tap filter of the input, so an output
depends on 12 inputs. A fused kernel does all of it in one pass over memory.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vocable.devices import autocast, has_triton
from vocable.layers.conv import with_past
from vocable.layers.linear import cpu_inference
from vocable.layers.streaming import State

TAPS = 12

_KAISER_BETA = 4.6638
_EPSILON = 1e-9


@cache
def lowpass() -> Tensor:
    """Half the band, under a Kaiser window."""
    with torch.inference_mode(False):
        places = torch.arange(TAPS, dtype=torch.float64, device="cpu") - (TAPS - 1) / 2
        taps = torch.kaiser_window(TAPS, False, _KAISER_BETA, dtype=torch.float64, device="cpu") * (places / 2).sinc()
        return (taps / taps.sum()).float()


class Snake(nn.Module):
    """[batch, time, channels] to the same, 5.5 steps late. With `own_filters`, each channel learns its two filters."""

    def __init__(self, channels: int, own_filters: bool = False) -> None:
        super().__init__()
        self.alpha, self.beta = nn.Parameter(torch.zeros(channels)), nn.Parameter(torch.zeros(channels))
        self.filters = nn.Parameter(lowpass().repeat(2, channels, 1).to(self.alpha.device)) if own_filters else None

    def forward(self, x: Tensor, state: State) -> Tensor:
        with autocast(x.device, "fp32"):
            frequency, gain = self.alpha.float().exp(), 1 / (self.beta.float().exp() + _EPSILON)
            filters = _shared_filters(x.device) if self.filters is None else self.filters.float()
            fused = _fused(x) if self.filters is None else None
            padded = with_past(self, x, state, TAPS - 1)
            if fused:
                y = fused(padded, frequency, gain, filters[0, 0])
            elif self.filters is None and torch.is_grad_enabled():  # It would keep twelve times its input.
                y = checkpoint(plain, padded, frequency, gain, filters, use_reentrant=False)
            else:
                y = plain(padded, frequency, gain, filters)
            # Both take the bent signal to be zero before the start. It should repeat its first value there.
            lack = state.get(self.alpha)
            if lack is None:
                first = bend(2 * filters[0, :, 0] * x[:, :1], frequency, gain)
                lack = first * filters[1].cumsum(1)[:, ::2].flip(1).T
            if count := min(lack.shape[1], x.shape[1]):
                y[:, :count] += lack[:, :count]
            state[self.alpha] = lack[:, count:]
        return y


class BareSnake(nn.Module):
    """The first Snake (Ziyin et al., 2020), without filters, and with one parameter: [..., channels] to the same."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        function = import_module("vocable.layers.snake_cpu").bend if cpu_inference(x) else bend
        return function(x, self.alpha, 1 / (self.alpha + _EPSILON))


def bend(x: Tensor, frequency: Tensor, gain: Tensor) -> Tensor:
    return x + gain * (frequency * x).sin().square()


def plain(x: Tensor, frequency: Tensor, gain: Tensor, filters: Tensor) -> Tensor:
    """x [batch, 11 + time, channels] to [batch, time, channels]. `filters` is [up and down, channels or 1, 12]."""
    up, down = filters.expand(2, x.shape[2], TAPS)

    def slide(x: Tensor, taps: Tensor) -> Tensor:
        image = x.contiguous().unsqueeze(1).permute(0, 3, 1, 2)
        return F.conv2d(image, taps[:, None, None].contiguous(), groups=len(taps)).squeeze(2).mT

    even = bend(slide(x[:, 1:].float(), 2 * up[:, 0::2].flip(1)), frequency, gain)
    odd = bend(slide(x[:, :-1].float(), 2 * up[:, 1::2].flip(1)), frequency, gain)
    return (slide(even, down[:, 1::2]) + slide(odd, down[:, 0::2])).to(x.dtype)


@cache
def _shared_filters(device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return lowpass().to(device).expand(2, 1, TAPS)


def _fused(x: Tensor) -> Callable[..., Tensor] | None:
    """The GPU's kernel has no gradient, and torch.compile cannot see into either."""
    if torch.compiler.is_compiling():
        return None
    if x.is_cpu:
        return import_module("vocable.layers.snake_cpu").snake
    usable = x.is_cuda and has_triton() and not torch.is_grad_enabled()
    return import_module("vocable.layers.snake_cuda").snake if usable else None
