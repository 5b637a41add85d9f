"""What a corpus holds and what is wrong with it, found by reading all of it."""

import os
from array import array
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from vocable.data.corpus import read_rows
from vocable.data.corpus.fields import attempt
from vocable.data.manifest import BadRow, Utterance
from vocable.errors import VocableError

_CHUNK = 256  # rows


def survey(data: Path, language: str | None) -> dict[str, Any]:
    seconds, speakers, languages, counts, bad = array("d"), set(), Counter[str](), Counter[str](), []
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for rows in batched(read_rows(data, language), _CHUNK):
            for row, found in zip(rows, pool.map(lambda row: attempt(_seconds, row), rows), strict=True):
                if isinstance(row, BadRow) or isinstance(found, VocableError):
                    bad.append(f"{row.where}: {found}")
                    continue
                seconds.append(found)
                speakers.add(row.speaker)
                languages[row.language] += 1
                counts.update(with_text=row.text is not None, with_word_times=row.words is not None)
    sizes = describe_corpus(np.array(seconds), len(speakers - {None}), dict(languages))
    return sizes | {key: int(counts[key]) for key in ("with_text", "with_word_times")} | {"bad_rows": bad}


def describe_corpus(seconds: np.ndarray, speakers: int, languages: dict[str, int]) -> dict[str, Any]:
    lengths = np.percentile(seconds, [0, 50, 100]).tolist() if len(seconds) else [0.0] * 3
    return {
        "utterances": len(seconds),
        "hours": float(seconds.sum(dtype=np.float64)) / 3600,
        **dict(zip(("shortest_seconds", "median_seconds", "longest_seconds"), lengths, strict=True)),
        "speakers": speakers,
        "languages": languages,
    }


def _seconds(row: Utterance | BadRow) -> float:
    """A header alone would not show that a file is damaged."""
    if isinstance(row, BadRow):
        raise VocableError(row.reason)
    if answer := row.spoken_answer:
        _seconds(answer)
    sound = row.audio.read()
    row.check_times(seconds := len(sound.frames) / sound.sample_rate, fine=True)
    return seconds
