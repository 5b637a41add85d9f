"""Cutting a long recording at its pauses, and its text and labels with it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from vocable.audio import Audio
from vocable.data.manifest import Timed, Utterance
from vocable.pretrained.listening import split_at_pauses
from vocable.text import join_words
from vocable.text.matching import Match

if TYPE_CHECKING:
    from vocable.pretrained.aligner import Aligner


def split_recording(
    row: Utterance, audio: Audio, seconds: float, aligners: Callable[[str], "Aligner"]
) -> list[tuple[Utterance, Audio]]:
    """Pieces of at most `seconds`. One in which none of the row's words are spoken has no text."""
    rate, words, times = audio.sample_rate, row.text_words, row.word_times
    pieces = [Audio(wave, rate) for wave in split_at_pauses(audio.mono(rate), rate, seconds, least=0.4)]
    edges = [0, *accumulate(piece.seconds for piece in pieces)]
    if times:
        cuts = _before(times, edges)
    elif words:
        # Forced alignment of the whole would take memory by the square of its length.
        heard = [aligners(row.language).rough_text(piece) for piece in pieces]
        cuts = Match(words, " ".join(heard), row.language).cuts(heard)
    else:
        cuts = [0] * len(edges)
    timed = [(start, end, word) for (start, end), word in zip(times or (), words, strict=False)]
    marks = zip(*(_divided(each, edges) for each in (timed, row.characters, row.phones)), strict=True)
    texts = (join_words(words[first:last], row.language) or None for first, last in pairwise(cuts))
    return [
        (replace(row, id=f"{row.id}#{n}", text=text, words=own[0], characters=own[1], phones=own[2]), piece)
        for n, (piece, text, own) in enumerate(zip(pieces, texts, marks, strict=True), 1)
    ]


def _before(timed: Sequence[tuple], edges: Sequence[float]) -> list[int]:
    """How many of the marks lie mostly before each edge."""
    middles = np.maximum.accumulate([(mark[0] + mark[1]) / 2 for mark in timed])
    return [0, *np.searchsorted(middles, edges[1:-1]).tolist(), len(timed)]


def _divided(timed: Sequence[Timed] | None, edges: Sequence[float]) -> list[tuple[Timed, ...] | None]:
    """Each piece's marks, from its own start."""
    if not timed:
        return [None] * (len(edges) - 1)

    def within(time: float, start: float, end: float) -> float:
        return min(max(0, time - start), end - start - 1e-6)

    return [
        tuple((within(a, start, end), within(b, start, end), label) for a, b, label in timed[first:last]) or None
        for (first, last), (start, end) in zip(pairwise(_before(timed, edges)), pairwise(edges), strict=True)
    ]
