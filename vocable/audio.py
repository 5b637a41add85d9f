"""Sound in memory, and in files of any rate and channel count."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path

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
_WIDE = ("PCM_32", "DOUBLE")
_LOSSLESS = ("PCM_S8", "PCM_U8", "PCM_16", "PCM_24", "ULAW", "ALAW", "FLOAT", *_WIDE)  # when written again
_DEEPEST = {"WAV": "FLOAT", "FLAC": "PCM_24"}
# The Vorbis encoder puts all that it is given on the stack, so files are written in blocks.
_BLOCK_SAMPLES = 1 << 16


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
            with soundfile.SoundFile(path) as file:
                frames = file.read(file.frames, "float64" if file.subtype in _WIDE else "float32", always_2d=True)
                recording = cls(frames, file.samplerate, file.subtype if file.subtype in _LOSSLESS else "FLOAT")
        except OSError as error:
            raise VocableError(f"Cannot read the audio file {path}: {error.strerror}. Check the path.") from error
        except (soundfile.SoundFileError, TypeError, ValueError) as error:
            cause = "it is damaged or in an unknown format" if path.stat().st_size else "it is empty"
            raise VocableError(f"Cannot read the audio file {path}: {cause}. Give a file in {_formats()}.") from error
        if not len(frames):
            raise VocableError(f"The audio file {path} is empty. Give a recording with at least one sample.")
        try:
            _ = recording.audio
        except VocableError as error:
            raise VocableError(f"Cannot use {path}. {error}") from error
        return recording

    @cached_property
    def audio(self) -> Audio:
        return Audio(self.frames.T, self.sample_rate)

    def save(self, path: str | PathLike[str]) -> None:
        if not self.frames.size:
            raise VocableError(f"Cannot write {path}: the audio is empty.")
        _write(Path(path), [self.frames], self.sample_rate, self.frames.shape[1], self.encoding)


def save_pieces(pieces: Iterable[Audio], path: str | PathLike[str], sample_rate: int) -> float:
    """`Audio.save` for mono sound that is made piece by piece, and is never in memory whole. Returns its seconds."""
    return _write(Path(path), (piece.samples.T.numpy() for piece in pieces), sample_rate, 1, "PCM_16")


def _write(path: Path, pieces: Iterable[np.ndarray], sample_rate: int, channels: int, wanted: str) -> float:
    check_audio_path(path)
    container, encoding, rates = _FORMATS[path.suffix.lower()]
    if container in _DEEPEST:
        encoding = wanted if soundfile.check_format(container, wanted) else _DEEPEST[container]
    rate = next((rate for rate in rates if rate >= sample_rate), max(rates, default=sample_rate))
    blocks = (
        piece[start : start + _BLOCK_SAMPLES] for piece in pieces for start in range(0, len(piece), _BLOCK_SAMPLES)
    )
    with atomic(path) as scratch:
        scratch.touch()  # Fails with the system's own reason.
        try:
            with soundfile.SoundFile(scratch, "w", rate, channels, encoding, format=container) as file:
                for block in blocks if rate == sample_rate else _resampled(blocks, sample_rate, rate, channels):
                    file.write(block if encoding in ("FLOAT", "DOUBLE") else block.clip(-1, 1))
                if not file.frames:  # However short a sound is, a sample of it is left.
                    file.write(np.zeros((1, channels)))
                return float(file.frames / rate)
        except soundfile.LibsndfileError as error:
            raise VocableError(
                f"Cannot write {path} with {channels} channels at {rate} Hz: {error.error_string} "
                "A .wav file takes any rate and channel count."
            ) from error


def _resampled(blocks: Iterable[np.ndarray], source_rate: int, target_rate: int, channels: int) -> Iterator[np.ndarray]:
    stream = soxr.ResampleStream(source_rate, target_rate, channels)
    yield from (stream.resample_chunk(np.ascontiguousarray(block, np.float32)) for block in blocks)
    yield stream.resample_chunk(np.zeros((0, channels), np.float32), last=True)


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
