"""The tokenizer that does not compress: its latents are the samples. A store of them trains other tokenizers."""

import torch
from torch import Tensor, nn

from vocable.layers.streaming import State
from vocable.tokenizers.base import TokenizerSpec
from vocable.tokenizers.causal import CausalTokenizer

WAVEFORM = "waveform"

_SAMPLE_RATE = 16000
_HOP = 320


class Waveform(CausalTokenizer):
    """Samples are rounded to half precision, 66 dB below their own size, so that a store takes two bytes for each."""

    def __init__(self) -> None:
        spec = TokenizerSpec(_SAMPLE_RATE, _HOP, levels=0, codebook_size=0, width=_HOP, streams=True, raw=True)
        super().__init__(WAVEFORM, spec, f"{WAVEFORM}-{_SAMPLE_RATE}")
        self.encoder, self.decoder = nn.Identity(), nn.Identity()
        self.anchor = nn.Parameter(torch.zeros(0))  # gives it a device

    def _encode_piece(self, wave: Tensor, state: State) -> tuple[Tensor, Tensor]:
        frames, limit = wave.unflatten(1, (-1, self.hop)), torch.finfo(torch.float16).max
        return frames[:, :, :0].long(), frames.clamp(-limit, limit).half().float()

    def _decode_piece(self, latents: Tensor, state: State) -> Tensor:
        return latents.flatten(1)
