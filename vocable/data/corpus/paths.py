"""Finding the file that a list means, which may have been written on another system or in another folder."""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from vocable.audio_files.reading import READ_SUFFIXES, Source
from vocable.errors import VocableError

_LONGEST = 4096
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[/\\]|\\\\")
# Commands that only turn one file into WAV, and so say which file to read. FILE stands for it.
_CONVERSIONS = re.compile(
    r"cat FILE"
    r"|flac( -[cds]+| --(stdout|decode|silent))+ FILE"
    r"|sph2pipe( -f (wav|rif)| -p| -c (?P<channel>[12]))* FILE"
    r"|sox( -t \w+)? FILE( -[trb] \w+| -c 1| -e signed(-integer)?)* -( rate( -[hv])? \w+)?"
    r"|ffmpeg( -y| -nostdin| -(v|loglevel) \w+)* -i FILE( -a[rb] \w+| -ac 1| -acodec pcm_s16le| -f wav)* (-|pipe:1)"
)


def is_audio(name: str) -> bool:
    return name.lower().endswith(READ_SUFFIXES)


def recipe_folders(folder: Path) -> list[Path]:
    """Kaldi's and Lhotse's paths start from the recipe's folder, in which a list usually lies in data/NAME."""
    return [Path(), *folder.resolve().parents[:2]]


def locate(written: str, folder: Path, others: Sequence[Path] = ()) -> Path:
    """The file that `written` names from `folder`, or else from `others`. If there is none, where it should be."""
    if "\0" in written or len(written) > _LONGEST:
        raise VocableError(f"{written[:60]!a} cannot be the path of a file.")
    if re.match(r"\w\w+://", written):
        raise VocableError(f"{written} is not on this machine. Download it, and give its path.")
    # Unlike Path's, this test takes a name that is too long for one that is missing.
    found = (each for each in _candidates(written, folder, others) if os.path.isfile(each))  # noqa: PTH113
    return next(found, None) or folder / written.replace("\\", "/")


def _candidates(written: str, folder: Path, others: Sequence[Path]) -> Iterator[Path]:
    yield folder / written
    slashed = written.replace("\\", "/")
    # macOS stores accents apart from their letters.
    forms = dict.fromkeys([slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))])
    yield from (base / form for base in (folder, *others) for form in forms)
    if _WINDOWS_ROOT.match(written):
        # The corpus was copied with its list. A file's name alone could be that of another folder's file.
        *folders, name = slashed.split("/")[1:]
        yield from (folder.joinpath(*folders[first:], name) for first in range(len(folders)))
        if not folders or folders[-1] == folder.resolve().name:
            yield folder / name


def command_source(command: str, folder: Path, others: Sequence[Path] = ()) -> Source:
    """The file that a shell command converts. The command is never run."""
    try:
        program, *words = shlex.split(command[:_LONGEST].removesuffix("|"))
    except ValueError:
        program, words = "", []
    shape = " ".join([Path(program).name, *("FILE" if is_audio(word) else word for word in words)])
    if not (found := _CONVERSIONS.fullmatch(shape)) or sum(map(is_audio, words)) != 1:
        raise VocableError(
            f"The audio is the output of {command[:80]!r}, and commands are never run. Save it, and give its path."
        )
    channel = int(found["channel"]) - 1 if found["channel"] else None
    return Source(locate(next(filter(is_audio, words)), folder, others), channel=channel)
