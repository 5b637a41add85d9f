"""Chunks of sound to the bytes of one file, as they come."""

import io
from pathlib import Path

import numpy as np
import soundfile

from vocable.audio import Audio, Recording
from vocable.audio_files.writing import Writer, write_pieces
from vocable.stretch import Stretcher

MEDIA_TYPES = {"mp3": "audio/mpeg", "opus": "audio/ogg", "flac": "audio/flac", "wav": "audio/wav", "pcm": "audio/pcm"}
SIZED = ("wav", "flac")  # Their headers hold a length, which a stream cannot know.

_PCM_RATE = 24_000
_WAV_HEADER = 44
_WAV_SIZES = (slice(4, 8), slice(40, 44))
# At a constant rate, players find an mp3's length without the header that is written last.
_MP3 = {"bitrate_mode": "CONSTANT", "compression_level": 0.5}
_SET_OGG_PAGE_LATENCY, _PAGE_MILLISECONDS = 0x1302, 60.0


def as_file(recording: Recording, kind: str) -> bytes:
    """A whole recording, with its own channels and, where the format allows, its own rate and depth."""
    file, frames = io.BytesIO(), recording.frames
    write_pieces(file, Path(f"audio.{kind}"), [frames], recording.sample_rate, frames.shape[1], recording.encoding)
    return file.getvalue()


class Encoder:
    """If not `streamed`, all bytes come from `finish`, with exact headers. The samples are the same either way."""

    def __init__(self, kind: str, sample_rate: int, streamed: bool, speed: float = 1) -> None:
        self._kind, self._streamed, self._file = kind, streamed, io.BytesIO()
        self._stretcher = None if speed == 1 else Stretcher(sample_rate, 1 / speed)
        if kind == "pcm":  # It is a wav without the header.
            self._writer, self._sent = Writer(self._file, ".wav", sample_rate, rate=_PCM_RATE), _WAV_HEADER
        else:
            options: dict = _MP3 if kind == "mp3" else {}
            self._writer, self._sent = Writer(self._file, f".{kind}", sample_rate, **options), 0
        if kind == "opus":  # By default a page waits for a second of sound, and soundfile has no method to change that.
            latency = soundfile._ffi.new("double*", _PAGE_MILLISECONDS)
            soundfile._snd.sf_command(self._writer._file, _SET_OGG_PAGE_LATENCY, latency, 8)

    def push(self, audio: Audio) -> bytes:
        self._add(audio.samples[0].numpy(), last=False)
        return self._take() if self._streamed else b""

    def finish(self) -> bytes:
        self._add(np.zeros(0, np.float32), last=True)
        self._writer.finish()
        return self._take()

    def close(self) -> None:
        self._writer.close()

    def _add(self, wave: np.ndarray, last: bool) -> None:
        self._writer.add((self._stretcher.push(wave, last) if self._stretcher else wave)[:, None])

    def _take(self) -> bytes:
        with self._file.getbuffer() as written:
            data = bytearray(written[self._sent :])
        if self._kind == "wav" and self._streamed and not self._sent:
            for size in _WAV_SIZES:
                data[size] = b"\xff" * 4  # Readers take the largest size to mean "until the end".
        self._sent += len(data)
        return bytes(data)
