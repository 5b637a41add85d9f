"""Text: languages, words, numbers, and the vocabularies that models read and write. Imports no torch."""

from vocable.text.kinds import TextConfig, build_vocabulary, load_vocabulary
from vocable.text.languages import base_language, is_spaced, language_tag
from vocable.text.numbers import spell_numbers
from vocable.text.timing import time_characters, time_words
from vocable.text.vocabulary import Vocabulary
from vocable.text.words import join_words, split_words

__all__ = [
    "TextConfig",
    "Vocabulary",
    "base_language",
    "build_vocabulary",
    "is_spaced",
    "join_words",
    "language_tag",
    "load_vocabulary",
    "spell_numbers",
    "split_words",
    "time_characters",
    "time_words",
]
