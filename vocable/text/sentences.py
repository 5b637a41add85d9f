"""Cutting a text into the pieces that are spoken one at a time, while the text may still be arriving."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import regex

from vocable.errors import VocableError
from vocable.text.words import OPEN_AMOUNT, ends_sentence, join_words, split_words, tidy

BREAK = ""  # the word that stands for a blank line

_FEWEST_WORDS = 3  # A shorter sentence joins the next.
_LONGEST_WORD = 2000  # characters
_CLAUSE_END = regex.compile(r"[,;:，；：、—–]\W*$")
_BLANK_LINE = regex.compile(r"\n[^\S\n]*\n")
_TRAILING_SPACE = regex.compile(r"(?r)\s*\Z")


class Word(NamedTuple):
    text: str
    ids: list[int]


def arriving_words(chunks: Iterable[str], language: str) -> Iterator[str]:
    """What `split_words` gives for each paragraph, with a `BREAK` between two. A word comes once it cannot change."""
    held = ""
    for chunk in chunks:
        if not isinstance(chunk, str):
            raise VocableError(f"Expected text to speak, not {type(chunk).__name__}.")
        for start in range(0, len(chunk), _LONGEST_WORD):  # A whole book is never split at once.
            *paragraphs, held = _BLANK_LINE.split(held + chunk[start : start + _LONGEST_WORD])
            for paragraph in paragraphs:
                yield from (*split_words(paragraph, language), BREAK)
            words, space = split_words(held, language), _TRAILING_SPACE.findall(held)[0]
            ready = max(0, len(words) - 1 - bool(len(words) > 1 and OPEN_AMOUNT.search(words[-2])))
            yield from words[:ready]
            held = join_words(words[ready:], language) if words else tidy(held)
            held += "\n" if "\n" in space else " " * bool(space)
            if len(held) > _LONGEST_WORD:
                raise VocableError(
                    f"The text has no break in {_LONGEST_WORD:,} characters from {held[:20]!r}. Add one."
                )
    yield from split_words(held, language)


def sentences(words: Iterable[Word], usual_ids: int, most_ids: int) -> Iterator[Iterator[Word]]:
    """Each word is in exactly one piece. After `usual_ids` a clause ends a piece, and at `most_ids` any word does."""

    def numbered() -> Iterator[tuple[int, Word]]:
        number, count, size, last = 0, 0, 0, BREAK
        for word in words:
            if (
                last == BREAK
                or (count >= _FEWEST_WORDS and ends_sentence(last) and not word.text[:1].islower())
                or (size >= usual_ids and (_CLAUSE_END.search(last) or ends_sentence(last)))
                or size + len(word.ids) > most_ids
            ):
                number, count, size = number + 1, 0, 0
            count, size, last = count + 1, size + len(word.ids), word.text
            if last != BREAK:
                yield number, word

    return (map(itemgetter(1), piece) for _, piece in groupby(numbered(), itemgetter(0)))
