"""A pretrained Whisper that writes down what it hears."""

from collections.abc import Sequence
from itertools import batched

import torch

from vocable.audio import Audio
from vocable.devices import pick_device
from vocable.errors import VocableError
from vocable.pretrained.listening import MOST_WINDOWS, inference, split_at_pauses
from vocable.pretrained.whisper import DEFAULT_WHISPER, Whisper
from vocable.text import is_spaced

_BATCH_NUMBERS = 1 << 30  # of the keys and values of what a batch heard


class Recogniser:
    """Greedy transcription by the Whisper model `name`, a Hub id or a folder. Errors call it by its `role`."""

    def __init__(
        self, name: str = DEFAULT_WHISPER, device: str | torch.device | None = None, role: str = "judge"
    ) -> None:
        self.name, self._role = name, role
        self._whisper = Whisper(name, role, pick_device(device))
        config = self._whisper.model.config
        numbers = 2 * config.decoder_layers * config.max_source_positions * config.d_model
        self._batch = min(MOST_WINDOWS, _BATCH_NUMBERS // numbers)

    def check(self, language: str) -> None:
        """Refuse a language that the model does not know."""
        if not self._whisper.knows(language):
            raise VocableError(
                f"The {self._role} '{self.name}' does not know the language '{language}'. "
                f"Give a Whisper model that does with --{self._role} MODEL."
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
        heard: dict[int, str] = {}
        # Windows of like length end their texts together.
        for batch in batched(sorted(range(len(windows)), key=lambda n: len(windows[n][1])), self._batch):
            waves = [windows[n][1] for n in batch]
            with inference(self._whisper.device):
                found = self._whisper.write(self._whisper.encode(waves), [len(wave) / rate for wave in waves], language)
            heard |= zip(batch, found, strict=True)
        texts: list[list[str]] = [[] for _ in audios]
        for number, (clip, _) in enumerate(windows):
            texts[clip].append(heard[number])
        return [(" " if is_spaced(language) else "").join(filter(None, parts)) for parts in texts]
