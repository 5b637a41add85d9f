"""Uploaded recordings, decoded within bounds."""

from dataclasses import dataclass
from pathlib import Path

from vocable.audio import Recording
from vocable.audio_files.reading import Source
from vocable.errors import VocableError
from vocable.serve.errors import Refusal

_RATES = range(4000, 384_001)
_FULLEST_SECOND = 2 * 48_000  # samples. A bound on seconds alone would let many fast channels fill the memory.
_LOUDEST = 16  # times full scale. A file of floats may hold numbers that overflow in a model.


class TooLong(Refusal):
    """A recording lasts longer than its route allows."""


@dataclass(frozen=True)
class Upload:
    field: str
    data: bytes

    def decode(self, most_seconds: float) -> Recording:
        def admit(frames: int, rate: int, channels: int) -> None:
            if rate not in _RATES:
                raise VocableError(f"The sample rate must be from {_RATES[0]:,} to {_RATES[-1]:,} Hz. Resample it.")
            if frames > (most := most_seconds * min(rate, _FULLEST_SECOND / channels)):
                message = f"The recording lasts over {most / rate:.4g} s, which is the most allowed here. Split it."
                raise TooLong(message, self.field, code="audio_too_long")

        try:
            recording = Recording(*Source(Path(f"'{self.field}'"), contents=lambda: self.data).read(admit))
        except TooLong:
            raise
        except VocableError as error:
            raise Refusal(str(error), self.field) from error
        if max(recording.frames.max(), -recording.frames.min()) > _LOUDEST:
            raise Refusal("The samples lie far beyond full scale. Scale them to between -1 and 1.", self.field)
        return recording
