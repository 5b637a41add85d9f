"""HoliTok as a tokenizer: exact batches of any length, in bounded memory."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vocable.errors import VocableError
from vocable.layers.graphs import Graphs
from vocable.layers.modules import within
from vocable.layers.streaming import State, even_pieces
from vocable.tokenizers.base import DecoderStream, EncoderStream, TokenizerSpec
from vocable.tokenizers.checkpoints import save_trained
from vocable.tokenizers.frames import FrameTokenizer
from vocable.tokenizers.holitok.config import AHEAD, SavedHoliTok
from vocable.tokenizers.holitok.network import Decoder, Encoder
from vocable.tokenizers.holitok.semantic import SemanticEncoder
from vocable.tokenizers.holitok.streams import LatentStream, WaveStream

SEMANTIC = "semantic."  # before the names of its weights, in a trained tokenizer's file

_PIECE_FRAMES = 200  # over the batch, that go through the convolutions at once
_REPLAYED_FRAMES = 48


class HoliTok(FrameTokenizer):
    """A frame's convolutions end on its first sample, so a clip's last sound needs one frame more: the tail."""

    trained = False  # with Vocable, and so not to be found again by name

    def __init__(self, saved: SavedHoliTok, name: str = "", fingerprint: str = "") -> None:
        codec = saved.codec
        spec = TokenizerSpec(codec.sample_rate, codec.hop, 0, 0, codec.width, streams=True, tail=1, samples=True)
        super().__init__(name, replace(spec, semantic=saved.has_semantic), fingerprint)
        self.saved, self.encoder, self.decoder = saved, Encoder(codec), Decoder(codec)
        self._graphs = Graphs()
        self.load_semantic: Callable[[], SemanticEncoder] | None = None

    def semantic_encoder(self) -> SemanticEncoder:
        if not self.load_semantic:
            raise VocableError(
                f"'{self.name}' has no semantic encoder. Put semantic.pt beside its model.pt, or train its third stage."
            )
        return self.load_semantic().to(self.device).requires_grad_(False).eval()

    def use_bf16(self, side: str) -> None:
        """The recurrent layers and the activations' own weights are cheap, and stay exact."""
        for part in self.get_submodule(side).modules():
            if hasattr(part, "kernel"):
                part.bfloat16()

    def pack(self, folder: Path) -> None:
        if self.trained:
            semantic = self.semantic_encoder().state_dict(prefix=SEMANTIC) if self.load_semantic else {}
            save_trained(folder, "holitok", self.saved, self.state_dict() | semantic)

    def encoder_stream(self) -> EncoderStream:
        return LatentStream(self)

    def decoder_stream(self) -> DecoderStream:
        return WaveStream(self)

    def features(self, wave: Tensor, state: State) -> Tensor:
        """The encoder's causal part on a stream's next samples, which end with a frame's first."""
        pieces = even_pieces(-(-wave.shape[1] // self.hop), max(1, _PIECE_FRAMES // len(wave)))
        return torch.cat([self.encoder.features(wave[:, a * self.hop : b * self.hop], state) for a, b in pieces], 1)

    def render(self, x: Tensor, state: State) -> Tensor:
        """The wave of a stream's next outputs of the decoder's recurrent part, two frames late."""
        wave, done = x.new_empty(len(x), x.shape[1] * self.hop, dtype=torch.float32), 0
        for start, stop in even_pieces(x.shape[1], max(1, _PIECE_FRAMES // len(x))):
            frames = self.decoder.ahead(x[:, start:stop].to(self.decoder.ahead.linear.weight.dtype), state)
            if count := frames.shape[1] * self.hop:
                wave[:, done : (done := done + count)] = self.decoder.wave(frames, state).clamp(-1, 1)
        return wave[:, :done]

    def render_chunk(self, x: Tensor, state: State) -> Tensor:
        """`render` for a stream, whose few frames would leave a GPU waiting for two thousand launches."""
        if not (x.is_cuda and 0 < x.shape[1] <= _REPLAYED_FRAMES):
            return self.render(x, state)

        def render(x: Tensor, weights: int, layers: tuple[Any, ...], *pasts: Any) -> tuple[Any, ...]:
            own = dict(zip(layers, pasts, strict=True))
            return self.render(x, own), tuple(own), *own.values()

        weights = self.decoder.ahead.linear.weight.data_ptr()  # A recording holds only while they stay where they are.
        wave, layers, *pasts = self._graphs(render, x, weights, tuple(state), *state.values())
        state.update(zip(layers, pasts, strict=True))
        return wave

    def _encode_rows(self, wave: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        steps, longest = self.steps_of(lengths), int(self.steps_of(torch.tensor(wave.shape[1])))
        if not wave.numel():
            nothing = wave.new_zeros(len(wave), longest, self.spec.width, dtype=torch.float32)
            return nothing[:, :, :0].long(), nothing, nothing
        state: State = {}
        outputs, end = [], (longest - 1) * self.hop + 1
        for first, last in even_pieces(longest, max(1, _PIECE_FRAMES // len(wave))):
            piece = wave[:, first * self.hop : (stop := min(end, last * self.hop))]
            x = self.encoder.features(F.pad(piece, (0, stop - first * self.hop - piece.shape[1])), state)
            x = x * within(steps - first, last - first)[:, :, None]
            outputs.append(self.encoder.ahead(F.pad(x, (0, 0, 0, AHEAD * (last == longest))), state))
        pieces = torch.cat(outputs, 1).split(10 * _PIECE_FRAMES, 1)
        moments = zip(*(self.encoder.posterior(piece, state) for piece in pieces), strict=True)
        mean, log_deviation = (torch.cat(each, 1) for each in moments)
        return mean[:, :, :0].long(), mean, log_deviation.exp()

    def _decode_rows(self, latents: Tensor, lengths: Tensor) -> Tensor:
        if not latents.numel():
            return latents.new_zeros(len(latents), latents.shape[1] * self.hop)
        state: State = {}
        x = torch.cat([self.decoder.frames(piece, state) for piece in latents.split(10 * _PIECE_FRAMES, 1)], 1)
        return self.render(F.pad(x * within(lengths, x.shape[1])[:, :, None], (0, 0, 0, AHEAD)), state)
