"""Pronunciations from eSpeak NG, which is GPL and so an optional extra."""

import threading
from functools import cache
from typing import Any

import regex

from vocable.errors import VocableError, import_extra
from vocable.text.languages import base_language, is_spaced, variants

_VOICES = {"en": "en-us", "fr": "fr-fr", "no": "nb", "zh": "cmn", "es-MX": "es-419", "es-US": "es-419"}
_OTHER_LANGUAGE = regex.compile(r"\([a-z-]+\)")  # how eSpeak NG marks that it changed voices: "(en)"
_OTHER_SCRIPT_LANGUAGES = regex.compile(
    "am|ar|as|ba|be|bg|bn|bpy|cv|el|fa|grc|gu|he|hi|hy|hyw|ka|kk|kn|ko|kok|ky|mk|ml|mr|ne|nog|or|pa|ru|sd|shn|si|sr"
    "|ta|te|ti|tt|ug|uk|ur|uz"
)
_CHINESE = ("yue", "zh")
_LONGEST_SYLLABLE = 4  # phones
_NOT_LATIN = regex.compile(r"[\p{L}--\p{Latin}--\p{Common}]", regex.V1)
_LOCK = threading.Lock()  # the library keeps its state in globals


def pronounce(word: str, language: str) -> list[str]:
    """The IPA phones of `word`. A stressed vowel begins with its stress mark."""
    # Alone, the English "a" or the Russian "в" would be the letter's name. Before another word it is a word.
    doubled = len(word) == 1 and is_spaced(language)
    with _LOCK:
        ipa = _voice(language).text_to_phonemes(f"{word} {word}" if doubled else word)
    if doubled:
        parts = ipa.split()
        ipa = " ".join(parts[: (len(parts) + 1) // 2])
    # Underscores part the phones, and a hyphen is no sound.
    phones = regex.findall(r"[^_ ]+", ipa.replace("-", ""))
    if _OTHER_LANGUAGE.search(ipa) or _is_described(word, phones, base_language(language)):
        raise VocableError(
            f"eSpeak NG cannot pronounce '{word}' in '{language}'. Write it another way, or use text.kind=letters."
        )
    return phones


def _is_described(word: str, phones: list[str], base: str) -> bool:
    """Whether the voice said "Chinese letter" or a code point for a letter that it lacks, which it does not mark."""
    if base in _CHINESE:
        return len(phones) > _LONGEST_SYLLABLE and bool(regex.fullmatch(r"\p{Han}", word))
    return bool(regex.search(r"\p{Han}", word) if _OTHER_SCRIPT_LANGUAGES.fullmatch(base) else _NOT_LATIN.search(word))


@cache
def _voice(language: str) -> Any:
    loader = import_extra("espeakng_loader", "phones", "text.kind=phones")
    wrapper = import_extra("phonemizer.backend.espeak.wrapper", "phones", "text.kind=phones").EspeakWrapper
    # The paths are class attributes. A subclass keeps ours from other users of phonemizer.
    espeak: Any = type("BundledEspeak", (wrapper,), {})
    espeak.set_library(loader.get_library_path())
    espeak.set_data_path(loader.get_data_path())
    voice = espeak()
    known = {entry.language for entry in voice.available_voices()}
    names = [name for variant in variants(language) if (name := _VOICES.get(variant, variant.lower())) in known]
    # Without spaces a word is one character, and only in Chinese does that have a sound of its own.
    if not names or not (is_spaced(language) or base_language(language) in _CHINESE):
        raise VocableError(f"eSpeak NG cannot give phones for '{language}'. Set text.kind=letters.")
    voice.set_voice(names[0])
    return voice
