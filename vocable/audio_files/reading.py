"""Reading a recording, or a stretch of one, from a file or from within an archive."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from vocable.audio_files.decoders import BLOCK_FRAMES, WIDE, Decoder, decoding
from vocable.errors import VocableError

READ_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".aif", ".aiff", ".m4a", ".mp4", ".webm")
MOST_HOURS, MOST_SAMPLES = 6, 2**31
_RATES = range(1000, 768_001)
_LOSSLESS = ("PCM_S8", "PCM_U8", "PCM_16", "PCM_24", "ULAW", "ALAW", "FLOAT", *WIDE)  # when written again
_OVERSHOOT_SECONDS = 0.5  # Lists round the end of a recording's last stretch.

Admit = Callable[[int, int, int], None]  # given the frames, sample rate and channels


class Sound(NamedTuple):
    frames: np.ndarray  # [time, channels], in float64 where float32 would round them
    sample_rate: int
    encoding: str  # libsndfile's name


@dataclass(frozen=True)
class Source:
    """Where a recording lies. If `path` is an archive, `member` names it there, and `contents` fetches it."""

    path: Path
    start: float = 0.0  # seconds
    end: float | None = None
    channel: int | None = None  # counted from 0
    member: str | None = None
    contents: Callable[[], bytes] | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.member} in {self.path}" if self.member else str(self.path)

    @property
    def part(self) -> tuple[object, ...]:
        """Which of its file's sound this is. Nothing, for all of it."""
        return (self.start, self.end, self.channel) if self.start or (self.end, self.channel) != (None, None) else ()

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for the same sound, by whatever path it is reached."""
        return str(self.path.resolve()), self.member or "", *self.part

    def check_exists(self) -> None:
        if not os.path.isfile(self.path):  # noqa: PTH113
            raise VocableError(f"There is no audio file {self.path}. Give its path relative to the list that names it.")

    def read(self, admit: Admit = lambda *_: None) -> Sound:
        """`admit` may refuse the sound by its header, or else as its length shows, before it fills the memory."""
        with self._open() as file, decoding(file, str(self)) as decoder:
            frames = self._frames(decoder, admit)
            return Sound(frames, decoder.samplerate, decoder.subtype if decoder.subtype in _LOSSLESS else "FLOAT")

    def seconds(self) -> float:
        """By the header, where that tells."""
        if self.end is not None:
            return self.end - self.start
        with self._open() as file, decoding(file, str(self)) as decoder:
            if decoder.length is not None:
                return decoder.length / decoder.samplerate - self.start
            return len(self._frames(decoder, lambda *_: None)) / decoder.samplerate

    def digest(self) -> str:
        """A hash of the bytes of the whole file or member."""
        with self._open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        try:
            with io.BytesIO(self.contents()) if self.contents else self.path.open("rb") as file:
                yield file if file.seekable() else io.BytesIO(file.read())
        except OSError as error:
            raise VocableError(f"Cannot read the audio file {self}: {error.strerror}. Check the path.") from error

    def _frames(self, decoder: Decoder, admit: Admit) -> np.ndarray:
        rate, channels = decoder.samplerate, decoder.channels

        def check(frames: int) -> None:
            admit(frames, rate, channels)
            if rate not in _RATES:
                raise VocableError(f"{self} claims a sample rate of {rate:,} Hz. Repair its header.")
            if frames > (most := min(MOST_HOURS * 3600 * rate, MOST_SAMPLES // max(1, channels))):
                raise VocableError(f"{self} lasts over {most / rate / 3600:.2g} hours, which is the limit. Cut it.")

        check(0)
        if self.channel is not None and self.channel >= channels:
            raise VocableError(f"{self} has {channels} channels, and so none numbered {self.channel} from 0.")
        first = round(self.start * rate)
        wanted = None if self.end is None else round(self.end * rate) - first
        known = [count for count in (wanted, decoder.length and decoder.length - first) if count is not None]
        if decoder.length is not None:
            check(min(known))
        blocks, count = [], 0
        # One block of the whole length spares a copy.
        size = BLOCK_FRAMES if decoder.length is None else min(known)
        for block in decoder.blocks(first, size) if size > 0 else ():
            blocks.append(block := block if wanted is None else block[: wanted - count])
            check(count := count + len(block))
            if count in known:
                break
        if (first and not count) or (wanted and wanted - count > _OVERSHOOT_SECONDS * rate):
            raise VocableError(f"{self} ends before {self.end or self.start:g} s. Give times in seconds, within it.")
        # Only Ogg's length is both exact and taken from the file's end, so only there does a shortfall mean a hole.
        if decoder.subtype in ("VORBIS", "OPUS") and count < min(known, default=0) - rate // 10:
            raise VocableError(f"The audio file {self} is damaged: a part of it cannot be decoded. Restore it.")
        if not count:
            raise VocableError(f"The audio file {self} is empty. Give a recording with at least one sample.")
        frames = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        if not np.abs([frames.min(), frames.max()]).max() <= np.finfo(np.float32).max:
            raise VocableError(f"{self} holds NaN or infinite samples. Repair it or leave it out.")
        return frames if self.channel is None else frames[:, [self.channel]]
