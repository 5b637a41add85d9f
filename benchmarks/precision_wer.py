"""Speak the same 5,000 words with weights of each precision, and let the judge count the errors.

python benchmarks/precision_wer.py MODEL SENTENCES.txt [--precisions fp32 int8 bf16]
"""

import argparse
from itertools import batched
from pathlib import Path

import numpy as np
from texts import count_for, shuffled_sentences

import vocable
from vocable.metrics.bootstrap import ratio_interval
from vocable.metrics.error_rate import count_errors
from vocable.noise import keyed
from vocable.pretrained.recogniser import Recogniser

WORDS = 5000
SENTENCES = 6  # of a clip. They nearly fill the 30 s that the judge hears at once.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("sentences", type=Path, help="one on each line")
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int8", "bf16"])
    given, judge = parser.parse_args(), Recogniser()
    lines = shuffled_sentences(given.sentences, keyed("precision"))
    vocabulary = vocable.load(given.model, compile=False).vocabulary
    lines = [line for line in lines[:WORDS] if not vocabulary.lacks(line, "en")]
    texts = [" ".join(group) for group in batched(lines[: count_for(WORDS, lines)], SENTENCES)]
    first = None
    for precision in given.precisions:
        heard = judge.transcribe(vocable.load(given.model, precision=precision).speak(texts), "en")
        counts = [count_errors(*pair, "en") for pair in zip(texts, heard, strict=True)]
        errors, words = np.array([(each.errors, each.length) for each in counts]).T
        first = errors if first is None else first
        low, high = ratio_interval(errors - first, words)
        rate = f"WER {errors.sum() / words.sum():.1%} over {words.sum()} words"
        print(f"{precision}: {rate}, {100 * low:+.1f} to {100 * high:+.1f} points from the first", flush=True)


if __name__ == "__main__":
    main()
