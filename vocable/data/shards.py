"""Writing a store: its shards, and then the columns that join them."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from vocable.data.example import Example
from vocable.data.left_out import LeftOut
from vocable.data.store import COLUMNS, Index, columns_path, read_column, reading, shard_path, speaker_key
from vocable.files import atomic, remove_partial_files
from vocable.noise import stable_hash
from vocable.text import split_words
from vocable.tokens import Tokens

_MARKS = ("characters", "phones")
_WITNESSES = 3  # for each trait, so that one is left when others are held out or too long


class Changes(NamedTuple):
    """How a shard differs from its rows."""

    left_out: list[LeftOut]
    gained: dict[str, int]  # utterances in each language, by splitting or, below zero, by leaving out


def write_shard(
    path: Path, examples: Sequence[Example], left_out: Sequence[LeftOut] = (), gained: Mapping[str, int] | None = None
) -> None:
    """Steps lie end to end, and so do the rows' JSON descriptions; what a sampler needs has columns of its own."""
    rows = [json.dumps(_describe(example), ensure_ascii=False).encode() for example in examples]
    tensors = {
        "keys": torch.tensor([stable_hash(example.id) for example in examples], dtype=torch.int64),
        "speakers": torch.tensor([speaker_key(example.speaker) for example in examples], dtype=torch.int64),
        "sounds": torch.tensor([example.sound for example in examples], dtype=torch.int64),
        "copies": torch.tensor([example.copy for example in examples], dtype=torch.int16),
        "seconds": torch.tensor(
            [e.seconds + (e.answer.seconds if e.answer else 0) for e in examples], dtype=torch.float32
        ),
        "offsets": torch.tensor([0, *(sum(each.steps for each in e.recordings) for e in examples)]).cumsum(0),
        "row_offsets": torch.tensor([0, *map(len, rows)]).cumsum(0),
        "rows": torch.from_numpy(np.frombuffer(bytearray().join(rows), np.uint8)),
    }
    recordings = [tokens for example in examples for tokens in example.recordings]
    if codes := [tokens.codes for tokens in recordings if tokens.codes is not None]:
        # Latents follow from codes by `dequantize`, and would take a hundred times the space.
        joined = torch.cat(codes)
        tensors["codes"] = joined.short() if joined.max() < 2**15 else joined.int()
    elif recordings:
        joined = torch.cat([tokens.latents for tokens in recordings if tokens.latents is not None])
        tensors["latents"] = half if torch.equal(half := joined.half(), joined) else joined
    if deviations := [tokens.deviation for tokens in recordings if tokens.deviation is not None]:
        tensors["deviation"] = torch.cat(deviations).bfloat16()  # Two digits are plenty for the size of a noise.
    firsts: dict[str, int] = {}
    for row, example in enumerate(examples):
        if not example.copy:
            firsts |= dict.fromkeys(_traits(example) - firsts.keys(), row)
    notes = {"traits": json.dumps(firsts, sort_keys=True)}
    if left_out or any((gained or {}).values()):
        notes["changes"] = json.dumps([[*map(asdict, left_out)], gained or {}])
    with atomic(path) as scratch:
        save_file(tensors, scratch, notes)


def read_changes(path: Path) -> Changes:
    with reading(path.parent), safe_open(path, "pt") as shard:
        left_out, gained = json.loads(shard.metadata().get("changes", "[[], {}]"))
    return Changes([LeftOut(**row) for row in left_out], gained)


def finish_store(folder: Path, index: Index) -> None:
    """Gather the columns of the shards that `index` lists, mark it complete, and delete what it no longer uses."""
    paths, joined = [shard_path(folder, name) for name in index.shards], columns_path(folder, index)
    if not joined.exists():
        witnesses: dict[str, list[int]] = defaultdict(list)
        parts, starts = defaultdict(list), [0]
        for path in paths:
            with reading(folder), safe_open(path, "pt") as shard:
                for name in COLUMNS:
                    parts[name].append(read_column(shard, name).clone())
                for trait, row in json.loads(shard.metadata()["traits"]).items():
                    if len(witnesses[trait]) < _WITNESSES:
                        witnesses[trait].append(starts[-1] + row)
            starts.append(starts[-1] + len(parts["keys"][-1]))
        columns = {name: torch.cat(parts[name]) for name in COLUMNS}
        columns["by_speaker"] = columns["speakers"].argsort(stable=True).int()
        columns["witnesses"] = torch.tensor(sorted({row for rows in witnesses.values() for row in rows}))
        columns["starts"], columns["bytes"] = torch.tensor(starts), torch.tensor([p.stat().st_size for p in paths])
        with atomic(joined) as scratch:
            save_file(columns, scratch)
    index.complete = True
    index.write(folder)
    for stale in {*folder.glob("shard-*.safetensors"), *folder.glob("columns-*.safetensors")} - {*paths, joined}:
        stale.unlink()
    remove_partial_files(folder)


def _traits(example: Example) -> set[str]:
    """What about an example can matter to a whole run, however rare: its characters and labels, and what it lacks."""
    words = example.tokens.words
    if words is None:
        lack = "no times" if split_words(example.text or "", example.language) else "no words"
    else:
        lack = "too few steps" if len(words) > example.tokens.steps else "nothing"
    labels = {f"{kind} {label}" for kind in _MARKS for _, _, label in getattr(example, kind)}
    if answer := example.answer:
        labels.add(
            "written answer" if not answer.tokens else "timed answer" if answer.tokens.words else "spoken answer"
        )
    return labels | {f"{example.language} {trait}" for trait in {*"".join(example.texts), lack}}


def _describe(example: Example) -> dict[str, Any]:
    marks = {kind: [(round(a, 4), round(b, 4), label) for a, b, label in getattr(example, kind)] for kind in _MARKS}
    about = {"id": example.id, "text": example.text, "speaker": example.speaker, "language": example.language}
    row = {kind: each for kind, each in marks.items() if each} | about | _describe_tokens(example.tokens)
    row |= {"labels": dict(example.labels)} if example.labels else {}
    if answer := example.answer:
        spoken = _describe_tokens(answer.tokens) | {"steps": answer.tokens.steps} if answer.tokens else {}
        row["answer"] = {"texts": list(answer.texts), "seconds": answer.seconds, **spoken}
    return row


def _describe_tokens(tokens: Tokens) -> dict[str, Any]:
    voice = {} if tokens.speaker is None else {"voice": tokens.speaker.tolist()}
    times = None if tokens.word_times is None else tokens.word_times.double().round(decimals=4).tolist()
    return voice | {"num_samples": tokens.num_samples, "words": tokens.words, "word_times": times}
