"""Putting new sound into a recording, and leaving every other sample as it is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FADE_SECONDS = 0.01


class Patch(NamedTuple):
    """The samples from `start` to before `stop` give way to `sound` [time, channels].

    `sound` begins and ends with a fade's length of what was synthesised around it. None just closes the gap.
    """

    start: int
    stop: int
    sound: np.ndarray | None


def splice(
    frames: np.ndarray, patches: Sequence[Patch], fade: int
) -> tuple[np.ndarray, list[tuple[int, int, int, int]]]:
    """The new frames, and for each patch the start and end of what changed, in the old ones and in the new."""
    parts, spans, done, written = [], [], 0, 0
    limits = [*(patch.start for patch in patches), len(frames)][1:]
    for (start, stop, sound), limit in zip(patches, limits, strict=True):
        before, after = frames[max(start - fade, done) : start], frames[stop : min(stop + fade, limit)]
        if sound is None:
            size = min(len(before), len(after))
            before, after = before[len(before) - size :], after[:size]
            new = _blend(before, after)
        else:
            opening, closing = sound[fade - len(before) : fade], sound[len(sound) - fade :][: len(after)]
            new = np.concatenate([_blend(before, opening), sound[fade : len(sound) - fade], _blend(closing, after)])
        kept = frames[done : start - len(before)]
        parts += [kept, new.astype(frames.dtype)]
        spans.append(
            (start - len(before), done := stop + len(after), written + len(kept), written + len(kept) + len(new))
        )
        written = spans[-1][3]
    return np.concatenate([*parts, frames[done:]]), spans


def levelled(sound: np.ndarray, context: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Mono `sound` on each channel, by the gain that makes `context` as loud as `original`, short of clipping."""
    gains, offsets = original.std(0) / max(context.std(), 1e-5), original.mean(0)
    room = max(1.0, np.abs(original).max()) - np.abs(offsets).max()
    return sound[:, None] * gains * min(1.0, room / max(np.abs(sound).max() * gains.max(), 1e-9)) + offsets


def _blend(leaving: np.ndarray, entering: np.ndarray) -> np.ndarray:
    share = np.linspace(0, 1, len(leaving) + 2)[1:-1, None]
    return leaving * (1 - share) + entering * share
