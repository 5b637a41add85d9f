"""Whether an answer is correct."""

from collections.abc import Sequence
from functools import cache

import regex

from vocable.metrics.error_rate import units

_NUMBERS = (*range(21), *range(30, 101, 10), 1000, 10**4, 10**6, 10**9, -7, 7.7)


def contains_answer(text: str, references: Sequence[str], language: str) -> bool:
    """Whether the words of any reference stand in `text` in a row, both normalised as for error rates.

    A number does not count as part of a longer one: "twenty-eight" is not "eight".
    """
    said, numbers = ["", *_units(text, language), ""], _number_units(language)
    return any(
        said[start : start + len(wanted)] == wanted
        and not {said[start - 1], wanted[0]} <= numbers
        and not {wanted[-1], said[start + len(wanted)]} <= numbers
        for wanted in filter(None, (_units(reference, language) for reference in references))
        for start in range(1, len(said) - len(wanted))
    )


def _units(text: str, language: str) -> list[str]:
    """As for error rates, but numerals lose their grouping, and stay apart from each other."""
    text = regex.sub(r"(?<=\d)[,;:.]?\s+(?=\d)|(?<=\d)[-–](?=\d)", " x ", regex.sub(r"(?<=\d),(?=\d{3}\b)", "", text))
    return units(text, language)


@cache
def _number_units(language: str) -> set[str]:
    return {unit for number in _NUMBERS for unit in _units(str(number), language)}
