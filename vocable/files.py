"""Writing without losing anything: atomic files, folders that we own, and format versions."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from vocable.errors import VocableError

PathLike = str | os.PathLike[str]

_PARTIAL = ".partial-"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Put a failure to write `path`, such as a full disk, into words."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise VocableError(f"Cannot write {path}: {getattr(error, 'strerror', None) or error}.") from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that becomes the file or new folder `path` if the block succeeds."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # A folder of its own also catches the scratch files of the library that writes.
        with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=path.parent) as folder:
            yield (scratch := Path(folder, path.name))
            for file in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
                with file.open("rb+") as written:  # Or a machine that loses power could keep the name without the data.
                    os.fsync(written.fileno())
            scratch.replace(path)


def remove_partial_files(folder: Path) -> None:
    """Clear away what a process that was killed in the middle of `atomic` left in `folder`."""
    for path in folder.glob(f"{_PARTIAL}*"):
        shutil.rmtree(path, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")  # A path may be any bytes.


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=1) + "\n")


def read_json(path: Path) -> Any:
    """Read a JSON file that Vocable wrote."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise VocableError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise VocableError(f"{path} is damaged ({error}). Restore it from a copy, or make it again.") from error


@contextmanager
def versioned_json(path: Path, supported: int) -> Iterator[dict[str, Any]]:
    """Yield the fields of a JSON file with a format version. A field that the block misses means it is damaged."""
    try:
        fields = read_json(path)
        check_format(path, fields.pop("format"), supported)
        yield fields
    except (AttributeError, KeyError, TypeError) as error:
        raise VocableError(f"{path} is damaged ({error!r}). Restore it from a copy, or make it again.") from error


def check_output_folder(folder: Path, marker: str) -> None:
    """Refuse `folder` unless it is new, empty, or was made by the command that leaves the file `marker` in it."""
    if not folder.exists() or (folder / marker).exists():
        return
    if not folder.is_dir() or any(not entry.name.startswith(_PARTIAL) for entry in folder.iterdir()):
        raise VocableError(f"{folder} exists and was not made by this command. Choose a new or empty folder.")


def check_not_input(output: Path, *inputs: PathLike | None) -> None:
    """Refuse to write over one of a command's own inputs, under any of its names."""
    if output.exists() and any(path and Path(path).exists() and output.samefile(path) for path in inputs):
        raise VocableError(f"{output} is an input of this command. Choose another path for the output.")


def check_format(path: Path, found: object, supported: int) -> None:
    """Refuse a stored file whose format version this release cannot read."""
    if str(found) != str(supported):
        raise VocableError(
            f"{path} has format version {found}, and this release of Vocable reads version {supported}. "
            "Upgrade Vocable."
        )
