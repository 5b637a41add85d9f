"""A Whisper model of any size, with its languages, prompts and features."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import AutoConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperTokenizer

from vocable.errors import VocableError
from vocable.pretrained.hub import fetching
from vocable.pretrained.loading import load_model
from vocable.text import base_language

DEFAULT_WHISPER = "openai/whisper-base"
_CODES = {"fil": "tl", "jv": "jw"}  # where Whisper's code is not the usual one


class Whisper:
    """The model `name`, a Hub id or a folder. Errors call it by its `role`."""

    def __init__(self, name: str, role: str, device: torch.device) -> None:
        with fetching(role, name):
            if AutoConfig.from_pretrained(name, trust_remote_code=False).model_type != "whisper":
                raise VocableError(f"The {role} '{name}' is not a Whisper model. Give one such as {DEFAULT_WHISPER}.")
            self.tokenizer = WhisperTokenizer.from_pretrained(name)
            self.extractor = WhisperFeatureExtractor.from_pretrained(name)
        self.model = load_model(WhisperForConditionalGeneration, role, name, device)
        self.settings = self.model.generation_config
        self.device = device
        self.sample_rate: int = self.extractor.sampling_rate
        self.end_id: int = self.tokenizer.convert_tokens_to_ids("<|endoftext|>")
        # An English-only model has no language tokens, and takes none in its prompt.
        self._languages = getattr(self.settings, "lang_to_id", None) or {}

    def knows(self, language: str) -> bool:
        return _language_token(language) in self._languages if self._languages else base_language(language) == "en"

    def prompt(self, language: str) -> list[int]:
        """The ids that ask for a transcript in `language`, without timestamps."""
        task = [_language_token(language), "<|transcribe|>"] if self._languages else []
        return self.tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", *task, "<|notimestamps|>"])

    def encode(self, waves: Sequence[Tensor]) -> Tensor:
        """The encoder's output [clips, 1500, width] for `waves` of at most 30 s, padded as in Whisper's training."""
        clips = [wave.numpy() for wave in waves]
        features = self.extractor(clips, sampling_rate=self.sample_rate, return_tensors="pt").input_features
        return self.model.model.encoder(features.to(self.device)).last_hidden_state


def _language_token(language: str) -> str:
    base = base_language(language)
    return f"<|{_CODES.get(base, base)}|>"
