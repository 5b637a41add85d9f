"""Comparing a transcript with the rough text that an aligner hears, letter by letter."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from textwrap import shorten

from rapidfuzz.distance import Levenshtein

from vocable.errors import VocableError
from vocable.text.numbers import spell_if_possible
from vocable.text.timing import plain_letters

_MOST_DIFFERENCE = 0.5  # Unrelated sentences differ in about three quarters of their letters.
_FREE_LETTERS = 3  # that may differ however short the text is
_ANCHOR_LETTERS = 4  # Fewer in a row agree by chance.
_MOST_UNMATCHED = 10  # letters that one side has beyond the other between two anchors: about three words


class Match:
    def __init__(self, words: Sequence[str], heard: str, language: str) -> None:
        self._words, self._heard_text, self._language = words, heard, language
        spelled = [self.letters(word) for word in words]
        self._written, self._heard = "".join(spelled), self.letters(heard)
        self._edges = [0, *accumulate(map(len, spelled))]
        self._blocks = Levenshtein.editops(self._written, self._heard).as_matching_blocks()

    def letters(self, text: str) -> str:
        return plain_letters(spell_if_possible(text, self._language), self._language)

    def check(self) -> None:
        """Refuse a transcript that is mostly other words, or that lacks or adds several in one place."""
        longer = max(len(self._written), len(self._heard))
        if longer - sum(block.size for block in self._blocks) > max(_FREE_LETTERS, _MOST_DIFFERENCE * longer):
            raise VocableError(
                f"The transcript does not match the audio, which sounds like '{shorten(self._heard_text, 120)}'. "
                "Give its own words."
            )
        anchors = [(block.a, block.b, block.size) for block in self._blocks if block.size >= _ANCHOR_LETTERS]
        for (a, b, size), (next_a, next_b, _) in pairwise(
            [(0, 0, 0), *anchors, (self._edges[-1], len(self._heard), 0)]
        ):
            if abs(excess := (next_b - b) - (next_a - a)) >= _MOST_UNMATCHED:
                word = min(bisect_left(self._edges, a + size), len(self._words) - 1)
                raise VocableError(
                    f"The transcript {'lacks speech' if excess > 0 else 'has words that are not spoken'} near its word "
                    f"{word + 1}, '{self._words[word]}', where the audio sounds like "
                    f"'{self._heard[max(0, b + size - 8) : next_b + 8][:80]}'. "
                    "Correct it, with numbers as they are spoken."
                )

    def check_words(self, start: int, stop: int) -> None:
        """Refuse those words unless most of their letters are heard."""
        first, last = self._edges[start], self._edges[stop]
        heard = sum(max(0, min(last, block.a + block.size) - max(first, block.a)) for block in self._blocks)
        if last - first - heard > max(_FREE_LETTERS - 1, _MOST_DIFFERENCE * (last - first)):
            raise VocableError(
                f"'{' '.join(self._words[start:stop])}' is not heard in '{shorten(self._heard_text, 120)}'."
            )

    def cuts(self, pieces: Sequence[str]) -> list[int]:
        """Where each piece's words begin, and the last one's end, if what is heard came in those `pieces`."""
        ends = accumulate(len(self.letters(text)) for text in pieces[:-1])
        return [0, *map(self._words_before, ends), len(self._words)]

    def _words_before(self, letters: int) -> int:
        """How many of the words lie within the first `letters` of what is heard."""
        place = max(
            (block.a + min(block.size, letters - block.b) for block in self._blocks if block.b <= letters), default=0
        )
        return min(range(len(self._edges)), key=lambda number: abs(self._edges[number] - place))
