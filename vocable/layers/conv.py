"""Convolutions on [batch, time, channels]. Causal ones stream, and centred ones take whole clips.

With channels last, a kernel's window is one run of memory, so a convolution is one matrix product. Torch's own
convolutions repack their weights at every call, which costs more than the arithmetic on a stream's few frames.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.linear import WIDE_VECTORS, Linear, cpu_inference
from vocable.layers.streaming import State
from vocable.layers.taps import convolve

_STEPS_FOR_TAPS = 384  # Below this, copying the windows costs less than several products.
_CHANNELS_FOR_TAPS = 32


def with_past(
    layer: nn.Module, x: Tensor, state: State, steps: int, replicate: bool = False, filler: int = 0
) -> Tensor:
    """`x` behind the `steps` steps that `layer` saw last, and before `filler` zeros.

    Before a stream lie zeros, or copies of its first step.
    """
    if not steps:
        return _pad(x, 0, filler)
    past = state.get(layer)
    if past is None:
        past = x[:, :1].expand(-1, steps, -1) if replicate else x.new_zeros(len(x), steps, x.shape[2])
    time = x.shape[1]
    x = torch.cat([past, x, *([x.new_zeros(len(x), filler, x.shape[2])] if filler else [])], dim=1)
    state[layer] = x[:, time : time + steps].clone()
    return x


def _pad(x: Tensor, before: int, after: int) -> Tensor:
    return F.pad(x, (0, 0, before, after)) if before or after else x


class Conv(nn.Module):
    """[batch, time, inputs] to [batch, time / stride, outputs]. Zeros fill a partial stride, which ends a stream."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        stride: int = 1,
        *,
        causal: bool = True,
        bias: bool = True,
        replicate: bool = False,
    ) -> None:
        super().__init__()
        self.kernel, self.stride, self.causal, self.replicate = kernel, stride, causal, replicate
        self.linear = Linear(kernel * inputs, outputs, bias)

    def forward(self, x: Tensor, state: State) -> Tensor:
        overlap, filler = self.kernel - self.stride, -x.shape[1] % self.stride
        if self.causal:
            return self._slide(with_past(self, x, state, overlap, self.replicate, filler))
        return self._slide(_pad(x, overlap - overlap // 2, overlap // 2 + filler))

    def _slide(self, x: Tensor) -> Tensor:
        batch, time, channels = x.shape
        if self.kernel == 1:
            return self.linear(x)
        if self.training:  # Torch's own kernels have the faster backward pass.
            return self._natively(x)
        if self._suits_taps(x):
            if WIDE_VECTORS and self.linear.out_features > 1:
                return self._natively(x)
            blocks = x.reshape(batch, time // self.stride, self.stride * channels)
            return convolve(blocks, self.linear.weight, self.linear.bias)
        windows = x.flatten(1).unfold(1, self.kernel * channels, self.stride * channels)
        return self.linear(windows.flatten(0, 1)).unflatten(0, (batch, -1))

    def _natively(self, x: Tensor, dilation: int = 1) -> Tensor:
        weight = self.linear.weight.view(-1, 1, self.kernel, x.shape[2]).permute(0, 3, 1, 2)
        image = x.contiguous().unsqueeze(1).permute(0, 3, 1, 2)
        return F.conv2d(image, weight, self.linear.bias, (1, self.stride), dilation=(1, dilation)).squeeze(2).mT

    def _suits_taps(self, x: Tensor) -> bool:
        """Whether the kernel is several whole strides, each a large enough matrix product."""
        _, time, channels = x.shape
        large = time >= _STEPS_FOR_TAPS * self.stride and channels >= _CHANNELS_FOR_TAPS
        return large and self.kernel > self.stride and not self.kernel % self.stride and cpu_inference(x)

    def convert(self, weight: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
        """This layer's state dict from `nn.Conv1d`'s weight [outputs, inputs, kernel] and bias."""
        return {"linear.weight": weight.transpose(1, 2).flatten(1)} | ({} if bias is None else {"linear.bias": bias})


class ConvTranspose(Conv):
    """[batch, time, inputs] to [batch, time * stride, outputs]. `kernel` is a multiple of `stride`.

    Each block of `stride` outputs depends on the last `kernel / stride` inputs, so this is a plain causal
    convolution to `stride * outputs` channels, with nothing to overlap and add.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, causal: bool = True) -> None:
        super().__init__(inputs, stride * outputs, kernel // stride, causal=causal)
        self.factor = stride

    def forward(self, x: Tensor, state: State) -> Tensor:
        steps, extra = x.shape[1] * self.factor, (self.kernel - 1) * self.factor
        if self.causal:
            return super().forward(x, state).view(len(x), steps, -1)
        whole = self._slide(_pad(x, self.kernel - 1, self.kernel - 1)).view(len(x), steps + extra, -1)
        return whole.narrow(1, extra - extra // 2, steps)

    def convert(self, weight: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
        """This layer's state dict from `nn.ConvTranspose1d`'s weight [inputs, outputs, kernel] and bias."""
        taps = weight.permute(2, 1, 0).split(self.factor)  # Each [phase, outputs, inputs], the newest input's first.
        matrix = torch.cat(taps[::-1], dim=2).flatten(0, 1)
        return {"linear.weight": matrix} | ({} if bias is None else {"linear.bias": bias.repeat(self.factor)})


class DepthwiseUpsample(nn.Module):
    """A causal transposed convolution of each channel alone, with a kernel of twice the stride."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((2, stride, channels), 0.5))

    def forward(self, x: Tensor, state: State) -> Tensor:
        x = with_past(self, x, state, 1).unsqueeze(2)
        return torch.addcmul(x[:, 1:] * self.weight[0], x[:, :-1], self.weight[1]).flatten(1, 2)

    def convert(self, weight: Tensor, bias: Tensor | None) -> dict[str, Tensor]:
        """This layer's state dict from `nn.ConvTranspose1d`'s weight [channels, 1, kernel]. A bias will not load."""
        return {"weight": weight[:, 0].T.unflatten(0, (2, -1))} | ({} if bias is None else {"bias": bias})


def elu(x: Tensor) -> Tensor:
    """`F.elu` to within 2e-7. Torch's CPU kernel goes through expm1, which takes twice as long as these five steps."""
    if not x.is_cpu or x.dtype != torch.float32 or torch.compiler.is_compiling():
        return F.elu(x)
    if x.requires_grad and torch.is_grad_enabled():
        return _Elu.apply(x)
    return x.clamp(max=0).mul_(math.log2(math.e)).exp2_().sub_(1).clamp_(min=x)


class _Elu(torch.autograd.Function):
    """The slope follows from the result, with no second exponential."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(result := elu(x))
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.addcmul(gradient, gradient, context.saved_tensors[0].clamp(max=0))


def mish(x: Tensor) -> Tensor:
    """`F.mish`, whose CPU kernel takes a logarithm and a tanh. Together they are a ratio in one exponential."""
    if not cpu_inference(x):
        return F.mish(x)
    power = x.clamp(max=20).mul_(math.log2(math.e)).exp2_()
    power = power.mul_(power + 2)
    return power.div_(power + 2).mul_(x)


class ELU(nn.Module):
    def forward(self, x: Tensor, state: State) -> Tensor:
        return elu(x)


class ResidualUnit(nn.Module):
    """SEANet's residual unit: a convolution into `hidden` channels and a pointwise one back, each after an ELU."""

    def __init__(self, channels: int, hidden: int, kernel: int, causal: bool) -> None:
        super().__init__()
        self.narrow = Conv(channels, hidden, kernel, causal=causal)
        self.widen = Conv(hidden, channels, 1)

    def forward(self, x: Tensor, state: State) -> Tensor:
        return self.widen(elu(self.narrow(elu(x), state)), state).add_(x)
