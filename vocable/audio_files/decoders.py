"""An open audio file, by libsndfile or, for M4A and WebM, by PyAV."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

import numpy as np
import soundfile

from vocable.audio_files.headers import is_chained, mended
from vocable.errors import VocableError, import_extra

BLOCK_FRAMES = 1 << 16
WIDE = ("PCM_32", "DOUBLE")  # encodings that float32 would round
_UNKNOWN_LENGTH = 2**63 - 1  # what libsndfile says of a file that was written as a stream
_RUN_UP_SECONDS = 0.5  # A lossy decoder needs some sound before the place that it seeks.


class Decoder(Protocol):
    samplerate: int
    channels: int
    subtype: str  # libsndfile's name for the encoding

    @property
    def length(self) -> int | None:
        """In frames, if the header tells."""

    def blocks(self, start: int, size: int) -> Iterator[np.ndarray]:
        """Frames [time, channels] from the frame `start` on, preferably `size` at a time."""


@contextmanager
def decoding(file: BinaryIO, name: str) -> Iterator[Decoder]:
    """The format is told by the contents, since names are often wrong. Its failures are put in words."""
    head, _ = file.read(1024), file.seek(0)
    damaged = f"Cannot read the audio file {name}: it is {'damaged or in an unknown format' if head else 'empty'}."
    damaged += " Give a WAV, FLAC, MP3, Ogg, Opus, SPHERE, M4A or WebM file."
    if head.startswith(b"NIST") and b"shorten" in head:
        raise VocableError(f"The SPHERE file {name} is compressed with Shorten. Convert it with sph2pipe.")
    if head.startswith(b"OggS") and is_chained(file):
        raise VocableError(f"The Ogg file {name} has several streams, as if files were joined. Convert it to one.")
    if container := "mov" if head[4:8] == b"ftyp" else "matroska" if head[:4] == b"\x1a\x45\xdf\xa3" else None:
        av = import_extra("av", "media", f"The M4A or WebM file {name}")
        try:
            # With the container named, FFmpeg never takes the file for a playlist of other files.
            with av.open(file, "r", container) as opened:
                if not (opened.streams.audio and (codec := opened.streams.audio[0].codec_context)):
                    raise VocableError(f"The file {name} has no sound that can be decoded.")
                yield _Media(av, opened, codec.sample_rate, codec.channels)
        except (av.FFmpegError, ValueError) as error:
            raise VocableError(damaged) from error
        return
    try:
        # By its name, libsndfile reads a file without calling back into Python.
        with _SoundFile(mended(file) or (os.fsencode(file.name) if hasattr(file, "name") else file)) as opened:
            yield opened
    except (soundfile.SoundFileError, TypeError, ValueError) as error:
        raise VocableError(damaged) from error


class _SoundFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after each read, which fails at the end of a file of unknown length."""
        return False

    @property
    def length(self) -> int | None:
        return None if self.frames == _UNKNOWN_LENGTH else self.frames

    def blocks(self, start: int, size: int) -> Iterator[np.ndarray]:
        # A mended FLAC's frames may be numbered wrongly, and seeking goes by their numbers.
        if start and not (self.length is None and isinstance(self.name, io.BytesIO)):
            start -= self.seek(start)
        while len(block := self.read(size, "float64" if self.subtype in WIDE else "float32", always_2d=True)):
            if start < len(block):  # An empty view would keep its block in memory.
                yield block[start:]
            start = max(0, start - len(block))


@dataclass
class _Media:
    av: Any
    container: Any
    samplerate: int
    channels: int
    subtype = "FLOAT"
    length = None

    def blocks(self, start: int, size: int) -> Iterator[np.ndarray]:
        stream, planar = self.container.streams.audio[0], self.av.AudioResampler("fltp", rate=self.samplerate)
        origin, place = stream.start_time or 0, None
        if seeks := start > _RUN_UP_SECONDS * self.samplerate:
            time = (start / self.samplerate - _RUN_UP_SECONDS) / stream.time_base
            self.container.seek(origin + int(time), stream=stream)
        for decoded in self.container.decode(stream):
            if place is None:
                place = round(((decoded.pts or 0) - origin) * stream.time_base * self.samplerate) if seeks else 0
            for frame in planar.resample(decoded):
                yield frame.to_ndarray().T[max(0, start - place) :]
                place += frame.samples
