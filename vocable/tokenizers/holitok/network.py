"""HoliTok's layers: a convolutional encoder, a recurrent bottleneck around the latent, and a causal BigVGAN."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.causal_conv import DilatedConv, LookaheadConv, PromptConv
from vocable.layers.conv import Conv, ConvTranspose
from vocable.layers.linear import Linear
from vocable.layers.lstm import ResidualLSTM
from vocable.layers.modules import in_dtype_of
from vocable.layers.snake import Snake
from vocable.layers.streaming import Chain, State, Tiled, even_pieces, goes_in_tiles
from vocable.tokenizers.holitok.config import AHEAD, HoliTokSettings

_STAGE_SLOPE, _UNIT_SLOPE = 0.2, 0.01
_TILE_ELEMENTS, _TILE_STEPS = 1 << 18, 2048  # A tile has at least these: enough to repay reading a wide weight.
_EARLY_SAMPLES = 20_000


def _tiled(layer: nn.Module, channels: int, factor: int = 1) -> Tiled:
    return Tiled(layer, max(_TILE_ELEMENTS // channels, _TILE_STEPS) // factor, factor=factor, for_cache=True)


class _EncoderUnit(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.first, self.second = DilatedConv(channels, 3, dilation), DilatedConv(channels, 3, 1)

    def forward(self, x: Tensor, state: State) -> Tensor:
        return self.second(self.first(x, state, slope=_UNIT_SLOPE), state, onto=x, slope=_UNIT_SLOPE)


class _EncoderStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, units: int) -> None:
        super().__init__()
        self.down = PromptConv(inputs, outputs, 2 * stride, stride)
        self.units = _tiled(Chain(_EncoderUnit(outputs, 2**unit) for unit in range(units)), outputs)

    def forward(self, x: Tensor, state: State) -> Tensor:
        return F.leaky_relu(self.units(self.down(x, state), state), _STAGE_SLOPE)


class Encoder(nn.Module):
    def __init__(self, settings: HoliTokSettings) -> None:
        super().__init__()
        channels, self.hop = settings.encoder_channels, settings.hop
        self.stem = Conv(1, channels[0], 3)
        stages = zip(pairwise(channels), settings.strides, strict=True)
        self.stages = Chain(_EncoderStage(*sizes, stride, settings.encoder_units) for sizes, stride in stages)
        self.ahead = LookaheadConv(channels[-1], settings.width, AHEAD)
        self.bottleneck = Recurrent(settings)
        self.moments = Linear(settings.width, 2 * settings.width)

    def features(self, wave: Tensor, state: State) -> Tensor:
        """[batch, time] to [batch, frames, channels]. A frame is there once its first sample is, and one must be."""
        frames, early = -(-wave.shape[1] // self.hop), len(self.stages) // 2
        cached = goes_in_tiles(self.stages, wave, state)  # The early stages are many steps of little work.
        pieces = []
        for first, last in even_pieces(frames, _EARLY_SAMPLES / self.hop / len(wave) if cached else frames):
            x = in_dtype_of(self.stem, wave[:, first * self.hop : last * self.hop, None])
            pieces.append(self.stages[:early](F.leaky_relu(self.stem(x, state), _STAGE_SLOPE), state))
        return self.stages[early:](torch.cat(pieces, 1), state)

    def posterior(self, x: Tensor, state: State) -> tuple[Tensor, Tensor]:
        """The mean and the logarithm of the deviation, from the output of `ahead`."""
        mean, log_deviation = self.moments(self.bottleneck(x, state)).float().chunk(2, 2)
        return mean, log_deviation


class Recurrent(nn.Module):
    def __init__(self, settings: HoliTokSettings) -> None:
        super().__init__()
        width = settings.width
        self.widen, self.narrow = Linear(width, 4 * width), Linear(4 * width, width)
        self.lstm = ResidualLSTM(4 * width, settings.lstm_layers, bidirectional=False)

    def forward(self, x: Tensor, state: State) -> Tensor:
        lengths = torch.full((len(x),), x.shape[1], device=x.device)
        return self.narrow(self.lstm(self.widen(in_dtype_of(self, x)), lengths, state))


class _DecoderUnit(nn.Module):
    def __init__(self, channels: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.before, self.first = Snake(channels), DilatedConv(channels, kernel, dilation)
        self.between, self.second = Snake(channels), DilatedConv(channels, kernel, 1)

    def forward(self, x: Tensor, state: State) -> Tensor:
        return self.second(self.between(self.first(self.before(x, state), state), state), state, onto=x)


class _DecoderStage(nn.Module):
    def __init__(self, inputs: int, stride: int, settings: HoliTokSettings) -> None:
        super().__init__()
        self.up = ConvTranspose(inputs, inputs // 2, 2 * stride, stride)
        self.branches = nn.ModuleList(
            Chain(_DecoderUnit(inputs // 2, kernel, dilation) for dilation in settings.dilations)
            for kernel in settings.kernels
        )

    def forward(self, x: Tensor, state: State) -> Tensor:
        x = self.up(x, state)
        first, *others = (branch(x, state) for branch in self.branches)
        return sum(others, first) / len(self.branches) if others else first


class Decoder(nn.Module):
    def __init__(self, settings: HoliTokSettings) -> None:
        super().__init__()
        widths = [settings.decoder_channels >> number for number in range(len(settings.strides) + 1)]
        self.inputs = Linear(settings.width, settings.width)
        self.bottleneck = Recurrent(settings)
        self.ahead = LookaheadConv(settings.width, widths[0], AHEAD)
        self.stages = Chain(
            _tiled(_DecoderStage(width, stride, settings), width // 2, stride)
            for width, stride in zip(widths, settings.strides[::-1], strict=False)
        )
        self.output = _tiled(
            Chain([Snake(widths[-1], own_filters=True), Conv(widths[-1], 1, 7, bias=False)]), widths[-1]
        )

    def frames(self, latents: Tensor, state: State) -> Tensor:
        """[batch, steps, width] to the input of `ahead`."""
        return self.bottleneck(self.inputs(in_dtype_of(self.inputs, latents)), state)

    def wave(self, x: Tensor, state: State) -> Tensor:
        """From the output of `ahead` to [batch, steps * hop], which has yet to be clipped."""
        return self.output(self.stages(x, state), state)[:, :, 0].float()
