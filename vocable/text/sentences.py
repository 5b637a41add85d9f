"""Cutting a text into the pieces that are spoken one at a time, while the text may still be arriving."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import regex

from vocable.errors import VocableError
from vocable.text.words import ends_sentence, join_words, split_words

_FEWEST_WORDS = 3  # A shorter sentence joins the next.
_CLAUSE_SHARE = 0.6  # of the longest piece, after which a clause is enough to end one
_LONGEST_WORD = 2000  # characters
_CLAUSE_END = regex.compile(r"[,;:，；：、—–]\W*$")
_AMOUNT = regex.compile(r"\d\s*$")  # which the next word may become part of


class Word(NamedTuple):
    text: str
    ids: list[int]


def arriving_words(chunks: Iterable[str], language: str) -> Iterator[str]:
    """What `split_words` gives for all of the text. A word comes once nothing that follows can change it."""
    held = ""
    for chunk in chunks:
        if not isinstance(chunk, str):
            raise VocableError(f"Expected text to speak, not {type(chunk).__name__}.")
        words = split_words(held := held + chunk, language)
        ready = len(words) - 1 - bool(len(words) > 1 and _AMOUNT.search(words[-2]))
        if ready > 0:
            yield from words[:ready]
            held = join_words(words[ready:], language) + " " * held[-1].isspace()
        if len(held) > _LONGEST_WORD:
            raise VocableError(f"The text has no break in {_LONGEST_WORD:,} characters from {held[:20]!r}. Split that.")
    yield from split_words(held, language)


def sentences(words: Iterable[Word], most_ids: int) -> Iterator[Iterator[Word]]:
    """Sentences, or where one has over `most_ids` its clauses, or else runs of words. Each word is in exactly one."""
    number, count, size, last = 0, 0, 0, ""

    def piece_of(word: Word) -> int:
        nonlocal number, count, size, last
        if (
            (count >= _FEWEST_WORDS and ends_sentence(last))
            or (size >= _CLAUSE_SHARE * most_ids and _CLAUSE_END.search(last))
            or size + len(word.ids) > most_ids
        ):
            number, count, size = number + 1, 0, 0
        count, size, last = count + 1, size + len(word.ids), word.text
        return number

    return (piece for _, piece in groupby(words, piece_of))
