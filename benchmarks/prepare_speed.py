"""Time `prepare` beside its bare tokenizer, see how it grows with the rows, and how well it tells wrong transcripts.

python benchmarks/prepare_speed.py DATA [--parts throughput scale misaligned] [--tokenizer mimi] [--clips 100]

Times are the process's own, on all its threads, so that other work on the machine does not count.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from timing import apart, peak_gigabytes

import vocable
from vocable.audio_files.reading import Source
from vocable.data.corpus import read_corpus
from vocable.data.manifest import write_manifest


def spent(work, *arguments, **options):
    began = time.process_time()
    work(*arguments, **options)
    return time.process_time() - began


def throughput(rows, tokenizer, folder):
    """The bare tokenizer gets its clips decoded and resampled."""
    rate, times = tokenizer.spec.sample_rate, []
    clips = [vocable.Audio(vocable.Audio.load(row.audio).mono(rate), rate) for row in rows]
    write_manifest(data := folder / "rows.jsonl", rows)
    tokenizer.encode(clips[:4])
    for number in range(2):
        times.append([spent(tokenizer.encode, clips), spent(vocable.prepare, data, tokenizer, folder / f"{number}")])
    bare, whole = sum(clip.seconds for clip in clips) / np.min(times, 0)
    print(f"audio s/s: bare {bare:.1f}, prepare {whole:.1f}, which is {whole / bare:.1%}")


def _grow(data, out):
    prepare = vocable.prepare
    return spent(vocable.info, data), spent(prepare, data, "waveform", out, align=False), peak_gigabytes()


def scale(rows, _, folder):
    """With no tokenizer to speak of and clips of 20 ms, all that is left is the work for each row."""
    vocable.Audio.load(rows[0].audio).save(file := folder / "clip.wav")
    for count in (10_000, 100_000):
        many = (
            replace(rows[0], id=str(n), audio=Source(file, 0.5, 0.52), words=None, phones=None) for n in range(count)
        )
        write_manifest(data := folder / f"{count}.jsonl", many)
        checked, prepared, gigabytes = apart(_grow, data, folder / f"store-{count}")
        print(f"{count:,} rows: info {checked:.1f} s, prepare {prepared:.1f} s, {gigabytes:.3f} GB")


def misaligned(rows, _, folder):
    texts = {
        "their own text": [row.text for row in rows],
        "another clip's": [row.text for row in np.roll(rows, 1)],
        "four words cut": [" ".join(row.text.split()[:-4] or ["Oh"]) for row in rows],
    }
    for number, (name, own) in enumerate(texts.items()):
        changed = [replace(row, text=text, words=None) for row, text in zip(rows, own, strict=True)]
        write_manifest(data := folder / f"{number}.jsonl", [*changed, replace(rows[0], id="kept", text=None)])
        store = vocable.prepare(data, "waveform", folder / f"cleaned-{number}", align=False, drop_misaligned=True)
        print(f"with {name}: {len(store.left_out)} of {len(rows)} dropped")


def main() -> None:
    parts = {part.__name__: part for part in (throughput, scale, misaligned)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--tokenizer", default="mimi")
    parser.add_argument("--clips", type=int, default=100)
    given = parser.parse_args()
    rows, tokenizer = list(islice(read_corpus(given.data), given.clips)), vocable.load_tokenizer(given.tokenizer)
    for name in given.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](rows, tokenizer, Path(folder))


if __name__ == "__main__":
    main()
