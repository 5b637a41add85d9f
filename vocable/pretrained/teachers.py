"""Frozen speech models whose view of a recording a tokenizer learns to share."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import resample
from transformers import AutoConfig, AutoFeatureExtractor, AutoModel, AutoModelForAudioXVector

from vocable.errors import VocableError
from vocable.hub import fetching
from vocable.pretrained.loading import load_model

_SHORTEST_SECONDS = 0.5  # An x-vector's layers need some frames to pool.


class Teacher(nn.Module):
    """A model of the wav2vec 2.0 family, such as WavLM or HuBERT, up to its `layer`, or else up to its x-vector."""

    def __init__(self, name: str, role: str, layer: int | None) -> None:
        super().__init__()
        with fetching(role, name):
            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
            if not hasattr(config, "conv_stride"):
                raise VocableError(f"The {role} '{name}' does not read waves. Give a model such as WavLM.")
            extractor = AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        self.rate, self._normalises, self._layer = extractor.sampling_rate, extractor.do_normalize, layer
        if layer is not None and layer > config.num_hidden_layers:
            raise VocableError(f"The {role} '{name}' has {config.num_hidden_layers} layers. Choose one of those.")
        auto_class = AutoModelForAudioXVector if layer is None else AutoModel
        self.model: Any = load_model(auto_class, role, name, torch.device("cpu"))
        self.width: int = config.xvector_output_dim if layer is None else config.hidden_size
        if layer is not None:  # The layers above are not run, and a final norm belongs to those.
            encoder = self.model.encoder
            if getattr(config, "do_stable_layer_norm", False):
                encoder.layer_norm = nn.Identity()
            encoder.layers = encoder.layers[:layer]

    @torch.no_grad()
    def forward(self, wave: Tensor, sample_rate: int) -> Tensor:
        """[frames, width] or [1, width]. Waves go one by one, as padding changes some of these models."""
        wave = resample(wave.float(), sample_rate, self.rate)
        wave = F.layer_norm(wave, wave.shape, eps=1e-7) if self._normalises else wave
        with torch.random.fork_rng(devices=[]):  # It draws for layer drop even when it is not training.
            output = self.model(F.pad(wave, (0, max(0, round(_SHORTEST_SECONDS * self.rate) - len(wave))))[None])
        return (output.embeddings if self._layer is None else output.last_hidden_state[0]).float()
