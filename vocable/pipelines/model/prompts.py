"""Voice prompts for a model of frames: the tokens of a few seconds, with their words if those are known."""

import math
from dataclasses import replace

import torch

from vocable.audio import Audio
from vocable.errors import VocableError
from vocable.tokens import Tokens

TRANSCRIBED_SECONDS = 30  # the most of a prompt with a transcript
_FRAME_SECONDS, _SILENT_SHARE, _LEAD_SECONDS = 0.02, 0.05, 0.3


def opening(audio: Audio, seconds: float) -> Audio:
    """The first `seconds`, without most of the silence before anyone speaks."""
    rate = audio.sample_rate
    frame = max(1, round(_FRAME_SECONDS * rate))
    start = audio.samples[:, : TRANSCRIBED_SECONDS * rate]
    levels = torch.nn.functional.avg_pool1d(start.abs(), min(frame, start.shape[1])).amax(0)
    first = int((levels >= _SILENT_SHARE * levels.max()).int().argmax()) * frame
    first = max(0, first - round(_LEAD_SECONDS * rate))
    return Audio(audio.samples[:, first : first + math.ceil(seconds * rate)], rate)


def check_transcribed(seconds: float, most: float) -> None:
    if seconds > (most := min(most, TRANSCRIBED_SECONDS)):
        raise VocableError(
            f"The voice lasts {seconds:.1f} s, and with a transcript it may last {most:g} s. "
            "Give one sentence, or leave the transcript out."
        )


def without_words(tokens: Tokens) -> Tokens:
    return replace(tokens, words=None, word_times=None)
