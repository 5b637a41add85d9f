"""Streaming causal convolutions on [batch, time, channels].

With channels last, a kernel's window is one run of memory, so a convolution is one matrix product. Torch's own
convolutions repack their weights at every call, which costs more than the arithmetic on a stream's few frames.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.streaming import State


def with_past(layer: nn.Module, x: Tensor, state: State, steps: int, replicate: bool = False) -> Tensor:
    """`x` behind the `steps` steps that `layer` saw last. Before a stream lie zeros, or copies of its first step."""
    if not steps:
        return x
    past = state.get(layer)
    if past is None:
        past = x[:, :1].expand(-1, steps, -1) if replicate else x.new_zeros(len(x), steps, x.shape[2])
    x = torch.cat([past, x], dim=1)
    state[layer] = x[:, -steps:].clone()
    return x


class CausalConv(nn.Module):
    """[batch, time, inputs] to [batch, time / stride, outputs]. Each call's time is a multiple of `stride`."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, bias: bool = True, replicate: bool = False
    ) -> None:
        super().__init__()
        self.kernel, self.stride, self.replicate = kernel, stride, replicate
        self.linear = nn.Linear(kernel * inputs, outputs, bias)

    def forward(self, x: Tensor, state: State) -> Tensor:
        batch, _, channels = x.shape
        x = with_past(self, x, state, self.kernel - self.stride, self.replicate)
        windows = x.flatten(1).unfold(1, self.kernel * channels, self.stride * channels)
        return self.linear(windows.flatten(0, 1)).unflatten(0, (batch, -1))

    def convert(self, weight: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
        """This layer's state dict from `nn.Conv1d`'s weight [outputs, inputs, kernel] and bias."""
        return {"linear.weight": weight.transpose(1, 2).flatten(1)} | ({} if bias is None else {"linear.bias": bias})


class CausalConvTranspose(CausalConv):
    """[batch, time, inputs] to [batch, time * stride, outputs]. `kernel` is a multiple of `stride`.

    Each block of `stride` outputs depends on the last `kernel / stride` inputs, so this is a plain causal
    convolution to `stride * outputs` channels, with nothing to overlap and add.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__(inputs, stride * outputs, kernel // stride)
        self.factor = stride

    def forward(self, x: Tensor, state: State) -> Tensor:
        return super().forward(x, state).view(len(x), x.shape[1] * self.factor, -1)

    def convert(self, weight: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
        """This layer's state dict from `nn.ConvTranspose1d`'s weight [inputs, outputs, kernel] and bias."""
        taps = weight.unflatten(2, (-1, self.factor)).flip(2)  # [inputs, outputs, oldest input first, phase]
        return super().convert(
            taps.permute(3, 1, 0, 2).flatten(0, 1), None if bias is None else bias.repeat(self.factor)
        )


class DepthwiseUpsample(nn.Module):
    """A causal transposed convolution of each channel alone, with a kernel of twice the stride."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((2, stride, channels), 0.5))

    def forward(self, x: Tensor, state: State) -> Tensor:
        x = with_past(self, x, state, 1).unsqueeze(2)
        return torch.addcmul(x[:, 1:] * self.weight[0], x[:, :-1], self.weight[1]).flatten(1, 2)

    def convert(self, weight: Tensor, bias: None) -> dict[str, Tensor]:
        """This layer's state dict from `nn.ConvTranspose1d`'s weight [channels, 1, kernel]."""
        return {"weight": weight[:, 0].T.unflatten(0, (2, -1))}


class ELU(nn.Module):
    """ELU in place, for a chain in which nothing else reads its input."""

    def forward(self, x: Tensor, state: State) -> Tensor:
        return F.elu_(x)


class ResidualUnit(nn.Module):
    """SEANet's residual unit: a convolution into `hidden` channels and a pointwise one back, each after an ELU."""

    def __init__(self, channels: int, hidden: int, kernel: int) -> None:
        super().__init__()
        self.narrow = CausalConv(channels, hidden, kernel)
        self.widen = CausalConv(hidden, channels, 1)

    def forward(self, x: Tensor, state: State) -> Tensor:
        return self.widen(F.elu_(self.narrow(F.elu(x), state)), state).add_(x)
