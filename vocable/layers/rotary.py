"""Rotary positions, in which a channel of a head's first half turns with its twin in the second."""

import torch
from torch import Tensor

Rotation = tuple[Tensor, Tensor]


def rotation(positions: Tensor, width: int, base: float, dtype: torch.dtype) -> Rotation:
    """What turns [*positions.shape, width]. In float32, an hour's angles would be off by a hundredth of a radian."""
    pairs = torch.arange(0, width, 2, device=positions.device, dtype=torch.float64)
    angles = positions[..., None] * base ** (-pairs / width)
    cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def rotate(x: Tensor, by: Rotation) -> Tensor:
    return torch.addcmul(x * by[0], x.roll(x.shape[-1] // 2, -1), by[1])
