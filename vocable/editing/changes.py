"""From what a user asks for to the runs of words that change."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby

import regex

from vocable.errors import VocableError
from vocable.text import join_words, split_words
from vocable.text.numbers import spell_if_possible
from vocable.text.words import SPOKEN, fold

_LISTED = 10
_NEAR_SECONDS = 1.0  # how far from a match `at` may lie
_SOUND = regex.compile(rf"{SPOKEN.pattern}|(?<=\w)'(?=\w)", regex.V1)  # "we'll" is not "well"
_CLOSING = regex.compile(r"\p{P}*\s*$")


@dataclass(frozen=True)
class Change:
    """The words from `start` to before `stop` become `words`. Either side may be empty."""

    start: int
    stop: int
    words: tuple[str, ...]

    @property
    def growth(self) -> int:
        return len(self.words) - (self.stop - self.start)


def differences(words: Sequence[str], text: str, language: str) -> list[Change]:
    """What turns `words` into `text`. Case and punctuation are not heard, and so change nothing."""
    wanted = split_words(text, language)
    if not wanted:
        raise VocableError("The new text has no words. Give the whole text as it should be spoken.")
    matcher = SequenceMatcher(None, _sounds(words, language), _sounds(wanted, language), autojunk=False)
    return [Change(a, b, tuple(wanted[c:d])) for kind, a, b, c, d in matcher.get_opcodes() if kind != "equal"]


def replacement(
    words: Sequence[str], times: Sequence[Sequence[float]], old: str, new: str, at: float | None, language: str
) -> Change:
    """The phrase `old`, or among several the one spoken `at` that second, becomes `new`."""
    sounds, sought = _sounds(words, language), _sounds(split_words(old, language), language)
    if not sought:
        raise VocableError("The phrase to replace has no words. To insert some, use --to.")
    spans = {
        start: (times[start][0], times[start + len(sought) - 1][1])
        for start in range(len(words) - len(sought) + 1)
        if sounds[start : start + len(sought)] == sought
    }
    if not spans:
        raise VocableError(f"'{old}' is not in the recording's words. See them by asking for no edit, or give --text.")
    listed = ", ".join([f"{start:.2f} s" for start, _ in spans.values()][:_LISTED] + ["..."] * (len(spans) > _LISTED))
    if at is None and len(spans) > 1:
        raise VocableError(f"'{old}' is spoken {len(spans)} times, at {listed}. Choose one with --at SECONDS.")
    distances = {start: 0 if at is None else abs(at - min(max(at, a), b)) for start, (a, b) in spans.items()}
    start = min(reversed(distances), key=distances.__getitem__)  # A listed start may also be the end of the one before.
    if not distances[start] <= _NEAR_SECONDS:
        raise VocableError(f"'{old}' is not spoken at {at:g} s, but at {listed}. Give one of those as --at.")
    stop, fresh = start + len(sought), split_words(new, language)
    if new.strip() and not fresh:
        raise VocableError(f"There is nothing to speak in '{new}'. To delete the phrase, replace it with \"\".")
    if fresh and not _CLOSING.findall(fresh[-1])[0]:  # The old phrase's punctuation says how the new one ends.
        fresh[-1] += _CLOSING.findall(words[stop - 1])[0]
    return Change(start, stop, tuple(fresh))


def numbered(words: Sequence[str], numbers: str | Sequence[int]) -> list[Change]:
    """The words with these numbers, such as "3,5-6", which stay the same words."""
    chosen: set[int] = set()
    for part in (
        regex.split(r"[,;\s]+", regex.sub(r"\s*[-–]\s*", "-", numbers)) if isinstance(numbers, str) else numbers
    ):
        if part == "":
            continue
        if not (found := regex.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", str(part))):
            raise VocableError(f"'{part}' is not a word's number. Write them as in 3,5-6.")
        first, last = int(found[1]), int(found[2] or found[1])
        if not 1 <= first <= last <= len(words):
            raise VocableError(f"There is no word {part}: the recording has words 1 to {len(words)}.")
        chosen.update(range(first - 1, last))
    if not chosen:
        raise VocableError("No word is chosen. Give their numbers, as in --words 3,5-6.")
    runs = ([place for _, place in run] for _, run in groupby(enumerate(sorted(chosen)), lambda x: x[1] - x[0]))
    return [Change(run[0], run[-1] + 1, tuple(words[run[0] : run[-1] + 1])) for run in runs]


def described(words: Sequence[str], change: Change, language: str) -> dict[str, str]:
    return {"old": join_words(words[change.start : change.stop], language), "new": join_words(change.words, language)}


def _sounds(words: Sequence[str], language: str) -> list[str]:
    return ["".join(_SOUND.findall(fold(spell_if_possible(word, language), language))) for word in words]
