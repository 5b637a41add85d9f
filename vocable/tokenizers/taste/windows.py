"""Cutting long recordings and long texts between words."""

from collections.abc import Iterator, Sequence

import regex

from vocable.pretrained.listening import WINDOW_SECONDS
from vocable.text.words import SENTENCE_END

_MARGIN_SECONDS = 0.5  # of a pause, that a window takes beside its words
_PHRASE_WORDS = 40
_STOPS = SENTENCE_END, regex.compile(r"\p{P}\W*$")


def word_windows(
    times: Sequence[Sequence[float]], sizes: Sequence[int], seconds: float, room: int
) -> Iterator[tuple[slice, float, float]]:
    """The words, start and end of windows of at most 30 s, whose words' `sizes` add up to at most `room`.

    Each ends in the longest pause of its last third.
    """
    if seconds <= WINDOW_SECONDS and sum(sizes) <= room:
        yield slice(0, len(times)), 0.0, seconds
        return
    edges = [-times[0][0], *(end for _, end in times)], [*(start for start, _ in times), 2 * seconds - times[-1][1]]
    halves = [(start - end) / 2 for end, start in zip(*edges, strict=True)]  # of the pause before each word
    first = 0
    while first < len(times):
        start, stop, size = times[first][0] - min(halves[first], _MARGIN_SECONDS), first + 1, sizes[first]
        latest = start + WINDOW_SECONDS - _MARGIN_SECONDS
        while stop < len(times) and times[stop][1] <= latest and (size := size + sizes[stop]) <= room:
            stop += 1
        if stop < len(times):
            stop = max(range(stop, stop - (stop - first) // 3 - 1, -1), key=halves.__getitem__)
        yield slice(first, stop), start, times[stop - 1][1] + min(halves[stop], _MARGIN_SECONDS)
        first = stop


def phrases(words: Sequence[str]) -> Iterator[slice]:
    """Runs of words that a decoder can speak at once. They end with a sentence, or else a clause, where one is near."""
    first = 0
    while len(words) - first > _PHRASE_WORDS:
        ends = range(first + _PHRASE_WORDS, first + _PHRASE_WORDS // 4, -1)
        stop = next((end for mark in _STOPS for end in ends if mark.search(words[end - 1])), ends[0])
        yield slice(first, stop)
        first = stop
    yield slice(first, len(words))
