"""Mimi's network: SEANet convolutions and a transformer on each side of a split residual quantiser."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from vocable.devices import autocast
from vocable.layers.conv import ELU, Conv, DepthwiseUpsample
from vocable.layers.modules import in_dtype_of
from vocable.layers.seanet import Seanet
from vocable.layers.streaming import Chain, State
from vocable.layers.transformer import WindowedTransformer
from vocable.tokenizers.base import TokenizerSpec
from vocable.tokenizers.causal import CausalTokenizer
from vocable.tokenizers.mimi.quantizer import SplitQuantizer

# The checkpoint has 32 codebooks. Language models use the first 8.
LEVELS = 8
# The transformers run at twice the frame rate.
STRIDE = 2


@dataclass(frozen=True)
class MimiConfig:
    """The settings that shape the network, under their names in config.json."""

    sampling_rate: int
    upsampling_ratios: list[int]
    num_filters: int
    kernel_size: int
    residual_kernel_size: int
    last_kernel_size: int
    compress: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    sliding_window: int
    rope_theta: float
    norm_eps: float
    codebook_size: int
    codebook_dim: int

    @property
    def seanet(self) -> Seanet:
        kernels = self.kernel_size, self.residual_kernel_size, self.last_kernel_size
        return Seanet(self.num_filters, self.upsampling_ratios, *kernels, self.compress, causal=True)


class Mimi(CausalTokenizer):
    def __init__(self, config: MimiConfig, name: str, fingerprint: str) -> None:
        hop = STRIDE * math.prod(config.upsampling_ratios)
        spec = TokenizerSpec(config.sampling_rate, hop, LEVELS, config.codebook_size, config.hidden_size, streams=True)
        super().__init__(name, spec, fingerprint)
        self.encoder = _encoder(config)
        self.quantizer = SplitQuantizer(config.hidden_size, LEVELS, config.codebook_size, config.codebook_dim)
        self.decoder = _decoder(config)

    def quantize(self, latents: Tensor) -> Tensor:
        self._check_latents(latents)
        with autocast(self.device, "fp32"):
            return self.quantizer.invert(latents.detach().to(self.device, torch.float32)).to(latents.device)

    def dequantize(self, codes: Tensor) -> Tensor:
        self._check_codes(codes)
        with autocast(self.device, "fp32"):
            return self.quantizer.decode(codes.to(self.device)).to(codes.device)

    def _encode_piece(self, wave: Tensor, state: State) -> tuple[Tensor, Tensor]:
        return self.quantizer(self.encoder(in_dtype_of(self.encoder, wave.unsqueeze(2)), state).float())

    def _decode_piece(self, latents: Tensor, state: State) -> Tensor:
        return self.decoder(in_dtype_of(self.decoder, latents), state).squeeze(2)


def _encoder(config: MimiConfig) -> Chain:
    """Wave [batch, time, 1] to features [batch, steps, width]."""
    seanet, width = config.seanet, config.hidden_size
    return Chain(
        [
            seanet.downsampler(),
            ELU(),
            Conv(seanet.widest, width, config.last_kernel_size),
            _transformer(config),
            Conv(width, width, 2 * STRIDE, STRIDE, bias=False, replicate=True),
        ]
    )


def _decoder(config: MimiConfig) -> Chain:
    """Latents [batch, steps, width] to wave [batch, time, 1]."""
    seanet, width = config.seanet, config.hidden_size
    first = Conv(width, seanet.widest, config.kernel_size)
    return Chain([DepthwiseUpsample(width, STRIDE), _transformer(config), first, seanet.upsampler()])


def _transformer(config: MimiConfig) -> WindowedTransformer:
    return WindowedTransformer(
        width=config.hidden_size,
        depth=config.num_hidden_layers,
        heads=config.num_attention_heads,
        hidden=config.intermediate_size,
        window=config.sliding_window,
        rope_base=config.rope_theta,
        norm_eps=config.norm_eps,
    )
