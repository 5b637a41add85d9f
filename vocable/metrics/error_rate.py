"""Word and character errors between a text and its transcript, after the same normalisation of both."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import jiwer
import regex
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from rapidfuzz.distance import Levenshtein
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

from vocable.errors import Unavailable
from vocable.files import read_json
from vocable.hub import fetching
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

    def scores(self) -> dict[str, Sequence[float]]:
        """Under the name of their rate."""
        return {_RATE_NAMES[self.unit]: (self.errors, self.length)}


def units(text: str, language: str) -> list[str]:
    """What errors are counted in: words, or characters in a script without spaces."""
    words = normalise(text, language)
    return words if is_spaced(language) else list("".join(words))


def count_errors(reference: str, hypothesis: str, language: str) -> Errors:
    """Substitutions, deletions and insertions."""
    wanted = units(reference, language)
    edits = jiwer.process_words(" ".join(wanted), " ".join(units(hypothesis, language)))
    errors = edits.substitutions + edits.deletions + edits.insertions
    return Errors(errors, len(wanted), "word" if is_spaced(language) else "character")


def transcript_scores(reference: str, hypothesis: str, language: str) -> dict[str, Sequence[float]]:
    """`cer`, and in a script with spaces `wer`. There the spaces count as characters too."""
    wanted, heard = (" ".join(normalise(text, language)) for text in (reference, hypothesis))
    scores = count_errors(reference, hypothesis, language).scores()
    return scores if "cer" in scores else scores | {"cer": (Levenshtein.distance(wanted, heard), len(wanted))}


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
        if not isinstance(path := try_to_load_from_cache(*_SPELLINGS), str):
            with fetching("list of spellings", _SPELLINGS[0]):
                path = hf_hub_download(*_SPELLINGS)
        spellings = read_json(Path(path))
    except Unavailable:
        logger.warning(f"Cannot fetch {'/'.join(_SPELLINGS)}, so British and American spellings count as errors.")
        spellings = {}
    normaliser = EnglishTextNormalizer(spellings)
    # Numbers are spelled already. Its own step would make "12" of both "one two" and "twelve".
    vars(normaliser)["standardize_numbers"] = str
    return normaliser
