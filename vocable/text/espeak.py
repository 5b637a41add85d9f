"""Pronunciations from eSpeak NG, which is GPL and so an optional extra."""

import threading
from functools import cache
from typing import Any

import regex

from vocable.errors import VocableError, import_extra
from vocable.text.languages import base_language, is_spaced, variants

_VOICES = {"en": "en-us", "fr": "fr-fr", "no": "nb", "zh": "cmn", "es-MX": "es-419", "es-US": "es-419"}
# eSpeak NG marks a change of language as "(en)". Its English voice instead names foreign letters, and marks nothing.
_OTHER_LANGUAGE = regex.compile(r"\([a-z-]+\)")
_NOT_LATIN = regex.compile(r"[\p{L}--\p{Latin}--\p{Common}]", regex.V1)
_LOCK = threading.Lock()  # the library keeps its state in globals


def pronounce(word: str, language: str) -> list[list[str]]:
    """The IPA phones of each part of `word` that is said as a word. A stressed vowel begins with its stress mark."""
    with _LOCK:
        ipa = _voice(language).text_to_phonemes(word)
    if _OTHER_LANGUAGE.search(ipa) or (base_language(language) == "en" and _NOT_LATIN.search(word)):
        raise VocableError(
            f"eSpeak NG cannot pronounce '{word}' in '{language}'. Write it another way, or use text.kind=letters."
        )
    # A hyphen marks a vowel that may be dropped.
    parts = [regex.findall(r"[^_-]+", part) for part in ipa.split()]
    return [part for part in parts if part]


@cache
def _voice(language: str) -> Any:
    loader = import_extra("espeakng_loader", "phones", "text.kind=phones")
    wrapper = import_extra("phonemizer.backend.espeak.wrapper", "phones", "text.kind=phones").EspeakWrapper
    # The paths are class attributes. A subclass keeps ours from other users of phonemizer.
    espeak = type("BundledEspeak", (wrapper,), {})
    espeak.set_library(loader.get_library_path())
    espeak.set_data_path(loader.get_data_path())
    voice = espeak()
    known = {entry.language for entry in voice.available_voices()}
    names = [name for variant in variants(language) if (name := _VOICES.get(variant, variant.lower())) in known]
    # Without spaces a word is one character, and only in Chinese does that have a sound of its own.
    if not names or not (is_spaced(language) or base_language(language) in ("zh", "yue")):
        raise VocableError(f"eSpeak NG cannot give phones for '{language}'. Set text.kind=letters.")
    voice.set_voice(names[0])
    return voice
