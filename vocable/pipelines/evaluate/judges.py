"""The judges of an evaluation: which are asked for, which are missing, and their verdicts on a sound."""

import hashlib
import importlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from vocable.audio import Audio
from vocable.errors import VocableError, unknown
from vocable.plugins import is_plugin, plugin_class
from vocable.progress import log
from vocable.text import base_language
from vocable.unscorable import Unscorable

NO_JUDGE = "none"
DEFAULTS = {
    "words": "openai/whisper-base",
    "speaker": "microsoft/wavlm-base-plus-sv",
    "emotion": "superb/wav2vec2-base-superb-er",
    "mos": "distillmos",
    "visqol": "visqol-python",
    "text": "openai-community/gpt2",
    "aligner": "auto",
}
# Each is imported when it is needed, since transformers takes seconds.
_CLASSES = {
    "words": ("recogniser", "Recogniser"),
    "speaker": ("sound_judges", "SpeakerJudge"),
    "emotion": ("sound_judges", "EmotionJudge"),
    "mos": ("sound_judges", "MosJudge"),
    "visqol": ("sound_judges", "VisqolJudge"),
    "text": ("text_judge", "TextJudge"),
    "aligner": ("sound_judges", "Aligners"),
}
_REMEMBERED = 20_000  # verdicts. A comparison has the same recordings judged beside each system.
_WORST_MOS = 1.0

Choice = str | Sequence[str] | Mapping[str, str] | None


class Judges:
    """A judge that the user names must load. A default that does not is missing, and its figures are left out."""

    def __init__(self, choice: Choice, device: torch.device) -> None:
        self._chosen, self._device = _by_role(choice), device
        self._loaded: dict[str, Any] = {}
        self._absent: dict[str, str] = {}  # the reasons
        self._verdicts: dict[Hashable, Any] = {}

    def names(self, *roles: str) -> dict[str, str]:
        """Load the judges for `roles`, and name those that are there."""
        return {role: self._name(role) for role in roles if self._load(role)}

    def __getitem__(self, role: str) -> Any:
        if not self._load(role):
            raise Unscorable(self._absent[role])
        return self._loaded[role]

    def check_named(self) -> None:
        self.names(*self._chosen)

    def absence(self, role: str) -> str:
        return self._absent[role]

    def require(self, role: str, purpose: str) -> None:
        if not self._load(role):
            raise VocableError(f"{purpose} needs a judge of {role}. {self._absent[role]}")

    def check_languages(self, languages: Iterable[str]) -> None:
        for language in sorted(languages):
            if self._load("words"):
                self["words"].check(language)

    def check_text(self, languages: Iterable[str]) -> None:
        self.require("text", "A continuation")
        if "text" not in self._chosen and (other := [each for each in languages if base_language(each) != "en"]):
            raise VocableError(
                f"The default judge of text knows only English. Give one for {other[0]}: --judge text=NAME."
            )

    def is_off(self, role: str) -> bool:
        return self._name(role) == NO_JUDGE

    def heard(self, sounds: Sequence[Audio], languages: Sequence[str]) -> list[str]:
        keys = [(language, _identity(sound)) for sound, language in zip(sounds, languages, strict=True)]
        texts = {key: self._verdicts[key] for key in keys if key in self._verdicts}
        new: dict[str, dict[Any, Audio]] = defaultdict(dict)
        for key, sound in zip(keys, sounds, strict=True):
            if sound.silent:  # Whisper would hear a word or two.
                texts[key] = ""
            elif key not in texts:
                new[key[0]][key] = sound
        for language, own in new.items():
            texts |= zip(own, self["words"].transcribe([*own.values()], language), strict=True)
        self._remember(texts)
        return [texts[key] for key in keys]

    def similarity(self, role: str, reference: Audio, sound: Audio) -> float:
        """The cosine between their vectors. Silence gets 0."""
        judge, vectors = self[role], []
        if reference.silent:
            raise Unscorable("The recording is silent.")
        if sound.silent:
            return 0.0
        for each in (reference, sound):
            if (vector := self._verdicts.get(key := (role, _identity(each)))) is None:
                self._remember({key: (vector := torch.as_tensor(judge(each)).float().cpu().flatten())})
            vectors.append(vector)
        return float(F.cosine_similarity(vectors[0], vectors[1], dim=0))

    def mos(self, sound: Audio) -> float:
        judge = self["mos"]
        return _WORST_MOS if sound.silent else float(judge(sound))

    def _name(self, role: str) -> str:
        return self._chosen.get(role, DEFAULTS[role])

    def _load(self, role: str) -> bool:
        if role not in self._loaded and role not in self._absent:
            try:
                self._loaded[role] = self._make(role, self._name(role))
            except Unscorable as reason:
                self._absent[role] = str(reason)
            except VocableError as error:
                if role in self._chosen:
                    raise
                self._absent[role] = f"The judge is missing. {error} Or choose another, with --judge {role}=NAME."
                log.warning("Going without a judge of %s. %s", role, error)
        return role in self._loaded

    def _make(self, role: str, name: str) -> Any:
        if name == NO_JUDGE:
            raise Unscorable("The judge is turned off.")
        module, attribute = _CLASSES[role]
        kind: Any = getattr(importlib.import_module(f"vocable.pretrained.{module}"), attribute)
        if is_plugin(name):
            kind = plugin_class(name, object)
        return kind(name, self._device)

    def _remember(self, verdicts: Mapping[Any, Any]) -> None:
        if len(self._verdicts) > _REMEMBERED:
            self._verdicts.clear()
        self._verdicts |= verdicts


def _by_role(choice: Choice) -> dict[str, str]:
    """From `role=name` pairs. A name alone is the judge of words, and "none" alone turns off all that are not named."""
    given = [choice] if isinstance(choice, str) else [] if choice is None else choice
    pairs = (
        given.items()
        if isinstance(given, Mapping)
        else (each.partition("=")[::2] if "=" in each else ("", each) for each in given)
    )
    named = {role.strip().lower(): NO_JUDGE if name.lower() == NO_JUDGE else name for role, name in pairs}
    for role in named.keys() - {"", *DEFAULTS}:
        raise unknown("kind of judge", role, DEFAULTS)
    if (alone := named.pop("", None)) is None:
        return named
    return (dict.fromkeys(DEFAULTS, NO_JUDGE) if alone == NO_JUDGE else {"words": alone}) | named


def _identity(sound: Audio) -> Hashable:
    return sound.sample_rate, sound.samples.shape, hashlib.sha256(sound.samples.contiguous().numpy()).digest()
