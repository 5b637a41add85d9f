"""The list that a store keeps of what its corpus had and it has not."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from vocable.data.tables import read_lines
from vocable.errors import VocableError
from vocable.files import atomic

LEFT_OUT = "left-out.jsonl"
BAD, MISALIGNED, NO_SPEECH = "bad", "misaligned", "no speech"


@dataclass(frozen=True)
class LeftOut:
    where: str
    id: str | None
    cause: str
    reason: str
    seconds: float = 0.0  # if its audio could be read

    def __str__(self) -> str:
        return f"{self.where}: {self.reason}"


def write_left_out(folder: Path, rows: Sequence[LeftOut]) -> None:
    if not rows:
        (folder / LEFT_OUT).unlink(missing_ok=True)
        return
    with atomic(folder / LEFT_OUT) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(json.dumps(asdict(row), ensure_ascii=False) + "\n" for row in rows)


def read_left_out(folder: Path) -> list[LeftOut]:
    path = folder / LEFT_OUT
    try:
        return [LeftOut(**json.loads(line)) for _, line in read_lines(path) if line.strip()] if path.exists() else []
    except (TypeError, ValueError) as error:
        raise VocableError(f"{path} is damaged. Run the same `vocable prepare` again.") from error
