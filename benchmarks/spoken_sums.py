"""The `qa` layout on spoken sums: a small model on Mimi learns to answer them aloud.

    python benchmarks/spoken_sums.py --out runs/sums

A Piper voice asks all 100 sums of two digits in four wordings. Each sum has one wording held out for the test, so a
test question is a new recording of a sentence that the model never heard. Half of the answers are text only.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import vocable
from vocable.pretrained.piper import Reader

WORDINGS = ("What is {} plus {}?", "How much is {} plus {}?", "Please add {} and {}.", "{} plus {} makes what?")
TAKES = 2


def record(folder: Path) -> None:
    reader, rows = Reader(seed=0), {"train": [], "test": []}

    def read(text: str, name: str) -> tuple[str, list]:
        audio, words = reader.read(text)
        audio.save(folder / name)
        return name, words

    for a, b, wording in product(range(10), range(10), range(len(WORDINGS))):
        split = "test" if (a + 3 * b) % len(WORDINGS) == wording else "train"
        for take in range(TAKES if split == "train" else 1):
            name, text = f"{a}-{b}-{wording}-{take}", WORDINGS[wording].format(a, b)
            row = {"id": name, "audio": read(text, f"audio/{name}.flac")[0], "text": text}
            row["answer"] = str(a + b) if split == "test" else f"That makes {a + b}."
            if take:
                row["answer_audio"], row["answer_words"] = read(row["answer"], f"audio/{name}-answer.flac")
            rows[split].append(row)
    for split, own in rows.items():
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in own))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out
    if not (out / "test.jsonl").exists():
        record(out)
    vocable.train("tiny-qa", out / "train.jsonl", out / "run")
    print(json.dumps(vocable.evaluate(out / "run", out / "test.jsonl", "qa", out / "answers"), indent=1))


if __name__ == "__main__":
    main()
