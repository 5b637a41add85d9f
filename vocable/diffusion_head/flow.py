"""Flow matching on the straight path from noise, at time 0, to data, at time 1.

The denoiser predicts the clean latent, which a narrow network learns more easily than a velocity.
"""

from collections.abc import Callable

import torch
from torch import Tensor

Denoiser = Callable[[Tensor, Tensor], Tensor]  # (noisy [..., width], time [..., 1]) to clean [..., width]


def flow_loss(denoise: Denoiser, clean: Tensor, noise: Tensor, time: Tensor) -> Tensor:
    """The mean squared error of each latent's reconstruction from its point on the path."""
    noisy = torch.lerp(noise, clean, time)
    return (denoise(noisy, time).float() - clean).square().mean(-1)


def solve(denoise: Denoiser, noise: Tensor, steps: int) -> Tensor:
    """Follow the flow from `noise` to data in equal Euler steps."""
    x = noise
    for step in range(steps):
        time = x.new_full((*x.shape[:-1], 1), step / steps)
        x = torch.lerp(x, denoise(x, time).float(), 1 / (steps - step))
    return x
