"""TASTE's frozen Whisper. As a tokenizer of its own, it fills the store of features that training reads."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vocable.errors import VocableError
from vocable.layers.modules import in_dtype_of
from vocable.pretrained.listening import WINDOW_SECONDS, split_at_pauses
from vocable.pretrained.whisper import Whisper
from vocable.pretrained.whisper_layers import feed_forward, self_attend
from vocable.tokenizers.base import TokenizerSpec
from vocable.tokenizers.checkpoints import fingerprint
from vocable.tokenizers.frames import FrameTokenizer
from vocable.tokenizers.taste.config import AggregatorConfig

HOP = 320
FRAME_RATE = 50

# Whisper was trained on clips filled to 30 s. This much silence is enough for it to hear that the speech has ended.
_SILENCE_SECONDS = 3
_PROMPT_IDS = 4


class Listener(FrameTokenizer):
    """A frame's latent is the encoder's last state beside a shallow one, in half precision."""

    def __init__(self, name: str, shallow_layer: int) -> None:
        whisper = Whisper(name, "tokenizer's Whisper", torch.device("cpu"))
        config, weights = whisper.model.config, whisper.model.model.state_dict()
        if shallow_layer > config.encoder_layers:
            raise VocableError(
                f"taste.aggregator.shallow_layer is {shallow_layer}, but '{name}' has {config.encoder_layers} layers. "
                "Choose one in their first half."
            )
        used = {key: weight for key, weight in weights.items() if key.startswith(("encoder", "decoder.embed"))}
        spec = TokenizerSpec(whisper.sample_rate, HOP, 0, 0, 2 * config.d_model, streams=False)
        super().__init__(name, spec, fingerprint({"model": "whisper", "shallow_layer": shallow_layer}, used))
        self.whisper, self.model, self._shallow_layer = whisper, whisper.model, shallow_layer
        self.room = config.max_target_positions - _PROMPT_IDS  # for a window's text

    def hear(self, wave: Tensor) -> tuple[Tensor, Tensor]:
        """For at most 30 s: the clip's features [frames, width], and the last state over the silence after it too."""
        encoder: Any = self.model.model.encoder
        rate, frames = self.spec.sample_rate, -(-len(wave) // HOP)
        samples = min(frames * HOP + _SILENCE_SECONDS * rate, WINDOW_SECONDS * rate)
        mel = self.whisper.extractor(wave.cpu().numpy(), sampling_rate=rate, max_length=samples, return_tensors="pt")
        x = F.gelu(encoder.conv1(in_dtype_of(encoder, mel.input_features.to(self.device))))
        x = F.gelu(encoder.conv2(x)).transpose(1, 2)
        states = [x + encoder.embed_positions.weight[: x.shape[1]]]
        for layer in encoder.layers:
            states.append(feed_forward(layer, self_attend(layer, states[-1], causal=False)))
        deep = encoder.layer_norm(states[-1])
        return torch.cat([deep, states[self._shallow_layer]], 2)[0, :frames].half().float(), deep

    def check(self, config: AggregatorConfig, language: str) -> None:
        """Refuse what this Whisper cannot give."""
        if not config.frozen_depth <= config.depth <= (most := self.model.config.decoder_layers):
            raise VocableError(f"taste.aggregator.depth must be from its frozen_depth to {most} for '{self.name}'.")
        if not self.whisper.knows(language):
            raise VocableError(f"'{self.name}' does not know the language '{language}'. Set another taste.whisper.")

    def embed(self, ids: Tensor) -> Tensor:
        """[batch, length] to the decoder's input."""
        decoder: Any = self.model.model.decoder
        return (decoder.embed_tokens(ids) + decoder.embed_positions.weight[: ids.shape[1]]).float()

    def _encode_rows(self, wave: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        latents = wave.new_zeros(len(wave), -(-wave.shape[1] // HOP), self.spec.width)
        for row, length in enumerate(lengths.tolist()):
            windows = split_at_pauses(wave[row, :length], self.spec.sample_rate)
            latents[row, : -(-length // HOP)] = torch.cat([self.hear(window)[0] for window in windows])
        return latents[:, :, :0].long(), latents

    def _decode_rows(self, latents: Tensor, lengths: Tensor) -> Tensor:
        raise VocableError("Whisper's features cannot be decoded.")
