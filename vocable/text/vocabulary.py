"""What every kind of vocabulary does.

A model reads words in order to speak them, and writes text when it transcribes. The two differ: reading may fold case
and spell numbers, while writing must give the text back as it was.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from vocable.errors import VocableError
from vocable.files import PathLike, write_json
from vocable.text.numbers import spell_numbers
from vocable.text.words import split_words, tidy

FILE = "vocabulary.json"
FORMAT = 1
_CACHED_WORDS = 200_000


class Vocabulary(ABC):
    """Text as ids below `size`. `end_id` ends a text, and `writable` holds it and every id that `write` can give."""

    size: int
    end_id: int
    writable: Sequence[int]

    def __init__(self, kind: str, numbers: str) -> None:
        self.kind, self.numbers = kind, numbers
        self._cache: dict[tuple[str, str], list[int]] = {}

    def read(self, words: Sequence[str], language: str) -> list[list[int]]:
        """At least one id for each of the words from `split_words`, whatever its neighbours are."""
        return [list(self._cache.get((word, language)) or self._read_new(word, language)) for word in words]

    @abstractmethod
    def write(self, text: str, language: str) -> list[int]:
        """The ids of a transcript, without `end_id`."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """The text that `write` turned into `ids`. Ids that stand for no text are passed over."""

    def lacks(self, text: str, language: str) -> set[str]:
        """The letters, sounds and signs of `text` that have no id for reading."""
        words = split_words(text, language)
        return {sign for word in words for sign in self._lacks(as_read(word, language, self.numbers), language)}

    def save(self, folder: PathLike) -> None:
        """Write into `folder` all that `load_vocabulary` needs."""
        settings = {"format": FORMAT, "kind": self.kind, "numbers": self.numbers}
        write_json(Path(folder) / FILE, settings | self._tables())

    @abstractmethod
    def _read_word(self, word: str, language: str) -> list[int]:
        """The ids of one word, whose numbers are already as the model hears them."""

    def _lacks(self, word: str, language: str) -> set[str]:
        return set()

    @abstractmethod
    def _tables(self) -> dict[str, Any]:
        """The constructor's further arguments, as JSON."""

    def _read_new(self, word: str, language: str) -> list[int]:
        ids = self._read_word(as_read(word, language, self.numbers), language)
        if not ids:
            raise VocableError(f"There is nothing to speak in '{word}'. Leave it out, or write it in words.")
        if len(self._cache) >= _CACHED_WORDS:
            self._cache.clear()
        self._cache[word, language] = ids
        return ids


def as_read(word: str, language: str, numbers: str) -> str:
    """`word` with its numbers as the setting `text.numbers` asks."""
    return tidy(spell_numbers(word, language) if numbers == "spell" else word)
