"""Descriptions of how to speak, such as "slow" or "angry and loud"."""

import regex

from vocable.text.vocabulary import Vocabulary
from vocable.text.words import tidy


def plain_style(description: str) -> str:
    """Without differences of case, spacing or a closing full stop."""
    return tidy(description).casefold().rstrip(". ")


def style_ids(vocabulary: Vocabulary, description: str, language: str) -> list[int]:
    return vocabulary.write(plain, language) if (plain := plain_style(description)) else []


def style_words(description: str) -> list[str]:
    return regex.findall(r"\w+", plain_style(description))
