"""Sound in memory, at any rate and channel count."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path

import numpy as np
import soxr
import torch
from torch import Tensor

from vocable.audio_files.reading import Source
from vocable.audio_files.writing import write_file
from vocable.errors import VocableError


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
    def load(cls, path: str | PathLike[str] | Source) -> "Audio":
        return Recording.load(path).audio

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
    def load(cls, path: str | PathLike[str] | Source) -> "Recording":
        return cls(*(path if isinstance(path, Source) else Source(Path(path))).read())

    @cached_property
    def audio(self) -> Audio:
        return Audio(self.frames.T, self.sample_rate)

    def save(self, path: str | PathLike[str]) -> None:
        if not self.frames.size:
            raise VocableError(f"Cannot write {path}: the audio is empty.")
        write_file(Path(path), [self.frames], self.sample_rate, self.frames.shape[1], self.encoding)


def save_pieces(pieces: Iterable[Audio], path: str | PathLike[str], sample_rate: int) -> float:
    """`Audio.save` for mono sound that is made piece by piece, and is never in memory whole. Returns its seconds."""
    return write_file(Path(path), (piece.samples.T.numpy() for piece in pieces), sample_rate, 1, "PCM_16")


AudioLike = Audio | str | PathLike[str] | Source


def as_audio(audio: AudioLike) -> Audio:
    """The given audio or the contents of the given file, with at least one sample."""
    if isinstance(audio, str | PathLike | Source):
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


def _resample(frames: Tensor, source_rate: int, target_rate: int) -> Tensor:
    """However short a sound is, a sample of it is left."""
    if source_rate == target_rate or not len(frames):
        return frames
    shortest = -(-source_rate // target_rate)
    if len(frames) < shortest:
        frames = torch.cat([frames, frames.new_zeros(shortest - len(frames))])
    return torch.from_numpy(soxr.resample(frames.numpy(), source_rate, target_rate))
