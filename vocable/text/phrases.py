"""Cutting words into phrases as they are generated, and finding what is to be said of each phrase."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import regex

from vocable.text.signs import spell_signs
from vocable.text.words import OPEN_AMOUNT, SPOKEN, ends_sentence, split_words

_FEWEST_WORDS, _FEWEST_IN_CLAUSE = 2, 5
_MOST_FIRST, _MOST = 12, 30  # A listener waits for the first phrase, and hears it while the next is made.
_CLAUSE_END = regex.compile(r"[,;:，；：、\n]\W*$")


def phrase_end(words: Sequence[str], start: int) -> int | None:
    """Where the phrase that begins at `start` ends, if that is known yet. Later words never change it."""
    most = _MOST if start else _MOST_FIRST
    for count, word in enumerate(words[start : start + 2 * most], 1):
        if (
            (count >= _FEWEST_WORDS and ends_sentence(word))
            or (count >= _FEWEST_IN_CLAUSE and _CLAUSE_END.search(word))
            or count >= most * (1 + bool(OPEN_AMOUNT.search(word)))
        ):
            return start + count
    return None


def spoken_words(written: Sequence[str], language: str) -> list[tuple[str, int | None]]:
    """The words that say the `written` ones, each with the index of the written word whose delivery it takes.

    There is none where the two do not match one to one, as for signs, numerals and words that share a token.
    """
    words = split_words(spell_signs("".join(written), language), language)
    ours, theirs = [["".join(SPOKEN.findall(word)) for word in side] for side in (words, written)]
    blocks = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
    sources = {a + offset: b + offset for a, b, size in blocks for offset in range(size)}
    return [(word, None if regex.search(r"\d", word) else sources.get(n)) for n, word in enumerate(words)]
