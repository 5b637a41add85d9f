"""A Kaldi data folder: `wav.scp`, and perhaps `segments`, `text`, `utt2spk` and `utt2lang`."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from vocable.audio_files.reading import Source
from vocable.data.corpus.fields import Entry, Fields, attempt, seconds, stretch
from vocable.data.corpus.ledger import Ledger
from vocable.data.corpus.paths import command_source, locate, recipe_folders
from vocable.data.tables import read_lines
from vocable.errors import VocableError

RECORDINGS = "wav.scp"
_TABLES = {"text": "text", "speaker": "utt2spk", "language": "utt2lang"}


def read_keyed(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each line's place, first word and rest."""
    for number, line in read_lines(path):
        if parts := line.split(None, 1):
            yield f"{path}, line {number}", parts[0], "".join(parts[1:]).strip()


def read_kaldi(folder: Path) -> Iterator[Entry]:
    others, cut = recipe_folders(folder), (folder / "segments").is_file()

    def source(written: str) -> Source:
        if written.endswith("|"):
            return command_source(written, folder, others)
        if not written or re.search(r"\.ark:\d+", written):
            raise VocableError(f"{written!r} is not an audio file. Give the path of one.")
        return Source(locate(written, folder, others))

    def segment(written: str) -> Source:
        if len(parts := written.split()) not in (3, 4):
            raise VocableError("A segment is an id, a recording, a start and an end, with spaces between them.")
        if (recording := tables["audio"].get(parts[0])) is None:
            raise VocableError(f"The recording '{parts[0]}' is not in {RECORDINGS}. Add it.")
        end = None if re.fullmatch(r"-1(\.0*)?", parts[2]) else seconds(parts[2], "end")
        return stretch(source(recording), seconds(parts[1], "start"), end, *parts[3:])

    def fields(name: str, written: str) -> Fields:
        about = {key: table.pop(name) for key, table in tables.items() if key != "audio"}
        return about | {"id": name, "audio": segment(written) if cut else source(written)}

    with ExitStack() as stack:
        tables: dict[str, Ledger] = {}
        for key, file in (_TABLES | ({"audio": RECORDINGS} if cut else {})).items():
            if (folder / file).is_file():
                tables[key] = stack.enter_context(Ledger())
                for where, name, rest in read_keyed(folder / file):
                    if not tables[key].add(name, rest):
                        yield where, VocableError(f"The id '{name}' is on an earlier line too. Rename or delete one.")
        listed = folder / ("segments" if cut else RECORDINGS)
        for where, name, rest in read_keyed(listed):
            yield where, attempt(fields, name, rest)
        for name in tables.get("text", ()):
            yield f"{folder / 'text'}, '{name}'", VocableError(f"This id is not in {listed.name}. Add or delete it.")
