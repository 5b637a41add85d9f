"""The flow's velocity: Matcha-TTS's 1-D U-Net (Mehta et al., 2024), with channels last throughout."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.block import FullBlocks
from vocable.layers.causal_conv import DilatedConv
from vocable.layers.conv import Conv, ConvTranspose, mish
from vocable.layers.linear import Linear
from vocable.tokenizers.taste.cosyvoice.config import HEAD_WIDTH, VocoderSettings

_GROUPS = 8
_TIME_SCALE = 1000


class NormedConv(nn.Module):
    """A convolution, a group norm over the whole clip, and Mish: [batch, time, inputs] to [batch, time, outputs]."""

    def __init__(self, inputs: int, outputs: int, groups: int = _GROUPS) -> None:
        super().__init__()
        # A square one has a form with half the multiplications.
        self.conv = DilatedConv(inputs, 3, 1) if inputs == outputs else Conv(inputs, outputs, 3, causal=False)
        self.norm = nn.GroupNorm(groups, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv.centred(x) if isinstance(self.conv, DilatedConv) else self.conv(x, {})
        # As an image, its channels may stay last in memory.
        return mish(self.norm(x.mT.unsqueeze(2))).squeeze(2).mT


class Stage(nn.Module):
    """A residual pair of convolutions, with the time's `shift` between them, and then transformer blocks."""

    def __init__(self, inputs: int, settings: VocoderSettings) -> None:
        super().__init__()
        width, heads = settings.unet_width, settings.unet_heads
        self.first, self.second = NormedConv(inputs, width), NormedConv(width, width)
        self.bypass = Conv(inputs, width, 1)
        self.blocks = FullBlocks(settings.unet_stage_depth, width, heads, 4 * width, heads * HEAD_WIDTH)

    def forward(self, x: Tensor, shift: Tensor) -> Tensor:
        return self.blocks(self.bypass(x, {}) + self.second(self.first(x) + shift))


class UNet(nn.Module):
    """Its first and last stages run at the mel's rate, and the others at half of it."""

    def __init__(self, settings: VocoderSettings) -> None:
        super().__init__()
        width, mels = settings.unet_width, settings.mels
        inputs = [3 * mels, *[width] * (1 + settings.unet_middle_stages), 2 * width, 2 * width]
        self.stages = nn.ModuleList(Stage(each, settings) for each in inputs)
        self.time_in, self.time_out = Linear(4 * mels, 4 * width), Linear(4 * width, 4 * width)
        self.shifts = Linear(4 * width, len(inputs) * width)
        self.down, self.up = Conv(width, width, 3, 2, causal=False), ConvTranspose(width, width, 4, 2, causal=False)
        self.before_middle, self.after_last = (Conv(width, width, 3, causal=False) for _ in range(2))
        self.final, self.output = NormedConv(width, width), Conv(width, mels, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        """x [batch, frames, 3 * mels] is the noisy mel, the content and the voice. `time` is [1], in fp32."""
        features = _time_features(time, self.time_in.in_features).to(x.dtype)
        shifts = self.shifts(F.mish(self.time_out(F.silu(self.time_in(features))))).chunk(len(self.stages))
        stages = zip(self.stages, shifts, strict=True)

        def next_stage(x: Tensor) -> Tensor:
            stage, shift = next(stages)
            return stage(x, shift)

        fine = next_stage(x)
        coarse = next_stage(self.down(fine, {}))
        x = self.before_middle(coarse, {})
        for _ in range(len(self.stages) - 4):
            x = next_stage(x)
        x = self.up(next_stage(torch.cat([x, coarse], 2)), {})
        x = next_stage(torch.cat([x[:, : fine.shape[1]], fine], 2))
        return self.output(self.final(self.after_last(x, {})), {})


def _time_features(time: Tensor, width: int) -> Tensor:
    rates = (torch.arange(width // 2, device=time.device) * -(math.log(10000) / (width // 2 - 1))).exp()
    angles = _TIME_SCALE * time * rates
    return torch.cat([angles.sin(), angles.cos()])
