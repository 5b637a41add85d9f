"""Two ways in which generated speech fails as a whole, told from its words."""

from collections.abc import Sequence
from itertools import pairwise

from rapidfuzz.distance import Levenshtein

_SPOKEN_SHARE = 0.8


def is_cut_off(wanted: Sequence[str], heard: Sequence[str]) -> bool:
    """Whether what was heard is nearer to some opening of the text, of at most four fifths, than to any longer one."""
    border = int(_SPOKEN_SHARE * len(wanted)) + 1
    if border > len(wanted):
        return False
    # No opening is nearer than the difference in length, which spares a long text most of the comparisons.
    longer = min(Levenshtein.distance(wanted[:end], heard) for end in range(border, len(wanted) + 1))
    ends = range(max(0, len(heard) - longer), border)
    return any(Levenshtein.distance(wanted[:end], heard, score_cutoff=longer) < longer for end in ends)


def repeated_pairs(words: Sequence[str]) -> tuple[int, int]:
    """How many pairs of neighbouring words have come before, and how many pairs there are."""
    pairs = list(pairwise(words))
    return len(pairs) - len(set(pairs)), len(pairs)
