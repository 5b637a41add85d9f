"""Holding out the same recordings for every tokenizer."""

from collections import defaultdict
from pathlib import Path

from vocable.data.corpus import read_corpus
from vocable.data.manifest import write_manifest
from vocable.errors import VocableError
from vocable.files import check_not_input
from vocable.noise import stable_hash

_SHARE, _MOST = 0.05, 1000

Sound = tuple[object, ...]  # the identity of a recording


def split(data: Path, folder: Path, language: str | None) -> tuple[Path, Path]:
    """Write manifests to train and to test on. All rows of one recording stay on one side."""
    paths = folder / "data" / "train.jsonl", folder / "data" / "test.jsonl"
    for path in paths:
        check_not_input(path, data)
    rows = read_corpus(data, language)
    held_out = _chosen(sorted((stable_hash("test", r.id), r.speaker or "", r.audio.identity) for r in rows if r.text))
    if not held_out:
        raise VocableError(f"{data} has too few recordings with text to hold some out. Give more, or --test.")
    for path, tests in zip(paths, (False, True), strict=True):
        own = (row for row in read_corpus(data, language) if (row.audio.identity in held_out) == tests)
        write_manifest(path, (row for row in own if row.text or not tests))
    return paths


def _chosen(rows: list[tuple[int, str, Sound]]) -> set[Sound]:
    """A speaker's recordings go in twos, so that each has the other as its voice prompt."""
    waiting: dict[str, list[Sound]] = defaultdict(list)
    for _, speaker, file in reversed(rows):
        waiting[speaker].append(file)
    chosen, wanted = set[Sound](), min(_MOST, max(1, round(_SHARE * len(rows))))
    for _, speaker, _ in rows:
        if len(chosen) >= wanted:
            break
        chosen.update(waiting[speaker].pop() for _ in waiting[speaker][: 2 if speaker else 1])
    return chosen if any(file not in chosen for _, _, file in rows) else set()
