"""Carrying times over to our words and characters, from labels that may be cut and spelled differently."""

import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

import regex

from vocable.errors import VocableError
from vocable.text.languages import is_spaced
from vocable.text.numbers import spell_if_possible
from vocable.text.words import SPOKEN, SYMBOL, fold

_PAUSE = regex.compile(r"[<\[(!]?(sil|silence|sp|pau|pause|eps|noise|h#)[>\])]?", regex.IGNORECASE)
# A number or a sign has many readings: "1908" may be a year or a count, and Russian inflects it.
_FREELY_READ = regex.compile(rf"\d|{SYMBOL}")
_HEARD = regex.compile(rf"{SPOKEN.pattern}+(?:'{SPOKEN.pattern}+)*", regex.V1)
_LEAST_LIKENESS = 0.4
_MOST_LABELS_PER_WORD = 24


def time_words(
    words: Sequence[str], timed: Sequence[tuple[float, float, str]], language: str
) -> list[tuple[float, float]]:
    """The start and end of each word, from `(start, end, label)` rows. A label of several words is shared by length."""
    # "pau" is a pause in Festival and a word in Portuguese.
    letters = [plain_letters(word, language) for word in words]
    written = {*letters} - {""}
    timed = [
        (start, end, label)
        for start, end, label in timed
        if plain_letters(label, language) in written or (SPOKEN.search(label) and not _PAUSE.fullmatch(label))
    ]
    keys = [plain_letters(label, language) for _, _, label in timed]
    if "".join(letters) == "".join(keys):
        cuts = [0, *accumulate(map(len, letters))]
    else:
        keys = [plain_letters(spell_if_possible(label, language), language) for _, _, label in timed]
        cuts = _cut_labels(words, keys, language)
    edges = [0, *accumulate(map(len, keys))]

    def time_at(offset: int, letter: int) -> float:
        """The time at `offset`, within the label that holds `letter`."""
        index = max(min(bisect_right(edges, letter), len(timed)) - 1, 0)
        start, end, _ = timed[index]
        share = (offset - edges[index]) / len(keys[index])
        return start * (1 - share) + end * share

    return [(time_at(first, first), time_at(last, last - 1)) for first, last in pairwise(cuts)]


def time_characters(
    words: Sequence[str], parts: Sequence[Sequence[tuple[float, float]]], language: str
) -> list[tuple[float, float, str]]:
    """`(start, end, character)` rows of the words as spoken. A word's characters share its timed `parts` evenly."""
    timed: list[tuple[float, float, str]] = []
    space = " " * is_spaced(language)
    for word, spans in zip(words, parts, strict=True):
        spoken = space.join(_HEARD.findall(fold(spell_if_possible(word, language), language)))
        if timed and space:
            timed.append((min(timed[-1][1], spans[0][0]), spans[0][0], space))
        for number, character in enumerate(spoken):
            part, offset = divmod(number * len(spans), len(spoken))
            start, end = spans[part]
            shares = offset / len(spoken), min(1, (offset + len(spans)) / len(spoken))
            timed.append((start + (end - start) * shares[0], start + (end - start) * shares[1], character))
    return timed


def plain_letters(text: str, language: str) -> str:
    """What a word and its label have in common: no case, accents or punctuation."""
    return "".join(
        SPOKEN.findall(regex.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", fold(text, language))))
    )


def _cut_labels(words: Sequence[str], keys: list[str], language: str) -> list[int]:
    """The offsets that cut the labels' letters into `words` with the least mismatch."""
    letters, edges = "".join(keys), list(accumulate(map(len, keys)))
    paths = {0: (0.0, [0])}  # by offset reached: the mismatch so far, and the cuts
    for number, word in enumerate(words, 1):
        longer: dict[int, tuple[float, list[int]]] = {}
        for start, (cost, cuts) in paths.items():
            for end, mismatch in _readings(word, letters, start, edges, language):
                if end not in longer or cost + mismatch < longer[end][0]:
                    longer[end] = (cost + mismatch, [*cuts, end])
        if not longer:
            raise _mismatch(f"they do not have its word {number}, '{word}'")
        paths = longer
    if len(letters) not in paths:
        raise _mismatch("they go on after its last word")
    return paths[len(letters)][1]


def _readings(word: str, letters: str, start: int, edges: list[int], language: str) -> Iterator[tuple[int, float]]:
    """Where `word` may end if it begins at `start`, and how unlike its usual reading that is."""
    spelled = spell_if_possible(word, language)
    key = plain_letters(spelled, language)
    if letters.startswith(key, start):
        yield start + len(key), 0.0
    if _FREELY_READ.search(word):
        for end in edges[bisect_right(edges, start) :][:_MOST_LABELS_PER_WORD]:
            likeness = SequenceMatcher(None, key, letters[start:end]).ratio()
            if likeness >= _LEAST_LIKENESS or _FREELY_READ.search(spelled):
                yield end, 1 - likeness


def _mismatch(cause: str) -> VocableError:
    return VocableError(
        f"The labels in `words` are not this text: {cause}. Correct them, or leave them out to have the clip aligned."
    )
