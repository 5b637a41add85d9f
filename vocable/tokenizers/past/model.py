"""PAST's network: SEANet convolutions and an LSTM on each side of a residual quantiser, and a transformer before it."""

from collections import defaultdict
from pathlib import Path
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.devices import autocast
from vocable.errors import VocableError
from vocable.layers.conv import ELU, Conv
from vocable.layers.lstm import ResidualLSTM
from vocable.layers.modules import in_dtype_of
from vocable.layers.rvq import ResidualQuantizer
from vocable.layers.streaming import Chain, State, Tiled
from vocable.tokenizers.base import DecoderStream, EncoderStream, TokenizerSpec
from vocable.tokenizers.causal import CausalTokenizer
from vocable.tokenizers.checkpoints import save_trained
from vocable.tokenizers.frames import FrameTokenizer
from vocable.tokenizers.past.config import PastConfig, PastSettings
from vocable.tokenizers.past.transformer import Mixer, Transformer

_PIECE_FRAMES = 1000


class Encoder(nn.Module):
    """Wave [batch, time] to the features [batch, steps, width] that are quantised."""

    def __init__(self, config: PastConfig, transformer: Mixer) -> None:
        super().__init__()
        seanet, self.hop = config.seanet, config.seanet.hop
        self.down = seanet.downsampler()
        self.lstm = ResidualLSTM(seanet.widest, config.lstm_layers, config.bidirectional)
        narrow = Chain([ELU(), Conv(seanet.widest, config.width, seanet.last_kernel, causal=seanet.causal)])
        self.narrow = Tiled(narrow, _PIECE_FRAMES, halo=0 if seanet.causal else seanet.last_kernel)
        self.transformer = transformer

    def forward(self, wave: Tensor, lengths: Tensor) -> Tensor:
        """Padded clips."""
        assert isinstance(self.transformer, Transformer)
        steps, longest = -(-lengths // self.hop), -(-wave.shape[1] // self.hop)
        x = self.lstm(_unpadded(self.down, in_dtype_of(self, wave[:, :, None]), lengths, longest), steps, {})
        return self.transformer.windows(_unpadded(self.narrow, x, steps, longest), steps.tolist()).float()

    def whole_rows(self, wave: Tensor, state: State, mix: Tensor | float = 0.5) -> Tensor:
        """A stream's next frames, or crops to train on."""
        x = self.down(in_dtype_of(self, wave[:, :, None]), state)
        return self.transformer(self.narrow(self.lstm(x, _full_lengths(x), state), state), state, mix).float()


class Decoder(nn.Module):
    """Latents [batch, steps, width] to a wave [batch, steps * hop]."""

    def __init__(self, config: PastConfig) -> None:
        super().__init__()
        seanet, self.hop = config.seanet, config.seanet.hop
        self.widen = Conv(config.width, seanet.widest, seanet.kernel, causal=seanet.causal)
        self.lstm = ResidualLSTM(seanet.widest, config.lstm_layers, config.bidirectional)
        self.up = seanet.upsampler()

    def forward(self, latents: Tensor, lengths: Tensor) -> Tensor:
        """Clips that are zero beyond `lengths`."""
        x = self._frames(latents, lengths, {})
        return _unpadded(self.up, x, lengths, x.shape[1] * self.hop)[:, :, 0].float()

    def whole_rows(self, latents: Tensor, state: State) -> Tensor:
        """A stream's next frames, or crops to train on."""
        return self.up(self._frames(latents, _full_lengths(latents), state), state)[:, :, 0].float()

    def _frames(self, latents: Tensor, lengths: Tensor, state: State) -> Tensor:
        return self.lstm(self.widen(in_dtype_of(self, latents), state), lengths, state)


class Past(FrameTokenizer):
    settings: PastSettings | None = None  # of one that was trained with Vocable

    def __init__(self, config: PastConfig, transformer: Mixer, name: str, fingerprint: str) -> None:
        sizes = config.seanet.hop, config.levels, config.codebook_size, config.width
        spec = TokenizerSpec(config.sample_rate, *sizes, streams=isinstance(self, CausalTokenizer))
        super().__init__(name, spec, fingerprint)
        self.config = config
        self.encoder = Encoder(config, transformer)
        self.quantizer = ResidualQuantizer(config.levels, config.codebook_size, config.width)
        self.decoder = Decoder(config)

    def quantize(self, latents: Tensor) -> Tensor:
        self._check_latents(latents)
        with autocast(self.device, "fp32"):
            return self.quantizer.encode(latents.to(self.device, torch.float32)).to(latents.device)

    def dequantize(self, codes: Tensor) -> Tensor:
        self._check_codes(codes)
        return self.quantizer.decode(codes.to(self.device)).to(codes.device)

    def pack(self, folder: Path) -> None:
        if self.settings:
            save_trained(folder, "past", self.settings, self.state_dict())

    def _quantized(self, features: Tensor) -> tuple[Tensor, Tensor]:
        codes = torch.cat([self.quantizer.encode(piece) for piece in features.split(_PIECE_FRAMES, 1)], 1)
        return codes, self.quantizer.decode(codes) + (features - features.detach())


class StreamingPast(Past, CausalTokenizer):
    def _encode_piece(self, wave: Tensor, state: State) -> tuple[Tensor, Tensor]:
        return self._quantized(self.encoder.whole_rows(wave, state))

    def _decode_piece(self, latents: Tensor, state: State) -> Tensor:
        return self.decoder.whole_rows(latents, state)


class WholeClipPast(Past):
    # No layer works on padding, and the LSTMs read their weights once a step however many rows there are.
    _batch_seconds: ClassVar = {"cpu": 240, "cuda": 480}
    _least_share: ClassVar = {"cpu": 0.0, "cuda": 0.0}

    def encoder_stream(self) -> EncoderStream:
        raise self._cannot_stream("Encode")

    def decoder_stream(self) -> DecoderStream:
        raise self._cannot_stream("Decode")

    def _encode_rows(self, wave: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if lengths.any():
            return self._quantized(self.encoder(wave, lengths))
        steps = -(-wave.shape[1] // self.hop)
        return self._quantized(torch.zeros(len(wave), steps, self.spec.width, device=wave.device))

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
        return VocableError(
            f"The tokenizer '{self.name}' cannot stream: {reason}. "
            f"{verb} whole clips, or train one with the preset past-streamable."
        )


def _full_lengths(x: Tensor) -> Tensor:
    return torch.full((len(x),), x.shape[1], device=x.device)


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
