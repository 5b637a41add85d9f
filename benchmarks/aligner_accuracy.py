"""Compare forced alignment with a manifest's own word times.

python benchmarks/aligner_accuracy.py MANIFEST [--aligner MODEL]
"""

import argparse
import time
from pathlib import Path

import numpy as np

from vocable.audio import Audio
from vocable.data.corpus import read_corpus
from vocable.pretrained.aligner import load_aligner
from vocable.text import split_words, time_words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--aligner")
    parser.add_argument("--language")
    parser.add_argument("--clips", type=int, default=30)
    options = parser.parse_args()
    rows = [row for row in read_corpus(options.manifest, options.language) if row.words][: options.clips]
    aligner = load_aligner(rows[0].language, options.aligner)

    errors, seconds, start = [], 0.0, time.perf_counter()
    for row in rows:
        audio, words = Audio.load(row.audio), split_words(row.text, row.language)
        errors += np.abs(np.subtract(aligner.align(audio, words), time_words(words, row.words, row.language))).tolist()
        seconds += audio.seconds
    print(
        f"{aligner.name}, {len(errors)} words: mean error {np.mean(errors) * 1000:.0f} ms, "
        f"{np.mean(np.less_equal(errors, 0.08)):.0%} within 80 ms, "
        f"{seconds / (time.perf_counter() - start):.1f} times real time"
    )


if __name__ == "__main__":
    main()
