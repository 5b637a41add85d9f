"""The time to a run's first step, and its memory, on a made-up store of ten million utterances and on a small one.

python benchmarks/large_store.py [--utterances N]

The large store takes 9 GB in the temporary folder.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import made_up
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from timing import apart, first_steps, peak_gigabytes

from vocable.data.shards import finish_store, write_shard
from vocable.data.store import Index, shard_path
from vocable.tokenizers import Tokenizer

ROWS = 512  # in a shard, as `prepare` makes them


def make_store(folder: Path, mimi: Tokenizer, utterances: int) -> None:
    """Every shard is a file of its own, with the same clips under new ids and speakers."""
    write_shard(first := shard_path(folder, "0"), made_up.make_examples(mimi, ROWS, 1, 5))
    with safe_open(first, "pt") as file:
        metadata, tensors = file.metadata(), load_file(first)
    names = [str(number) for number in range(-(-utterances // ROWS))]
    for name in names[1:]:
        new = {"keys": torch.randint(2**63 - 1, (ROWS,)), "speakers": torch.randint(utterances // 100, (ROWS,))}
        save_file(tensors | new, shard_path(folder, name), metadata)
    finish_store(folder, Index(mimi.name, mimi.fingerprint, "made up", {"en": ROWS * len(names)}, names))
    os.sync()
    for path in folder.iterdir():  # The run must read from the disk, as a new job does.
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def start(store: Path, tokenizer: str) -> tuple[float, float]:
    import vocable.pipelines.train  # noqa: F401  Imports are not timed.

    settings = {"tokenizer": tokenizer, "text.kind": "letters", "layouts": {"interleaved": 0, "tts": 1}}
    began = time.perf_counter()
    first_steps(1, "tiny", store, settings, "cpu")
    return time.perf_counter() - began, peak_gigabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--utterances", type=int, default=10_000_000)
    options = parser.parse_args()
    print("| utterances | until the first step is done | peak memory of the whole process |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        mimi = made_up.make_mimi(Path(folder, "mimi"))
        for utterances in (ROWS, options.utterances):
            make_store(store := Path(folder, str(utterances)), mimi, utterances)
            seconds, gigabytes = apart(start, store, mimi.name)
            print(f"| {utterances:,} | {seconds:.1f} s | {gigabytes:.2f} GB |", flush=True)


if __name__ == "__main__":
    main()
