"""TASTE's frozen Whisper. As a tokenizer of its own, it fills the store of features that training reads."""

from typing import Any

import torch
from torch import Tensor
from transformers import WhisperForCausalLM

from vocable.errors import VocableError
from vocable.layers.modules import in_dtype_of
from vocable.pretrained.listening import WINDOW_SECONDS, split_at_pauses
from vocable.pretrained.loading import load_model
from vocable.pretrained.whisper import Whisper
from vocable.pretrained.whisper_layers import embed_mel, encode
from vocable.tokenizers.base import TokenizerSpec
from vocable.tokenizers.checkpoints import fingerprint
from vocable.tokenizers.frames import FrameTokenizer
from vocable.tokenizers.taste.config import AggregatorConfig

HOP = 320
FRAME_RATE = 50
ROLE = "tokenizer's Whisper"

_SILENCE_SECONDS = 2  # after a clip. Filling it to 30 s, as in Whisper's training, would be most of the work.
_SILENT_MEL = -0.6  # the floor of Whisper's log spectrum beside speech of a usual level
_PROMPT_IDS = 4


class Listener(FrameTokenizer):
    """A frame's latent is the encoder's last state beside a shallow one, in half precision."""

    def __init__(self, name: str, shallow_layer: int, model: Any = None) -> None:
        whisper = Whisper(name, ROLE, torch.device("cpu"), model)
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
        self._silence: Tensor | None = None

    def hear(self, wave: Tensor) -> tuple[Tensor, Tensor]:
        """For at most 30 s: the clip's features [frames, width], and the last state over the silence after it too."""
        rate, frames = self.spec.sample_rate, -(-len(wave) // HOP)
        samples = min(frames * HOP + _SILENCE_SECONDS * rate, WINDOW_SECONDS * rate)
        deep, shallow = self._states(self._mel(wave, samples))
        return torch.cat([deep, shallow], 2)[0, :frames].half().float(), deep

    def write(self, deep: Tensor, seconds: float, language: str) -> str:
        """The text of a last state from `hear`.

        Whisper repeats itself unless it sees silence up to 30 s. That hardly depends on the clip, and is encoded once.
        """
        if self._silence is None:
            shape = 1, self.model.config.num_mel_bins, 2 * WINDOW_SECONDS * FRAME_RATE
            self._silence = self._states(torch.full(shape, _SILENT_MEL))[0]
        filled = torch.cat([deep, self._silence[:, deep.shape[1] :].to(deep)], 1)
        return self.whisper.write(filled, [seconds], language)[0]

    def check_settings(self, config: AggregatorConfig, language: str) -> None:
        """Refuse what this Whisper cannot give."""
        if not config.frozen_depth <= config.depth <= (most := self.model.config.decoder_layers):
            raise VocableError(f"taste.aggregator.depth must be from its frozen_depth to {most} for '{self.name}'.")
        if not self.whisper.knows(language):
            raise VocableError(f"'{self.name}' does not know the language '{language}'. Set another taste.whisper.")

    def embed(self, ids: Tensor) -> Tensor:
        """[batch, length] to the decoder's input."""
        decoder: Any = self.model.model.decoder
        return (decoder.embed_tokens(ids) + decoder.embed_positions.weight[: ids.shape[1]]).float()

    def _mel(self, wave: Tensor, samples: int) -> Tensor:
        """Of `wave`, filled with silence to so many `samples`."""
        options: Any = {"sampling_rate": self.spec.sample_rate, "max_length": samples, "return_tensors": "pt"}
        return self.whisper.extractor(wave.cpu().numpy(), **options).input_features

    def _states(self, mel: Tensor) -> tuple[Tensor, Tensor]:
        encoder: Any = self.model.model.encoder
        x = embed_mel(encoder, in_dtype_of(encoder, mel.to(self.device)))
        shallow = encode(encoder.layers[: self._shallow_layer], x)
        return encoder.layer_norm(encode(encoder.layers[self._shallow_layer :], shallow)), shallow

    def _encode_rows(self, wave: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        latents = wave.new_zeros(len(wave), -(-wave.shape[1] // HOP), self.spec.width)
        for row, length in enumerate(lengths.tolist()):
            windows = split_at_pauses(wave[row, :length], self.spec.sample_rate)
            latents[row, : -(-length // HOP)] = torch.cat([self.hear(window)[0] for window in windows])
        return latents[:, :, :0].long(), latents

    def _decode_rows(self, latents: Tensor, lengths: Tensor) -> Tensor:
        raise VocableError("Whisper's features cannot be decoded.")


class ReleasedListener(Listener):
    """The authors' model heard 30 s whatever the clip's length, and its codes draw on the silence too.

    The decoder in its `model` became the aggregator. The original reads the same encoder, and is fetched on first need.
    """

    _writer: Whisper | None = None

    def hear(self, wave: Tensor) -> tuple[Tensor, Tensor]:
        deep, shallow = self._states(self._mel(wave, WINDOW_SECONDS * self.spec.sample_rate))
        return torch.cat([deep, shallow], 2)[0].float(), deep

    def write(self, deep: Tensor, seconds: float, language: str) -> str:
        if self._writer is None:
            decoder = load_model(WhisperForCausalLM, ROLE, self.name, self.device)
            self._writer = Whisper(self.name, ROLE, self.device, decoder)
        self._writer.model.to(deep)
        return self._writer.write(deep, [seconds], language)[0]
