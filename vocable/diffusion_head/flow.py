"""Flow matching on the straight path from noise, at time 0, to data, at time 1."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

Field = Callable[[Tensor, Tensor], Tensor]  # (noisy [..., width], time [..., 1]) to [..., width]


def flow_loss(predict: Field, clean: Tensor, noise: Tensor, time: Tensor, velocity: bool) -> Tensor:
    """The mean squared error of what is predicted at a point on the path: the `velocity`, or else the clean latent."""
    found = predict(torch.lerp(noise, clean, time), time).float()
    return (found - (clean - noise if velocity else clean)).square().mean(-1)


def towards(denoise: Field) -> Field:
    """The velocity that leads to the clean latent which `denoise` predicts."""
    return lambda x, time: (denoise(x, time) - x) / (1 - time)


def solve(velocity: Field, noise: Tensor, steps: int, midpoint: bool = False, cosine: bool = False) -> Tensor:
    """Follow the flow from `noise` to data in Euler's steps, or the midpoint rule's at two evaluations each.

    The steps are equal, or with `cosine` shortest near the noise.
    """
    x, times = noise, [step / steps for step in range(steps + 1)]
    if cosine:  # Rounded as in fp32, since a network may magnify its time a thousandfold.
        times = (1 - (torch.linspace(0, 1, steps + 1, device="cpu") * (torch.pi / 2)).cos()).tolist()
    for start, stop in pairwise(times):
        time, size = x.new_full((*x.shape[:-1], 1), start), stop - start
        slope = velocity(x, time)
        if midpoint:
            slope = velocity(x + slope * (size / 2), time + size / 2)
        x = x + slope * size
    return x


def guided(both: Tensor, strength: float) -> Tensor:
    """[n, 1, width] from [n, 2, width]: the prediction with a condition, pushed away from the one without."""
    return torch.lerp(both[:, 1:], both[:, :1], 1 + strength)


def time_features(time: Tensor, frequencies: int) -> Tensor:
    """[..., 1] to [..., 2 * frequencies]."""
    angles = time * (torch.pi / 2) * torch.arange(1, frequencies + 1, device=time.device)
    return torch.cat([angles.sin(), angles.cos()], -1)
