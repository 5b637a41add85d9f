"""Holding out the same recordings for every tokenizer."""

from pathlib import Path

from vocable.data.manifest import read_manifest, write_manifest
from vocable.errors import VocableError
from vocable.noise import stable_hash

_SHARE, _MOST = 0.05, 1000


def split(data: Path, folder: Path, language: str | None) -> tuple[Path, Path]:
    """Write manifests to train and to test on. All recordings of one file stay on one side."""
    files = {stable_hash("test", row.id): row.audio.resolve() for row in read_manifest(data, language) if row.text}
    held_out = {files[key] for key in sorted(files)[: min(_MOST, max(1, round(_SHARE * len(files))))]}
    if len({*files.values()} - held_out) < 1:
        raise VocableError(f"{data} has too few recordings with text to hold some out. Give more, or --test.")
    paths = folder / "data" / "train.jsonl", folder / "data" / "test.jsonl"
    for path, tests in zip(paths, (False, True), strict=True):
        rows = (row for row in read_manifest(data, language) if (row.audio.resolve() in held_out) == tests)
        write_manifest(path, (row for row in rows if row.text or not tests))
    return paths
