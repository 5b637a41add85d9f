"""A Whisper model of any size, with its languages, prompts and features."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    GenerationConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperTokenizer,
)

from vocable.errors import VocableError
from vocable.hub import fetching
from vocable.layers.linear import Linear, linear
from vocable.pretrained.loading import load_model
from vocable.pretrained.whisper_layers import Decoder, embed_mel, encode
from vocable.text import base_language, is_spaced

DEFAULT_WHISPER = "openai/whisper-base"
_CODES = {"fil": "tl", "jv": "jw"}  # where Whisper's code is not the usual one
# Well above the fastest speech. Whisper spells some scripts byte by byte, and English mostly word by word.
_ENGLISH_TOKENS_PER_SECOND = 12
_TOKENS_PER_SECOND = 48
_CPU_CLIPS = 4  # that are encoded together. More only take fresh memory, which is slow to touch.


def whisper_config(name: str, role: str) -> Any:
    with fetching(role, name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type != "whisper":
        raise VocableError(f"The {role} '{name}' is not a Whisper model. Give one such as {DEFAULT_WHISPER}.")
    return config


class Whisper:
    """The model `name`, a Hub id or a folder. Errors call it by its `role`.

    A `model` that is given stands in for its weights, which are then not fetched.
    """

    def __init__(self, name: str, role: str, device: torch.device, model: Any = None) -> None:
        whisper_config(name, role)
        with fetching(role, name):
            self.tokenizer = WhisperTokenizer.from_pretrained(name)
            self.extractor = WhisperFeatureExtractor.from_pretrained(name)
            settings = model and GenerationConfig.from_pretrained(name)
        self.model = model or load_model(WhisperForConditionalGeneration, role, name, device)
        for layer in self.model.modules():
            if type(layer) is nn.Linear:  # torch's own product is slow on the few rows that write.
                layer.__class__ = Linear
        self.settings = settings or self.model.generation_config
        self.sample_rate: int = self.extractor.sampling_rate
        self.end_id: int = self.tokenizer.convert_tokens_to_ids("<|endoftext|>")
        # An English-only model has no language tokens, and takes none in its prompt.
        self._languages = getattr(self.settings, "lang_to_id", None) or {}

    @property
    def device(self) -> torch.device:
        return self.model.device

    def knows(self, language: str) -> bool:
        return _language_token(language) in self._languages if self._languages else base_language(language) == "en"

    def prompt(self, language: str) -> list[int]:
        """The ids that ask for a transcript in `language`, without timestamps."""
        task = [_language_token(language), "<|transcribe|>"] if self._languages else []
        return self.tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", *task, "<|notimestamps|>"])

    def spell(self, words: Sequence[str], language: str) -> list[list[int]]:
        """The ids of each word."""
        texts = [" " * is_spaced(language) + word for word in words]
        return self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True).input_ids

    def encode(self, waves: Sequence[Tensor]) -> Tensor:
        """The encoder's output [clips, 1500, width] for `waves` of at most 30 s, padded as in Whisper's training."""
        clips = [wave.numpy() for wave in waves]
        features = self.extractor(clips, sampling_rate=self.sample_rate, return_tensors="pt").input_features
        encoder = self.model.model.encoder
        parts = features.to(self.device).tensor_split(
            max(1, len(clips) // _CPU_CLIPS) if self.device.type == "cpu" else 1
        )
        return torch.cat([encoder.layer_norm(encode(encoder.layers, embed_mel(encoder, part))) for part in parts])

    def write(self, heard: Tensor, seconds: Sequence[float], language: str) -> list[str]:
        """The greedy text of each row of the encoder's output. Each has its own limit, and leaves when it ends."""
        prompt = self.prompt(language)
        pace = _ENGLISH_TOKENS_PER_SECOND if base_language(language) == "en" else _TOKENS_PER_SECOND
        room = self.model.config.max_target_positions - len(prompt)
        limits = [min(pace * (1 + each), room) for each in seconds]
        rows: list[list[int]] = [[] for _ in seconds]
        live = list(range(len(seconds)))
        decoder, ids = (
            Decoder(self.model.model.decoder, heard),
            torch.tensor([prompt] * len(seconds), device=self.device),
        )
        # Control tokens and timestamps come after the end token.
        words = self.model.proj_out.weight[: self.end_id + 1]
        bans = self._bans(self.settings.suppress_tokens)
        while live:
            logits = linear(decoder.step(ids), words) + bans
            if not rows[live[0]]:
                logits += self._bans(self.settings.begin_suppress_tokens)
            ids = logits.max(1, keepdim=True).indices
            going = []
            for place, (row, token) in enumerate(zip(live, ids[:, 0].tolist(), strict=True)):
                if token != self.end_id:
                    rows[row].append(token)
                    if len(rows[row]) < limits[row]:
                        going.append(place)
            if going and len(going) < len(live):
                kept = torch.tensor(going, device=self.device)
                ids = ids[kept]
                decoder.keep(kept)
            live = [live[place] for place in going]
        return [self.tokenizer.backend_tokenizer.decode(ids).strip() for ids in rows]

    def _bans(self, ids: Sequence[int] | None) -> Tensor:
        bans = torch.zeros(self.end_id + 1, dtype=torch.float32, device=self.device)
        bans[[each for each in ids or () if each <= self.end_id]] = -torch.inf
        return bans


def _language_token(language: str) -> str:
    base = base_language(language)
    return f"<|{_CODES.get(base, base)}|>"
