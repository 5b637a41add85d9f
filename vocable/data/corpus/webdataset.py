"""WebDataset tars, such as Emilia's: neighbouring files whose names agree up to the first dot are one row."""

import io
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

from vocable.audio_files.reading import Source
from vocable.data.corpus.fields import Entry, Fields, attempt, json_object, known_fields
from vocable.data.corpus.paths import is_audio
from vocable.data.tables import MAX_LINE_CHARACTERS
from vocable.errors import VocableError

SUFFIXES = (".tar", ".tar.gz", ".tgz")
_KEY = re.compile(r"(?:.*/)?[^./]+(?=\.[^/]*$)")
_MOST_BYTES = 2**31


def read_tar(path: Path, prefix: str) -> Iterator[Entry]:
    try:
        with tarfile.open(path) as tar:
            for key, members in groupby(_members(tar), _key):
                row = attempt(_fields, path, tar, members, prefix + key.removeprefix("./"))
                yield f"{path}, '{key}'", row
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it lacks its end")
    except (tarfile.TarError, OSError, EOFError, ValueError, OverflowError, zlib.error) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        yield str(path), VocableError(f"The archive is damaged or cut short ({cause}). Download or copy it again.")


def _members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    while member := tar.next():
        tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
        if member.isfile() and not member.issparse() and _key(member):
            yield member


def _key(member: tarfile.TarInfo) -> str:
    return found[0] if (found := _KEY.match(member.name)) else ""


def _fields(path: Path, tar: tarfile.TarFile, members: Iterator[tarfile.TarInfo], name: str) -> Fields:
    def read(member: tarfile.TarInfo, most: int) -> bytes:
        if member.size > most:
            raise VocableError(f"{member.name} is over {most:,} bytes long.")
        return tar.extractfile(member).read()  # type: ignore[union-attr]

    row: Fields = {}
    texts: Fields = {}
    sources: list[Source] = []
    answers: list[Source] = []
    for member in members:
        kind = member.name[len(_key(member)) :].lower()
        field = "answer" if (of_answer := kind.startswith(".answer")) else "text"
        if is_audio(kind):
            contents: Callable[[], bytes] = partial(_read_at, path, member.offset_data, member.size)
            if not isinstance(tar.fileobj, io.BufferedReader):  # A compressed one cannot be entered in the middle.
                contents = partial(bytes, read(member, _MOST_BYTES))
            (answers if of_answer else sources).append(Source(path, member=member.name, contents=contents))
        elif kind.endswith(".json") and not of_answer:
            row |= known_fields(json_object(read(member, MAX_LINE_CHARACTERS)))
        elif kind.endswith((".txt", ".text")) and (field not in texts or "normalized" in kind):
            texts[field] = read(member, MAX_LINE_CHARACTERS).decode("utf-8-sig", "surrogateescape")
    if len(sources) != 1 or len(answers) > 1:
        found = f"{len(sources)} recordings" + f" and {len(answers)} of answers" * bool(answers)
        raise VocableError(f"The sample has {found}. If this is not a WebDataset, unpack it.")
    if "answer_audio" in row and not answers:
        raise VocableError("The row has 'answer_audio'. Put that recording in the sample, named as in KEY.answer.wav.")
    return {"id": name} | texts | row | {"audio": sources[0], "answer_audio": next(iter(answers), None)}


def _read_at(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(min(size, path.stat().st_size))
