"""Whether an answer is correct."""

from collections.abc import Sequence

from vocable.metrics.error_rate import normalise
from vocable.text import is_spaced


def contains_answer(text: str, references: Sequence[str], language: str) -> bool:
    """Whether the words of any reference stand in `text` in a row, both normalised as for error rates."""
    gap = " " * is_spaced(language)
    said = gap.join(["", *normalise(text, language), ""])
    wanted = (normalise(reference, language) for reference in references)
    return any(words and gap.join(["", *words, ""]) in said for words in wanted)
