"""Causal convolutions of further kinds: dilated, without a stride's delay, and with a fixed look-ahead."""

from importlib import import_module
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.conv import Conv, with_past
from vocable.layers.linear import cpu_inference
from vocable.layers.streaming import State
from vocable.layers.toom_cook import FUSED_CHANNELS, convolve, transform_weight

_NARROWEST = 280  # channels times taps. With fewer, the transforms cost what they save.
_WIDEST_FOR_LONG_BLOCKS = 512  # Beyond it, their transformed weights would take longer to read than to use.
_FEWEST_BLOCKS = 12
_ANY_REMAINDER = 128  # channels
_LARGEST_FUSED = 1_000_000  # inputs of a block times the weight's size. A larger one does not stay in the cache.


class DilatedConv(Conv):
    """[batch, time, channels] to the same. On a CPU it keeps a transformed weight, 2 to 5 times as large."""

    _transformed: tuple[tuple[int, int], Tensor] | None = None

    def __init__(self, channels: int, kernel: int, dilation: int) -> None:
        super().__init__(channels, channels, kernel)
        self.dilation = dilation
        # The inputs that a block reads.
        self._span = 6 if kernel <= 3 else max(2 * kernel - 4, 26 if channels <= _WIDEST_FOR_LONG_BLOCKS else 14)
        self._block = (self._span - kernel + 1) * dilation
        # Few channels fill the kernel's tiles well only in threes of vectors.
        fills = not channels % (FUSED_CHANNELS if channels >= _ANY_REMAINDER else 3 * FUSED_CHANNELS)
        self._fuses = kernel > 1 and fills and self._span * channels**2 <= _LARGEST_FUSED

    def forward(self, x: Tensor, state: State, onto: Tensor | None = None, slope: float = 1.0) -> Tensor:
        """`x` first goes through a leaky ReLU with `slope`, and the result is added to `onto`."""
        (_, time, channels), reach = x.shape, (self.kernel - 1) * self.dilation
        block, in_blocks = self._block, self._goes_in_blocks(x)
        if in_blocks and self._fuses:
            past = with_past(self, F.leaky_relu(x[:, -reach:], slope), state, reach)[:, :reach]
            return self._at_once(past, x, time, slope, onto)
        in_blocks = in_blocks and channels * self.kernel >= _NARROWEST
        x = with_past(self, x if slope == 1 else F.leaky_relu(x, slope), state, reach, filler=-time % block * in_blocks)
        if in_blocks:
            weight = self._transformed_weight()
            result = convolve(x, weight, self.linear.bias, self.kernel, self._span, self.dilation)[:, :time]
        elif self.training or torch.is_grad_enabled():
            self._transformed, result = None, self._natively(x, self.dilation)
        # A stream's few steps would not repay packing the weight, and cuDNN would round fp32 to TF32.
        elif time > channels if x.is_cpu else x.dtype != torch.float32:
            result = self._natively(x, self.dilation)
        else:
            result = self.linear(x.unfold(1, reach + 1, 1)[..., :: self.dilation].mT.flatten(2))
        return result if onto is None else result.add_(onto)

    def centred(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        """A whole clip, with the middle of an odd kernel on each step. The result is added to `onto`."""
        ahead = self.kernel // 2 * self.dilation
        if self._fuses and self._goes_in_blocks(x):
            return self._at_once(F.pad(x[:, :ahead], (0, 0, ahead, 0)), x[:, ahead:], x.shape[1], 1.0, onto)
        result = self(F.pad(x, (0, 0, 0, ahead)), {})[:, ahead:]
        return result if onto is None else result + onto

    def _goes_in_blocks(self, x: Tensor) -> bool:
        batch, time, _ = x.shape
        large = batch * time * self.dilation >= _FEWEST_BLOCKS * self._block and time >= 2 * self._block
        return large and not self.training and cpu_inference(x)

    def _at_once(self, past: Tensor, x: Tensor, time: int, slope: float, onto: Tensor | None) -> Tensor:
        weights = self._transformed_weight(), self.linear.bias
        return _fused().convolve(past, x, time, slope, *weights, onto, self._span, self.dilation)

    def _transformed_weight(self) -> Tensor:
        """Only a frozen parameter's is kept. A normalised weight or a fused optimiser changes without a trace."""
        weight = self.linear.weight
        identity = weight.data_ptr(), 0 if weight.is_inference() else weight._version
        if weight.requires_grad or not isinstance(weight, nn.Parameter):
            self._transformed = None
            return self._transform(weight)
        if not self._transformed or self._transformed[0] != identity:
            self._transformed = identity, self._transform(weight)
        return self._transformed[1]

    def _transform(self, weight: Tensor) -> Tensor:
        transformed = transform_weight(weight, self.kernel, self._span)
        return _fused().in_panels(transformed) if self._fuses else transformed


def _fused() -> ModuleType:
    return import_module("vocable.layers.toom_cook_cpu")  # Numba takes a second to import.


class PromptConv(Conv):
    """A strided convolution whose window ends on the first step of its stride. It takes chunks of any length."""

    def forward(self, x: Tensor, state: State) -> Tensor:
        past = state[self] if self in state else x.new_zeros(len(x), self.kernel - 1, x.shape[2])
        x = torch.cat([past, x], 1)
        used = (x.shape[1] - self.kernel + self.stride) // self.stride * self.stride
        state[self] = x[:, used:].clone()
        return self._slide(x[:, : used + self.kernel - self.stride])


class LookaheadConv(Conv):
    """A centred convolution that streams: each output comes `ahead` steps late, and as many zeros end the stream."""

    def __init__(self, inputs: int, outputs: int, ahead: int) -> None:
        super().__init__(inputs, outputs, 2 * ahead + 1)
        self.ahead = ahead

    def forward(self, x: Tensor, state: State) -> Tensor:
        early = state.get(self.linear, self.ahead)  # outputs for steps before the first, which are dropped
        state[self.linear] = max(0, early - x.shape[1])
        return super().forward(x, state)[:, early:]

    def whole(self, x: Tensor) -> Tensor:
        """Rows that are zero beyond their ends."""
        return self._slide(F.pad(x, (0, 0, self.ahead, self.ahead)))
