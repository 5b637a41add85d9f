"""A recording as a model's methods take it: sound, or tokens that stand in for it."""

from os import PathLike
from pathlib import Path

from vocable.audio import Audio, AudioLike
from vocable.errors import VocableError
from vocable.tokens import Tokens

Clip = AudioLike | Tokens
Piece = tuple[float, Audio | Tokens]  # of a recording, with the second at which it starts


def is_saved(voice: Clip) -> bool:
    """Whether a voice is tokens, or a file of them."""
    return isinstance(voice, Tokens) or (
        isinstance(voice, str | PathLike) and Path(voice).suffix.lower() == ".safetensors"
    )


def no_speech(recording: Clip) -> VocableError:
    return VocableError(f"{name_of(recording)} holds no speech, only silence or noise. Record it again.")


def name_of(recording: Clip) -> str:
    return "The recording" if isinstance(recording, Audio | Tokens) else str(recording)
