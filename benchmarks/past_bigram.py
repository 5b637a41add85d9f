"""Train a small `past-lm` on a tokenizer's codes, and score it beside a bigram model of them on held-out speech.

python benchmarks/past_bigram.py TOKENIZER TRAIN.jsonl TEST.jsonl FOLDER
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import vocable

SMALL = {"scratch": {"layers": 2, "width": 128, "heads": 4, "feedforward": 384}, "speech.dropout": 0.1}
SMALL |= {"train": {"batch_seconds": 40, "optimizer": "muon", "lr": 5e-3, "weight_decay": 0.1, "warmup_steps": 20}}
SMALL |= {"train.precision": "fp32", "train.strategy": "single", "train.compile": False, "train.tensorboard": False}


def pairs(clips: Sequence[np.ndarray], size: int) -> np.ndarray:
    """How often each code follows each other, [size + 1, size]. The last row is the start of a clip."""
    counts = np.zeros((size + 1, size))
    for codes in clips:
        np.add.at(counts, (np.concatenate([[size], codes[:-1]]), codes), 1)
    return counts


def bigram_loss(seen: np.ndarray, scored: np.ndarray) -> float:
    """Nats a code under interpolated Kneser-Ney. The discount is the best for the scored clips, which flatters it."""
    contexts, totals = (seen > 0).sum(0) + 0.5, seen.sum(1, keepdims=True) + 1e-9

    def loss(discount: float) -> float:
        kept = (seen - discount).clip(min=0) / totals
        chances = kept + (1 - kept.sum(1, keepdims=True)) * contexts / contexts.sum()
        return float(-(scored * np.log(chances)).sum() / scored.sum())

    return min(map(loss, np.linspace(0.1, 3, 30)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tokenizer")
    for name in ("train", "test", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--levels", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    tokenizer = vocable.load_tokenizer(options.tokenizer)
    train, test = (
        vocable.prepare(getattr(options, name), tokenizer, options.folder / name, align=False)
        for name in ("train", "test")
    )
    bigrams = []
    for level in range(max(options.levels)):
        clips = ([example.tokens.codes[:, level].numpy() for example in store] for store in (train, test))
        bigrams.append(bigram_loss(*(pairs(each, tokenizer.spec.codebook_size) for each in clips)))
    print("Nats a code on the held-out clips\n\n| codebooks | language model | bigram |\n|---|---|---|")
    for levels in options.levels:
        settings = SMALL | {"tokenizer": tokenizer.name, "codes.levels": levels, "train.steps": options.steps}
        out = options.folder / f"levels-{levels}"
        last = vocable.train("past-lm", train.folder, out, valid=test.folder, overrides=settings)
        print(f"| {levels} | {last['valid_codes']:.3f} | {np.mean(bigrams[:levels]):.3f} |", flush=True)


if __name__ == "__main__":
    main()
