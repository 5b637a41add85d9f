"""The vocabulary that reads phones and writes letters."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import regex

from vocable.errors import VocableError
from vocable.text.espeak import pronounce
from vocable.text.pieces import CorpusVocabulary
from vocable.text.words import SPOKEN, fold

_STRESS = "ˈˌ"
_MODIFIERS = regex.compile(r"[\p{Lm}\p{M}\d]")  # stress, length, tone, aspiration and the like
# The punctuation before a word, the word, and the punctuation after it.
_WORD = regex.compile(rf"(.*?)({SPOKEN.pattern}(?:.*{SPOKEN.pattern})?)(.*)", regex.V1)


class PhoneVocabulary(CorpusVocabulary):
    """Reads with `symbols`: phones, stress marks and punctuation."""

    def __init__(self, kind: str, numbers: str, written: list[str], symbols: list[str]) -> None:
        super().__init__(kind, numbers, written)
        self._ids = {symbol: index for index, symbol in enumerate(symbols, len(self.writable))}
        self.size = len(self.writable) + len(symbols)

    @classmethod
    def learn(cls, numbers: str, chunks: Iterable[str], words: Iterable[tuple[str, str]]) -> "PhoneVocabulary":
        """Fit to a corpus's written `chunks` and spoken `words`."""
        symbols = {symbol for word, language in words for part in _symbols(word, language) for symbol in part}
        return cls("phones", numbers, sorted(set("".join(chunks))), sorted(symbols))

    def _read_word(self, word: str, language: str) -> list[int]:
        before, phones, after = _symbols(word, language)
        seen = [*before, *(near for phone in phones for near in self._nearest(phone, word)), *after]
        return [self._ids[symbol] for symbol in seen if symbol in self._ids]

    def _nearest(self, phone: str, word: str) -> list[str]:
        """`phone`, or else the closest that the corpus had: with other modifiers, or in parts."""
        if phone in self._ids:
            return [phone]
        bare = _bare(phone)
        if not bare:
            return []
        if alike := [symbol for symbol in self._ids if _bare(symbol) == bare]:
            return [min(alike, key=lambda symbol: len(set(symbol) ^ set(phone)))]
        if len(bare) > 1:
            return self._nearest(bare[:-1], word) + self._nearest(bare[-1], word)
        raise VocableError(
            f"The model cannot speak '{word}': its training text never had the sound /{phone}/. "
            "Write the word another way, or train on text that has it."
        )

    def _lacks(self, word: str, language: str) -> set[str]:
        return {symbol for part in _symbols(word, language) for symbol in part} - self._ids.keys()

    def _tables(self) -> dict[str, Any]:
        return {"written": self._written, "symbols": list(self._ids)}


def _symbols(word: str, language: str) -> tuple[list[str], list[str], list[str]]:
    """A word's opening punctuation, phones and closing punctuation."""
    # In capitals, eSpeak NG would spell out "IT" and "US".
    match = _WORD.fullmatch(fold(word, language))
    phones = [symbol for phone in pronounce(match[2], language) for symbol in _split_stress(phone)] if match else []
    if not match or not phones:
        raise VocableError(f"eSpeak NG has no sounds for '{word}'. Write it in words, or train with text.kind=letters.")
    return list(match[1].replace(" ", "")), phones, list(match[3].replace(" ", ""))


def _split_stress(phone: str) -> list[str]:
    """A stress mark is a token of its own, so that a vowel is one token however it is stressed."""
    return regex.findall(f"[{_STRESS}]|[^{_STRESS}]+", phone)


def _bare(phone: str) -> str:
    return _MODIFIERS.sub("", unicodedata.normalize("NFD", phone).replace(".", ""))
