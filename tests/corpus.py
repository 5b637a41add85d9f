"""A made-up language for tests: each word is a hum of its own pitch, so its text and times are known exactly."""

import json

import numpy as np

import vocable

RATE = 16_000
ENGLISH = ("one", "café", "red", "21")

# Small enough to train a few steps in a moment.
MICRO = {
    "scratch": {"layers": 2, "width": 32, "heads": 2, "feedforward": 64},
    "text.kind": "letters",
    "speech.width": 16,
    "flow": {"width": 32, "layers": 1, "steps": 3, "temperature": 0.7},
    "gaussian.width": 16,
    "codes": {"depth_width": 32, "depth_layers": 0, "levels": 3, "temperature": 0.8},
    "voice.seconds": 0.3,
    "max_seconds": 4,
    "data.valid_share": 0.2,
    "train": {"steps": 4, "batch_seconds": 4, "warmup_steps": 0, "lr": 0.01, "log_every": 1},
}


def hum(numbers, speaker=0):
    """The words with these numbers, and their times."""
    pieces, times, start = [], [], 0.0
    for number in numbers:
        seconds = 0.24 + 0.08 * number
        time = np.arange(round(seconds * RATE)) / RATE
        pitch = 130 * 1.6**number * (1 + 0.02 * speaker)
        wave = sum(np.sin(2 * np.pi * pitch * harmonic * time) / harmonic for harmonic in range(1, 5))
        pieces.append(0.2 * wave * np.hanning(len(time)) ** 0.3)
        times.append((round(start, 3), round(start + seconds, 3)))
        start += seconds
    return vocable.Audio(np.concatenate(pieces), RATE), times


def write_manifest(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def make_corpus(folder, words=ENGLISH, clips=12, longest=3, separator=" ", timed=True, seed=0, **fields):
    """Write clips by two speakers and their manifest, and return the manifest's path."""
    rng, rows = np.random.default_rng(seed), []
    for clip in range(clips):
        numbers = [clip % len(words), *rng.integers(len(words), size=rng.integers(longest))]
        audio, times = hum(numbers, speaker=clip % 2)
        audio.save(folder / f"{clip}.wav")
        row = {"id": f"clip-{seed}-{clip}", "audio": f"{clip}.wav", "speaker": f"speaker-{clip % 2}", **fields}
        row["text"] = separator.join(words[number] for number in numbers)
        if timed:
            row["words"] = [[*span, words[number]] for span, number in zip(times, numbers, strict=True)]
        rows.append(row)
    return write_manifest(folder / "manifest.jsonl", rows)


def train_micro(data, out, settings=None, device="cpu", **options):
    return vocable.train("tiny", data, out, overrides=MICRO | (settings or {}), device=device, **options)
