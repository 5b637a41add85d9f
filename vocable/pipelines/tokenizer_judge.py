"""The judge's error rate on a tokenizer's resynthesis, beside that on the recordings themselves."""

from collections import defaultdict
from typing import Any

import torch

from vocable.audio import Audio
from vocable.data.manifest import Utterance
from vocable.data.store import Example
from vocable.metrics.error_rate import ErrorRates, count_errors
from vocable.pretrained.recogniser import Recogniser
from vocable.pretrained.whisper import DEFAULT_WHISPER


class Judge:
    def __init__(self, name: str | None, languages: set[str], device: torch.device) -> None:
        self._recogniser = Recogniser(name or DEFAULT_WHISPER, device)
        for language in sorted(languages):
            self._recogniser.check(language)
        self._rates = {"": ErrorRates(), "_original": ErrorRates()}  # by the ending of their fields' names

    def add(self, trials: list[tuple[Utterance | Example, Audio, Audio | None]]) -> list[dict[str, Any]]:
        """Listen to each row's resynthesis and original, if it has text, and give the fields of its result."""
        by_language = defaultdict(list)
        for number, (source, *sounds) in enumerate(trials):
            for ending, sound in zip(self._rates, sounds, strict=True):
                if source.text and isinstance(sound, Audio):
                    by_language[source.language].append((number, ending, source.text, sound))
        rows: list[dict[str, Any]] = [{} for _ in trials]
        for language, group in by_language.items():
            transcripts = self._recogniser.transcribe([sound for *_, sound in group], language)
            for (number, ending, text, _), heard in zip(group, transcripts, strict=True):
                errors = count_errors(text, heard, language)
                self._rates[ending].add(errors)
                rows[number] |= {"length": errors.length, "unit": errors.unit}
                rows[number] |= {f"heard{ending}": heard, f"errors{ending}": errors.errors}
        return rows

    def result(self) -> dict[str, Any]:
        rates = {name + ending: rate for ending, each in self._rates.items() for name, rate in each.rates().items()}
        return rates | {"judge": self._recogniser.name}
