"""The tokenizer that does not compress: its latents are the samples. A store of them trains other tokenizers."""

import re

import torch
from torch import Tensor, nn

from vocable.layers.streaming import State
from vocable.tokenizers.base import TokenizerSpec
from vocable.tokenizers.causal import CausalTokenizer

WAVEFORM = "waveform"

_SAMPLE_RATE = 16000
_FRAME_RATE = 50


def waveform_name(sample_rate: int) -> str:
    return WAVEFORM if sample_rate == _SAMPLE_RATE else f"{WAVEFORM}-{sample_rate}"


def waveform_rate(name: str) -> int | None:
    """The inverse of `waveform_name`, or None for the name of anything else."""
    if not (match := re.fullmatch(rf"{WAVEFORM}(?:-(\d{{2,4}}[05]0))?", name)):
        return None
    return int(match[1] or _SAMPLE_RATE) or None


class Waveform(CausalTokenizer):
    """Samples are rounded to half precision, 66 dB below their own size, so that a store takes two bytes for each."""

    def __init__(self, sample_rate: int) -> None:
        hop = sample_rate // _FRAME_RATE
        spec = TokenizerSpec(sample_rate, hop, levels=0, codebook_size=0, width=hop, streams=True, raw=True)
        super().__init__(waveform_name(sample_rate), spec, f"{WAVEFORM}-{sample_rate}")
        self.anchor = nn.Parameter(torch.zeros(0))  # gives it a device

    def _encode_piece(self, wave: Tensor, state: State) -> tuple[Tensor, Tensor]:
        frames, limit = wave.unflatten(1, (-1, self.hop)), torch.finfo(torch.float16).max
        return frames[:, :, :0].long(), frames.clamp(-limit, limit).half().float()

    def _decode_piece(self, latents: Tensor, state: State) -> Tensor:
        return latents.flatten(1)
