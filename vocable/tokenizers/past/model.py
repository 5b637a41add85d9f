"""PAST's network: SEANet convolutions and an LSTM on each side of a residual quantiser, and a transformer before it."""

from collections import defaultdict
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.devices import autocast
from vocable.errors import VocableError
from vocable.layers.conv import ELU, Conv
from vocable.layers.lstm import ResidualLSTM
from vocable.layers.rvq import ResidualQuantizer
from vocable.layers.seanet import Seanet
from vocable.layers.streaming import Chain, Tiled
from vocable.tokenizers.base import DecoderStream, EncoderStream, TokenizerSpec
from vocable.tokenizers.frames import FrameTokenizer
from vocable.tokenizers.past.transformer import Transformer, TransformerConfig

_PIECE_FRAMES = 1000


@dataclass(frozen=True)
class PastConfig:
    sample_rate: int
    width: int
    levels: int
    codebook_size: int
    lstm_layers: int
    bidirectional: bool
    seanet: Seanet
    transformer: TransformerConfig


class Encoder(nn.Module):
    def __init__(self, config: PastConfig) -> None:
        super().__init__()
        seanet, self.hop = config.seanet, config.seanet.hop
        self.down = seanet.downsampler()
        self.lstm = ResidualLSTM(seanet.widest, config.lstm_layers, config.bidirectional)
        narrow = Chain([ELU(), Conv(seanet.widest, config.width, seanet.last_kernel, causal=seanet.causal)])
        self.narrow = Tiled(narrow, _PIECE_FRAMES, halo=0 if seanet.causal else seanet.last_kernel)
        self.transformer = Transformer(config.width, config.transformer)

    def forward(self, wave: Tensor, lengths: Tensor) -> Tensor:
        """Wave [batch, time] to the features [batch, steps, width] that are quantised."""
        steps, longest = -(-lengths // self.hop), -(-wave.shape[1] // self.hop)
        x = self.lstm(_unpadded(self.down, wave[:, :, None], lengths, longest), steps, {})
        return self.transformer(_unpadded(self.narrow, x, steps, longest), steps.tolist())


class Decoder(nn.Module):
    def __init__(self, config: PastConfig) -> None:
        super().__init__()
        seanet, self.hop = config.seanet, config.seanet.hop
        self.widen = Conv(config.width, seanet.widest, seanet.kernel, causal=seanet.causal)
        self.lstm = ResidualLSTM(seanet.widest, config.lstm_layers, config.bidirectional)
        self.up = seanet.upsampler()

    def forward(self, latents: Tensor, lengths: Tensor) -> Tensor:
        """Latents [batch, steps, width], which are zero beyond `lengths`, to a wave [batch, steps * hop]."""
        x = self.lstm(self.widen(latents.to(self.widen.linear.weight.dtype), {}), lengths, {})
        return _unpadded(self.up, x, lengths, x.shape[1] * self.hop)[:, :, 0].float()


class Past(FrameTokenizer):
    def __init__(self, config: PastConfig, name: str, fingerprint: str) -> None:
        sizes = config.seanet.hop, config.levels, config.codebook_size, config.width
        super().__init__(name, TokenizerSpec(config.sample_rate, *sizes, streams=False), fingerprint)
        self.config = config
        self.encoder = Encoder(config)
        self.quantizer = ResidualQuantizer(config.levels, config.codebook_size, config.width)
        self.decoder = Decoder(config)

    def quantize(self, latents: Tensor) -> Tensor:
        self._check_latents(latents)
        with autocast(self.device, "fp32"):
            return self.quantizer.encode(latents.to(self.device, torch.float32)).to(latents.device)

    def dequantize(self, codes: Tensor) -> Tensor:
        self._check_codes(codes)
        return self.quantizer.decode(codes.to(self.device)).to(codes.device)

    def encoder_stream(self) -> EncoderStream:
        raise self._cannot_stream("Encode")

    def decoder_stream(self) -> DecoderStream:
        raise self._cannot_stream("Decode")

    def _encode_rows(self, wave: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if lengths.any():
            features = self.encoder(wave.float(), lengths)
        else:
            features = torch.zeros(len(wave), -(-wave.shape[1] // self.hop), self.spec.width, device=wave.device)
        codes = torch.cat([self.quantizer.encode(piece) for piece in features.split(_PIECE_FRAMES, 1)], 1)
        return codes, self.quantizer.decode(codes) + (features - features.detach())

    def _decode_rows(self, latents: Tensor, lengths: Tensor) -> Tensor:
        if lengths.any():
            return self.decoder(latents, lengths)
        return torch.zeros(len(latents), latents.shape[1] * self.hop, device=latents.device)

    def _cannot_stream(self, verb: str) -> VocableError:
        if self.config.bidirectional:
            reason = "its LSTMs read each clip from both ends"
        else:
            ahead = self.config.transformer.window * self.hop / self.spec.sample_rate
            reason = f"the released model's attention is not causal, so a code depends on up to {ahead:g} s after it"
        return VocableError(f"The tokenizer '{self.name}' cannot stream: {reason}. {verb} whole clips.")


def _unpadded(layer: nn.Module, x: Tensor, lengths: Tensor, longest: int) -> Tensor:
    """Apply convolutions to each row of `x` without its padding, which their biases would turn into a signal."""
    groups = defaultdict(list)
    for row, length in enumerate(lengths.tolist()):
        groups[length].append(row)
    if groups.keys() == {x.shape[1]}:
        return layer(x, {})
    outputs = {length: layer(x[rows, :length], {}) for length, rows in groups.items() if length}
    padded = torch.cat([F.pad(output, (0, 0, 0, longest - output.shape[1])) for output in outputs.values()])
    result = padded.new_zeros(len(x), *padded.shape[1:])
    result[[row for length in outputs for row in groups[length]]] = padded
    return result
