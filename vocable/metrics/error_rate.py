"""Word and character errors between a text and its transcript, after the same normalisation of both."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import jiwer
import regex
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from rapidfuzz.distance import Levenshtein
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

from vocable.files import read_json
from vocable.text import base_language, is_spaced
from vocable.text.numbers import spell_if_possible
from vocable.text.signs import ENGLISH_SIGNS
from vocable.text.words import SYMBOL, fold, tidy

logger = logging.getLogger(__name__)

_SPELLINGS = ("openai/whisper-base", "normalizer.json")  # British to American; the same in every Whisper
_RATE_NAMES = {"word": "wer", "character": "cer"}
_SCALE = "(?:hundred|thousand|million|billion)"
_BELOW_HUNDRED = r"(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|\w+ty)"


@dataclass(frozen=True)
class Errors:
    """A corpus's error rate is the sum of its `errors` over the sum of its references' `length`."""

    errors: int
    length: int
    unit: Literal["word", "character"]


class ErrorRates:
    """A corpus's running totals."""

    def __init__(self) -> None:
        self._errors: Counter[str] = Counter()
        self._lengths: Counter[str] = Counter()

    def add(self, errors: Errors) -> None:
        self._errors[errors.unit] += errors.errors
        self._lengths[errors.unit] += errors.length

    def rates(self) -> dict[str, float]:
        """`wer`, `cer` or both, as the corpus's scripts have it."""
        units = [unit for unit in _RATE_NAMES if unit in self._lengths]
        return {_RATE_NAMES[unit]: self._errors[unit] / max(1, self._lengths[unit]) for unit in units}


def count_errors(reference: str, hypothesis: str, language: str) -> Errors:
    """Substitutions, deletions and insertions: of words, or of characters in a script without spaces."""
    spaced = is_spaced(language)
    words = normalise(reference, language), normalise(hypothesis, language)
    wanted, heard = words if spaced else (list("".join(side)) for side in words)
    edits = jiwer.process_words(" ".join(wanted), " ".join(heard))
    return Errors(
        edits.substitutions + edits.deletions + edits.insertions, len(wanted), "word" if spaced else "character"
    )


def count_letter_errors(reference: str, hypothesis: str, language: str) -> Errors:
    """The same for the characters of a script with spaces, which count too."""
    wanted, heard = (" ".join(normalise(text, language)) for text in (reference, hypothesis))
    return Errors(Levenshtein.distance(wanted, heard), len(wanted), "character")


def normalise(text: str, language: str) -> list[str]:
    """The words of `text`, without case or punctuation and with numbers spelled."""
    text = regex.sub(r"[\p{Cf}\p{Variation_Selector}]", "", tidy(text))
    text = fold(spell_if_possible(text, language), language)
    if base_language(language) == "en":
        text = _normalise_english(text)
    elif base_language(language) == "ru":
        text = text.replace("ё", "е")  # writing the dots is optional
    return regex.findall(rf"[\p{{L}}\p{{M}}\p{{N}}]+|{SYMBOL}", text)


def _normalise_english(text: str) -> str:
    # Whisper's normaliser would drop all that is in brackets, and these signs.
    text = regex.sub(r"[][()<>]", " ", text)
    for sign, word in ENGLISH_SIGNS.items():
        text = text.replace(sign, f" {word} ")
    text = regex.sub(rf"\ba (?={_SCALE}\b)", "one ", _whisper_normaliser()(text))
    return regex.sub(rf"(?<=\b{_SCALE}) and(?= {_BELOW_HUNDRED}\b)", "", text)


@cache
def _whisper_normaliser() -> Callable[[str], str]:
    try:
        cached = try_to_load_from_cache(*_SPELLINGS)
        spellings = read_json(Path(cached if isinstance(cached, str) else hf_hub_download(*_SPELLINGS)))
    except OSError:
        logger.warning(f"Cannot fetch {'/'.join(_SPELLINGS)}, so British and American spellings count as errors.")
        spellings = {}
    normaliser = EnglishTextNormalizer(spellings)
    # Numbers are spelled already. Its own step would make "12" of both "one two" and "twelve".
    vars(normaliser)["standardize_numbers"] = str
    return normaliser
