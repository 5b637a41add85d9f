"""Sound in memory, and in files of any rate and channel count."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile
import soxr
import torch
from torch import Tensor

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
AUDIO_SUFFIXES = tuple(_FORMATS)
_WIDE = ("PCM_32", "DOUBLE")
_LOSSLESS = ("PCM_S8", "PCM_U8", "PCM_16", "PCM_24", "ULAW", "ALAW", "FLOAT", *_WIDE)  # when written again
_DEEPEST = {"WAV": "FLOAT", "FLAC": "PCM_24"}
# The Vorbis encoder puts all that it is given on the stack, so files are written in blocks.
_BLOCK_SAMPLES = 1 << 16
_UNKNOWN_LENGTH = 2**63 - 1  # what libsndfile says of a file that was written as a stream

Admit = Callable[[int, int, int], None]  # given a file's frames, sample rate and channels


@dataclass(frozen=True, eq=False, init=False)
class Audio:
    """Finite float32 `samples` [channels, time] on the CPU, with full scale at 1."""

    samples: Tensor
    sample_rate: int

    def __init__(self, samples: Tensor | np.ndarray, sample_rate: int) -> None:
        if not isinstance(sample_rate, Integral) or sample_rate <= 0:
            raise VocableError(f"The sample rate must be a positive whole number, not {sample_rate!r}.")
        object.__setattr__(self, "samples", torch.atleast_2d(as_samples(samples)))
        object.__setattr__(self, "sample_rate", int(sample_rate))
        shape = self.samples.shape
        if len(shape) > 2 or shape[0] == 0 or (shape[0] > 64 and shape[0] > shape[1]):
            raise VocableError(f"Audio samples must have the shape [time] or [channels, time], not {list(shape)}.")

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Audio":
        return Recording.load(Path(path)).audio

    @property
    def seconds(self) -> float:
        return self.samples.shape[1] / self.sample_rate

    @property
    def silent(self) -> bool:
        """Whether it stays below -46 dB of full scale, which is too faint for speech."""
        return not self.samples.numel() or float(max(self.samples.max(), -self.samples.min())) < 0.005

    def mono(self, sample_rate: int) -> Tensor:
        """The mean of the channels at `sample_rate`, [time]."""
        return _resample(
            self.samples.mean(0) if len(self.samples) > 1 else self.samples[0], self.sample_rate, sample_rate
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write in the format that the suffix names, clipped to full scale, at the next rate up that it allows."""
        Recording(self.samples.T.numpy(), self.sample_rate, "PCM_16").save(path)


@dataclass(frozen=True, eq=False)
class Recording:
    """Sound as a file has it, so that saving it again loses nothing."""

    frames: np.ndarray  # [time, channels], in float64 where float32 would round them
    sample_rate: int
    encoding: str  # libsndfile's name

    @classmethod
    def of(cls, audio: Audio) -> "Recording":
        return cls(audio.samples.T.numpy(), audio.sample_rate, "FLOAT")

    @classmethod
    def load(cls, path: Path) -> "Recording":
        try:
            # Opened here first because libsndfile calls every failure of the system a "System error".
            path.open("rb").close()
            return cls.read(path, str(path), path.stat().st_size)
        except OSError as error:
            raise VocableError(f"Cannot read the audio file {path}: {error.strerror}. Check the path.") from error

    @classmethod
    def read(cls, source: Path | BinaryIO, name: str, size: int, admit: Admit = lambda *_: None) -> "Recording":
        """`admit` may refuse the file by its header, or else as its length shows, before it fills the memory."""
        try:
            with _Reader(source) as file:
                frames = file.read_all(admit)
                recording = cls(frames, file.samplerate, file.subtype if file.subtype in _LOSSLESS else "FLOAT")
        except (soundfile.SoundFileError, TypeError, ValueError) as error:
            cause = "it is damaged or in an unknown format" if size else "it is empty"
            raise VocableError(f"Cannot read the audio file {name}: {cause}. Give a file in {_formats()}.") from error
        if not len(frames):
            raise VocableError(f"The audio file {name} is empty. Give a recording with at least one sample.")
        try:
            _ = recording.audio
        except VocableError as error:
            raise VocableError(f"Cannot use {name}. {error}") from error
        return recording

    @cached_property
    def audio(self) -> Audio:
        return Audio(self.frames.T, self.sample_rate)

    def save(self, path: str | PathLike[str]) -> None:
        if not self.frames.size:
            raise VocableError(f"Cannot write {path}: the audio is empty.")
        _write(Path(path), [self.frames], self.sample_rate, self.frames.shape[1], self.encoding)


class _Reader(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after each read, which fails at the end of a file of unknown length."""
        return False

    def read_all(self, admit: Admit) -> np.ndarray:
        dtype = "float64" if self.subtype in _WIDE else "float32"
        if self.frames != _UNKNOWN_LENGTH:
            admit(self.frames, self.samplerate, self.channels)
            return self.read(self.frames, dtype, always_2d=True)
        blocks, frames = [np.zeros((0, self.channels), dtype)], 0
        while len(block := self.read(_BLOCK_SAMPLES, dtype, always_2d=True)):
            admit(frames := frames + len(block), self.samplerate, self.channels)
            blocks.append(block)
        return np.concatenate(blocks)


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


def save_pieces(pieces: Iterable[Audio], path: str | PathLike[str], sample_rate: int) -> float:
    """`Audio.save` for mono sound that is made piece by piece, and is never in memory whole. Returns its seconds."""
    return _write(Path(path), (piece.samples.T.numpy() for piece in pieces), sample_rate, 1, "PCM_16")


def _write(path: Path, pieces: Iterable[np.ndarray], sample_rate: int, channels: int, wanted: str) -> float:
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


AudioLike = Audio | str | PathLike[str]


def as_audio(audio: AudioLike) -> Audio:
    """The given audio or the contents of the given file, with at least one sample."""
    if isinstance(audio, str | PathLike):
        return Audio.load(audio)
    if not isinstance(audio, Audio):
        raise VocableError(
            f"Expected a path or an Audio, not {type(audio).__name__}. Wrap samples as Audio(samples, sample_rate)."
        )
    if not audio.samples.numel():
        raise VocableError("The audio is empty. Give a recording with at least one sample.")
    return audio


def as_samples(samples: Tensor | np.ndarray) -> Tensor:
    """Finite floating-point samples of any shape as a float32 CPU tensor."""
    if not isinstance(samples, Tensor):
        # Torch takes neither read-only arrays nor negative strides.
        samples = torch.from_numpy(np.require(samples, requirements=["C", "W"]))
    if not samples.is_floating_point():
        raise VocableError(f"Audio samples must be floats, not {samples.dtype}. Scale them to between -1 and 1.")
    samples = samples.detach().to("cpu", torch.float32)
    if not np.isfinite(samples.numpy()).all():
        raise VocableError("The audio holds NaN or infinite samples. Repair it or leave it out.")
    return samples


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


def _resample(frames: Tensor, source_rate: int, target_rate: int) -> Tensor:
    """However short a sound is, a sample of it is left."""
    if source_rate == target_rate or not len(frames):
        return frames
    shortest = -(-source_rate // target_rate)
    if len(frames) < shortest:
        frames = torch.cat([frames, frames.new_zeros(shortest - len(frames))])
    return torch.from_numpy(soxr.resample(frames.numpy(), source_rate, target_rate))
