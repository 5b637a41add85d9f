"""Six more voices for `ardit-tiny`: three synthetic ones at three paces, and three readers of LibriSpeech.

    python benchmarks/voices_corpus.py SENTENCES.txt librispeech/train.jsonl OUT

SENTENCES has one on each line. OUT gets train.jsonl, and held-out.jsonl with clips of each voice that no run sees.
"""

import argparse
import json
from itertools import islice
from pathlib import Path

from texts import shuffled_sentences

from vocable.data.corpus import read_corpus
from vocable.noise import keyed
from vocable.pretrained.piper import Reader

SYNTHETIC = {  # each voice's file, and how many sentences it reads
    "ljspeech": ("en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", 700),
    "john": ("en/en_US/john/medium/en_US-john-medium.onnx", 500),
    "cori": ("en/en_GB/cori/high/en_GB-cori-high.onnx", 150),
}
READERS = "ls19", "ls26", "ls27"
PACES = (None, 1.0), ("slow", 1.4), (None, 1.0), ("fast", 0.75)
HELD_OUT = 4


def synthetic(name, sentences, folder):
    file, count = SYNTHETIC[name]
    reader = Reader(0, file)
    for number, text in enumerate(islice(filter(reader.can_time, sentences), count + HELD_OUT)):
        style, length = PACES[number % len(PACES) if number >= HELD_OUT else 0]
        audio, words = reader.read(text, length)
        audio.save(path := folder / "audio" / f"{name}-{number}.flac")
        yield {"id": path.stem, "audio": f"audio/{path.name}", "text": text, "words": words, "style": style}


def recorded(name, manifest):
    for row in read_corpus(manifest):
        if row.speaker == name:
            yield {"id": row.id, "audio": str(row.audio.path.resolve()), "text": row.text.capitalize() + "."}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("sentences", "librispeech", "out"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    sentences = iter(shuffled_sentences(given.sentences, keyed("sentences")))
    voices = {name: synthetic(name, sentences, given.out) for name in SYNTHETIC}
    voices |= {name: recorded(name, given.librispeech) for name in READERS}
    rows = [[json.dumps(row | {"speaker": name}) + "\n" for row in own] for name, own in voices.items()]
    (given.out / "held-out.jsonl").write_text("".join(row for own in rows for row in own[:HELD_OUT]))
    (given.out / "train.jsonl").write_text("".join(row for own in rows for row in own[HELD_OUT:]))


if __name__ == "__main__":
    main()
