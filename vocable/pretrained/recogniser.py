"""A pretrained Whisper that writes down what it hears."""

from collections.abc import Sequence

import torch

from vocable.audio import Audio
from vocable.devices import pick_device
from vocable.errors import VocableError
from vocable.pretrained.listening import inference, split_at_pauses
from vocable.pretrained.whisper import DEFAULT_WHISPER, Whisper
from vocable.text import is_spaced

BATCH = 8


class Recogniser:
    """Greedy transcription by the Whisper model `name`, a Hub id or a folder. Errors call it by its `role`."""

    def __init__(
        self, name: str = DEFAULT_WHISPER, device: str | torch.device | None = None, role: str = "judge"
    ) -> None:
        self.name, self._role = name, role
        self._whisper = Whisper(name, role, pick_device(device))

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
        texts: list[list[str]] = [[] for _ in audios]
        for first in range(0, len(windows), BATCH):
            clips, waves = zip(*windows[first : first + BATCH], strict=True)
            with inference(self._whisper.device):
                heard = self._whisper.write(self._whisper.encode(waves), [len(wave) / rate for wave in waves], language)
            for clip, text in zip(clips, heard, strict=True):
                texts[clip].append(text)
        return [(" " if is_spaced(language) else "").join(filter(None, parts)) for parts in texts]
