"""Writing audio files, piece by piece, in the format that their names give."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile
import soxr

from vocable.errors import VocableError
from vocable.files import atomic

# Suffix: libsndfile's container, its encoding, and the only sample rates that the encoding takes.
_FORMATS: dict[str, tuple[str, str, tuple[int, ...]]] = {
    ".wav": ("WAV", "PCM_16", ()),
    ".flac": ("FLAC", "PCM_16", ()),
    ".mp3": ("MP3", "MPEG_LAYER_III", (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)),
    ".ogg": ("OGG", "VORBIS", ()),
    ".opus": ("OGG", "OPUS", (8000, 12000, 16000, 24000, 48000)),
}
_DEEPEST = {"WAV": "FLOAT", "FLAC": "PCM_24"}
# The Vorbis encoder puts all that it is given on the stack, so files are written in blocks.
_BLOCK_SAMPLES = 1 << 16


class Writer(soundfile.SoundFile):
    """A file in the format of `suffix`, written piece by piece, at `rate` or else the next one up that it allows."""

    def __init__(
        self,
        target: Path | BinaryIO,
        suffix: str,
        sample_rate: int,
        channels: int = 1,
        wanted: str = "PCM_16",
        rate: int | None = None,
        **options: Any,
    ) -> None:
        container, encoding, rates = _FORMATS[suffix]
        if container in _DEEPEST:
            encoding = wanted if soundfile.check_format(container, wanted) else _DEEPEST[container]
        rate = rate or next((rate for rate in rates if rate >= sample_rate), max(rates, default=sample_rate))
        super().__init__(target, "w", rate, channels, encoding, format=container, **options)
        self._resampler = None if rate == sample_rate else soxr.ResampleStream(sample_rate, rate, channels)

    def add(self, frames: np.ndarray) -> None:
        """Take frames [time, channels] at `sample_rate`."""
        for start in range(0, len(frames), _BLOCK_SAMPLES):
            self._add_block(frames[start : start + _BLOCK_SAMPLES], last=False)

    def finish(self) -> float:
        """Close the file, and give its seconds."""
        if self._resampler:
            self._add_block(np.zeros((0, self.channels)), last=True)
        if not self.frames:  # However short a sound is, a sample of it is left.
            self.write(np.zeros((1, self.channels)))
        seconds = float(self.frames / self.samplerate)
        self.close()
        return seconds

    def _add_block(self, block: np.ndarray, last: bool) -> None:
        if self._resampler:
            block = self._resampler.resample_chunk(np.ascontiguousarray(block, np.float32), last=last)
        self.write(block if self.subtype in ("FLOAT", "DOUBLE") else block.clip(-1, 1))


def write_file(path: Path, pieces: Iterable[np.ndarray], sample_rate: int, channels: int, wanted: str) -> float:
    check_audio_path(path)
    with atomic(path) as scratch:
        scratch.touch()  # Fails with the system's own reason.
        return write_pieces(scratch, path, pieces, sample_rate, channels, wanted)


def write_pieces(
    target: Path | BinaryIO, name: Path, pieces: Iterable[np.ndarray], sample_rate: int, channels: int, wanted: str
) -> float:
    """Fill `target` in the format that the suffix of `name` gives. Returns its seconds."""
    try:
        with Writer(target, name.suffix.lower(), sample_rate, channels, wanted) as file:
            for piece in pieces:
                file.add(piece)
            return file.finish()
    except soundfile.LibsndfileError as error:
        raise VocableError(
            f"Cannot write {name} with {channels} channels at {sample_rate} Hz: {error.error_string} "
            "A .wav file takes any rate and channel count."
        ) from error


def check_audio_path(path: str | PathLike[str]) -> None:
    """Refuse a path that `Audio.save` could not write, before any work is spent on its contents."""
    path = Path(path)
    if path.suffix.lower() not in _FORMATS:
        raise VocableError(f"Cannot write audio to {path}. End the name with {_formats()}.")
    if path.is_dir():
        raise VocableError(f"Cannot write audio to {path}: it is a folder. Give a file name.")


def _formats() -> str:
    *others, last = _FORMATS
    return f"{', '.join(others)} or {last}"
