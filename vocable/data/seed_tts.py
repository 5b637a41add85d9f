"""The lists of Seed-TTS-Eval: `id|prompt's text|prompt's audio|text`, and perhaps a recording of the text."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from vocable.data.corpus.paths import locate
from vocable.data.tables import read_lines
from vocable.errors import VocableError

SUFFIX = ".lst"


class Prompted(NamedTuple):
    id: str
    prompt_text: str
    prompt: Path
    text: str


def read_seed_list(path: Path) -> Iterator[Prompted]:
    count = 0
    for number, line in read_lines(path):
        if not line.strip("|\t "):
            continue
        fields = [field.strip() for field in line.split("|")]
        recording = fields[4] if len(fields) == 5 else ""
        if len(fields) not in (4, 5) or not all(fields[:4]) or (recording and not Path(recording).suffix[1:].isalnum()):
            raise VocableError(
                f"{path}, line {number} is not id|prompt's text|prompt's audio|text. A text cannot hold a '|'."
            )
        count += 1
        yield Prompted(fields[0], fields[1], locate(fields[2], path.parent), fields[3])
    if not count:
        raise VocableError(f"{path} has no rows. Write them as id|prompt's text|prompt's audio|text.")
