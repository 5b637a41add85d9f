"""Voice prompts for a model of frames: the tokens of a few seconds, with their words if those are known."""

from dataclasses import replace

from torch.nn import functional as F

from vocable.audio import Audio
from vocable.errors import VocableError
from vocable.tokens import Tokens

TRANSCRIBED_SECONDS = 30  # the most of a prompt with a transcript
_FRAME_SECONDS, _SILENT_SHARE, _MARGIN_SECONDS = 0.02, 0.05, 0.3


def trimmed(audio: Audio, seconds: float) -> Audio:
    """At most `seconds` without the silence at either end. Silence is looked for only in the first minute."""
    rate, start = audio.sample_rate, audio.samples[:, : 60 * audio.sample_rate]
    frame, margin = max(1, min(round(_FRAME_SECONDS * rate), start.shape[1])), round(_MARGIN_SECONDS * rate)
    levels = F.avg_pool1d(start.abs(), frame).amax(0)
    loud = (levels >= _SILENT_SHARE * levels.max()).nonzero()[[0, -1], 0].tolist()
    first = max(0, loud[0] * frame - margin)
    last = (loud[1] + 1) * frame + margin if start.shape == audio.samples.shape else audio.samples.shape[1]
    return Audio(audio.samples[:, first : int(min(last, first + seconds * rate))], rate)


def check_transcribed(seconds: float, most: float) -> None:
    if seconds > (most := min(most, TRANSCRIBED_SECONDS)):
        raise VocableError(
            f"The voice lasts {seconds:.1f} s, and with a transcript it may last {most:g} s. "
            "Give one sentence, or leave the transcript out."
        )


def without_words(tokens: Tokens) -> Tokens:
    return replace(tokens, words=None, word_times=None)
