"""The most that a server takes on."""

from dataclasses import dataclass

from vocable.pipelines.model.base import ROWS


@dataclass(frozen=True)
class Limits:
    characters: int = 4096  # of each text
    upload_bytes: int = 25 * 2**20  # of a whole form
    json_bytes: int = 2**20
    clip_seconds: float = 120  # of each recording but one to transcribe
    transcription_seconds: float = 1800
    running: int = ROWS
    queue: int = 64  # requests that wait beside those
    patience_seconds: float = 60  # with a client that neither sends nor reads
