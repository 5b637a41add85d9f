"""The judge of speech: a pretrained Whisper that writes down what it hears."""

import inspect
from collections.abc import Sequence

import torch
from torch import Tensor

from vocable.audio import Audio
from vocable.devices import pick_device
from vocable.errors import VocableError
from vocable.pretrained.listening import inference, split_at_pauses
from vocable.pretrained.whisper import DEFAULT_WHISPER, Whisper
from vocable.text import base_language, is_spaced

_BATCH = 8
# Well above the fastest speech. Whisper spells some scripts byte by byte, and English mostly word by word.
_ENGLISH_TOKENS_PER_SECOND = 12
_TOKENS_PER_SECOND = 48


class Recogniser:
    """Greedy transcription by the Whisper model `name`, a Hub id or a folder."""

    def __init__(self, name: str = DEFAULT_WHISPER, device: str | torch.device | None = None) -> None:
        self.name = name
        self._whisper = Whisper(name, "judge", pick_device(device))
        arguments = inspect.signature(self._whisper.model.model.decoder.forward).parameters
        self._cache_argument = "cache" if "cache" in arguments else "past_key_values"  # renamed in transformers 5.27

    def check(self, language: str) -> None:
        """Refuse a language that the model does not know."""
        if not self._whisper.knows(language):
            raise VocableError(
                f"The judge '{self.name}' does not know the language '{language}'. "
                "Give a Whisper model that does with --judge MODEL."
            )

    def transcribe(self, audios: Sequence[Audio], language: str) -> list[str]:
        """The text of each clip, however long it is."""
        self.check(language)
        rate = self._whisper.sample_rate
        windows = [
            (clip, window)
            for clip, audio in enumerate(audios)
            for window in split_at_pauses(audio.mono(rate), rate)
            if len(window)
        ]
        texts: list[list[str]] = [[] for _ in audios]
        for first in range(0, len(windows), _BATCH):
            clips, waves = zip(*windows[first : first + _BATCH], strict=True)
            with inference(self._whisper.device):
                rows = self._decode(waves, language)
            for clip, ids in zip(clips, rows, strict=True):
                texts[clip].append(self._whisper.tokenizer.backend_tokenizer.decode(ids).strip())
        return [(" " if is_spaced(language) else "").join(filter(None, parts)) for parts in texts]

    def _decode(self, waves: Sequence[Tensor], language: str) -> list[list[int]]:
        """Greedy ids. Unlike in `generate`, each row has its own limit and leaves the batch when it ends."""
        whisper, prompt = self._whisper, self._whisper.prompt(language)
        pace = _ENGLISH_TOKENS_PER_SECOND if base_language(language) == "en" else _TOKENS_PER_SECOND
        room = whisper.model.config.max_target_positions - len(prompt)
        limits = [min(pace * (1 + len(wave) / whisper.sample_rate), room) for wave in waves]
        rows: list[list[int]] = [[] for _ in waves]
        live = list(range(len(waves)))
        heard, cache = whisper.encode(waves), None
        ids = torch.tensor([prompt] * len(waves), device=whisper.device)
        while live:
            output = whisper.model.model.decoder(
                ids, encoder_hidden_states=heard, use_cache=True, **{self._cache_argument: cache}
            )
            logits = whisper.model.proj_out(output.last_hidden_state[:, -1])
            logits[:, whisper.settings.suppress_tokens or []] = -torch.inf
            if cache is None:
                logits[:, whisper.settings.begin_suppress_tokens or []] = -torch.inf
            # Control tokens and timestamps come after the end token.
            ids, cache = logits[:, : whisper.end_id + 1].argmax(1, keepdim=True), output[self._cache_argument]
            going = []
            for place, (row, token) in enumerate(zip(live, ids[:, 0].tolist(), strict=True)):
                if token != whisper.end_id:
                    rows[row].append(token)
                    if len(rows[row]) < limits[row]:
                        going.append(place)
            if going and len(going) < len(live):
                kept = torch.tensor(going, device=whisper.device)
                ids, heard = ids[kept], heard[kept]
                cache.batch_select_indices(kept)
            live = [live[place] for place in going]
        return rows
