"""Time every command, on a small and a large input, from the shell and from Python with its model loaded.

python benchmarks/commands.py MODEL TASLM DATA [--only speak encode]

MODEL speaks and transcribes on Mimi, and takes a voice. DATA has at least 30 sentences, with word times.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from itertools import islice
from pathlib import Path

import torch

import vocable
from vocable.data.corpus import read_corpus
from vocable.data.manifest import write_manifest

JUDGES = ["none", "words=openai/whisper-base"]
JUDGED = [part for judge in JUDGES for part in ("--judge", judge)]


def cases(names, models, size):
    """Each command's arguments, and its twin in Python. They read the files of `size`, and write under `out`."""
    (name, taslm_name), (model, taslm), mimi = names, models, models[0].tokenizer
    data, clip, tokens, few = f"{size}.jsonl", f"{size}.wav", f"{size}.safetensors", f"few-{size}.jsonl"
    text, wav, steps = Path(f"{size}.txt").read_text(), "out/a.wav", {"small": 1, "large": 30}[size]
    words, edited = steps + 3, f"{text} Thank you."
    short = {"train.steps": steps, "train.samples": 0}
    pairs = [f"{key}={value}" for key, value in short.items()]
    return {
        "info": ([data], lambda: vocable.info(data)),
        "prepare": ([data, "--tokenizer", "mimi", "--out", "out"], lambda: vocable.prepare(data, mimi, "out")),
        "train": (
            ["tiny", "--data", "store", "--out", "out", *pairs],
            lambda: vocable.train("tiny", "store", "out", overrides=short),
        ),
        "encode": (
            [clip, "--tokenizer", "mimi", "--out", "out/a.safetensors"],
            lambda: mimi.encode(clip).save("out/a.safetensors"),
        ),
        "decode": (
            [tokens, "--tokenizer", "mimi", "--out", wav],
            lambda: mimi.decode(vocable.Tokens.load(tokens)).save(wav),
        ),
        "speak": ([name, text, "--out", wav], lambda: model.speak(text).save(wav)),
        "voice": ([name, clip, "--out", "out/a.safetensors"], lambda: model.voice(clip).save("out/a.safetensors")),
        "transcribe": ([name, clip], lambda: model.transcribe(clip)),
        "answer": (
            [taslm_name, clip, "--max-tokens", words, "--out", wav],
            lambda: taslm.answer(clip, max_tokens=words).audio.save(wav),
        ),
        "continue": (
            [taslm_name, clip, "--words", words, "--out", wav],
            lambda: taslm.continue_speech(clip, words=words).audio.save(wav),
        ),
        "score": ([taslm_name, clip], lambda: taslm.score(clip)),
        "edit": (
            [taslm_name, clip, "--text", text, "--to", edited, "--out", wav],
            lambda: vocable.edit(taslm, clip, text, to=edited).save(wav),
        ),
        "eval": ([name, "--data", few, *JUDGED], lambda: vocable.evaluate(model, few, judge=JUDGES)),
        "compare": (
            [name, "twin", "--data", few, "--out", "out", *JUDGED],
            lambda: vocable.compare([name, "twin"], few, "out", judge=JUDGES),
        ),
        "export": (
            [run := name if size == "small" else taslm_name, "--out", "out"],
            lambda: vocable.export(run, "out"),
        ),
    }


def write_inputs(rows, model, name):
    for size, (listed, judged, joined) in {"small": (1, 1, 1), "large": (30, 6, 6)}.items():
        write_manifest(Path(f"{size}.jsonl"), rows[:listed])
        write_manifest(Path(f"few-{size}.jsonl"), rows[:judged])
        wave = torch.cat([vocable.Audio.load(row.audio).mono(16000) for row in rows[:joined]])
        vocable.Audio(wave, 16000).save(f"{size}.wav")
        Path(f"{size}.txt").write_text(" ".join(row.text for row in rows[:joined]))
        model.tokenizer.encode(f"{size}.wav").save(f"{size}.safetensors")
    vocable.prepare("large.jsonl", model.tokenizer, "store")
    vocable.export(name, "twin")


def seconds(work, *arguments, **options):
    shutil.rmtree("out", ignore_errors=True)
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("model", "taslm", "data"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--only", nargs="+")
    given = parser.parse_args()
    names, rows = [str(given.model), str(given.taslm)], list(islice(read_corpus(given.data), 30))
    models = [vocable.load(name) for name in names]
    print("| Command | Small: shell | Python | Large: shell | Python |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs(rows, models[0], names[0])
        sizes = [cases(names, models, size) for size in ("small", "large")]
        for command in given.only or sizes[0]:
            seconds(sizes[0][command][1])  # The first call also loads and compiles.
            times = []
            for arguments, twin in (size[command] for size in sizes):
                line = [sys.executable, "-m", "vocable", command, *map(str, arguments)]
                times += [seconds(subprocess.run, line, check=True, capture_output=True), seconds(twin)]
            print(f"| `{command}` | " + " | ".join(f"{each:.2f}" for each in times) + " |", flush=True)


if __name__ == "__main__":
    main()
