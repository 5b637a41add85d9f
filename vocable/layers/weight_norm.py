"""Weight normalisation for training our convolutions. Reading a layer's weight gives the plain one, to export."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from vocable.layers.conv import Conv, ConvTranspose


def normalise_weights(conv: Conv) -> None:
    """Learn each filter's direction apart from its size, starting from the weights as they are."""
    phases = conv.factor if isinstance(conv, ConvTranspose) else 1
    register_parametrization(conv.linear, "weight", _Normalised(phases, conv.linear.weight))
    if phases > 1:  # A bias of its own for each phase would be a tone.
        register_parametrization(conv.linear, "bias", _Repeated(phases))


class _Normalised(nn.Module):
    """Sizes count in units of the first weights' mean size, so that one learning rate suits loud and faint layers."""

    unit: Tensor

    def __init__(self, phases: int, weight: Tensor) -> None:
        super().__init__()
        self.phases = phases
        self.register_buffer("unit", self._norms(weight.detach()).mean())

    def forward(self, size: Tensor, direction: Tensor) -> Tensor:
        scale = size * self.unit / self._norms(direction)
        return (direction * scale.repeat(self.phases)[:, None]).to(direction.dtype)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._norms(weight) / self.unit, weight / self.unit

    def _norms(self, weight: Tensor) -> Tensor:
        return torch.linalg.vector_norm(weight.unflatten(0, (self.phases, -1)), dim=(0, 2)) / self.phases**0.5


class _Repeated(nn.Module):
    def __init__(self, times: int) -> None:
        super().__init__()
        self.times = times

    def forward(self, bias: Tensor) -> Tensor:
        return bias.repeat(self.times)

    def right_inverse(self, bias: Tensor) -> tuple[Tensor]:
        return (bias[: len(bias) // self.times].clone(),)
