"""Cutting text into the words that are timed, spoken and edited one at a time."""

import unicodedata
from collections.abc import Sequence

import regex

from vocable.errors import VocableError
from vocable.text.languages import base_language, has_decimal_comma, is_spaced

# Signs that are read aloud. Other signs, emoji among them, count as punctuation.
SYMBOL = r"[\p{Sc}+=&%@#<>×÷±°§‰№＋＝＆％]"
SPOKEN = regex.compile(rf"[\p{{L}}\p{{M}}\p{{N}}{SYMBOL}--\p{{Variation_Selector}}]", regex.V1)

_OPENING = regex.compile(r"[\p{Ps}\p{Pi}¿¡]")
SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}\W*$")
OPEN_AMOUNT = regex.compile(r"\d\s*$")  # which the next word may become part of
_ABBREVIATION = regex.compile(
    r"(?:\b(?:\p{Lu}|Mrs?|Ms|Dr|Prof|Rev|Gen|Capt|Col|Lt|Sgt|Sen|St|Mt|vs|e\.g|i\.e)|\n\d+)\.$"
)
# Letters and digits that stay together amid a script without spaces.
_RUN = r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{Hangul}\d]"
_UNSPACED_PIECE = regex.compile(rf"(?:(?:[-−](?=\d))?{_RUN}(?:[-.,:'’]?{_RUN}|\p{{M}})*|\X) ?")
_SPACED_PIECE = regex.compile(r"\S+ ?")
# These spaces lie inside an amount, which can only be read as a whole: "12 500", "$5 million".
_GROUPED_PIECE = regex.compile(r"(?:[^\w\s]*\d{1,3}(?: \d{3}(?!\d))+\S*|\S+) ?")
_ENGLISH_PIECE = regex.compile(r"(?:\S*[$£€][\d.,]*\d (?i:thousand|[mb]illion|trillion)\b\S*|\S+) ?")


def tidy(text: str) -> str:
    """`text` in NFC, with single spaces and none at the ends."""
    if regex.search(r"\p{Cs}", text):
        raise VocableError(f"The text {text[:60]!a} is not valid Unicode. Give it as UTF-8.")
    return " ".join(unicodedata.normalize("NFC", text).split())


def fold(text: str, language: str) -> str:
    """`text` without the differences that nobody hears: case, and the shapes of quotation marks."""
    if base_language(language) in ("az", "tr"):
        text = text.replace("I", "ı").replace("İ", "i")
    return unicodedata.normalize("NFC", text.casefold().translate(str.maketrans("‘’“”", "''\"\"")))


def split_words(text: str, language: str) -> list[str]:
    """The written words of `text`, each with its punctuation. There are none if there is nothing to speak.

    Without spaces between words, a word is one character or a run of Latin letters and digits, and it keeps any space
    that follows it, since such a space is punctuation.
    """
    spaced = is_spaced(language)
    words: list[str] = []
    opening = ""
    for piece in _piece_pattern(language).findall(tidy(text)):
        if SPOKEN.search(piece):
            words.append(opening + piece)
            opening = ""
        elif opening or not words or _OPENING.match(piece):
            opening += piece
        else:
            words[-1] += piece
    if words:
        words[-1] += opening
    return [word.rstrip() for word in words] if spaced else words


def ends_sentence(word: str) -> bool:
    """Whether a word closes a sentence. An initial, a title or the number of a list's item does not."""
    return bool(SENTENCE_END.search(word)) and not _ABBREVIATION.search(word)


def join_words(words: Sequence[str], language: str) -> str:
    """The text that `split_words` cut into `words`."""
    return (" " if is_spaced(language) else "").join(words).strip()


def _piece_pattern(language: str) -> regex.Pattern[str]:
    if not is_spaced(language):
        return _UNSPACED_PIECE
    if base_language(language) == "en":
        return _ENGLISH_PIECE
    return _GROUPED_PIECE if has_decimal_comma(language) else _SPACED_PIECE
