"""A corpus of 40 words that even a large model learns in minutes, and the same words against non-words.

    python benchmarks/word_lists.py OUT

A Piper voice reads lists of the words into OUT/train.jsonl. OUT/lists.txt has new lists, and OUT/lexical has pairs
in the layout of sWUGGY. The non-words are model-written, each a sound or two from its word.
"""

import argparse
import json
from pathlib import Path

from vocable.noise import keyed
from vocable.pretrained.piper import Reader

PAIRS = """
green/breen black/glack white/zite brown/prown gold/jold pink/nink horse/zorse fish/nish bread/dreb milk/dilk
house/fouse chair/thair dog/zog moon/foon glass/plass snow/smow bird/zird lamp/famp shoe/thoo king/ging
cake/dake door/zoor leaf/neaf soup/voup stone/spone cloud/ploud grass/drass horn/jorn knife/gife sheep/feep
train/frain wolf/nolf beach/meach dress/bress flag/plag salt/dalt wind/kint church/turch bridge/dridge mouse/nouse
"""
NON_WORDS = dict(pair.split("/") for pair in PAIRS.split())
LISTS, NEW_LISTS, LONGEST = 400, 1000, 8
PACES = {"slow": 1.15, "usual": 1.0, "fast": 0.9}  # which stand for sWUGGY's voices


def word_list(rng, count):
    return " ".join(rng.choice(list(NON_WORDS), count, replace=False)).capitalize() + "."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path)
    out, reader, rng, rows = parser.parse_args().out, Reader(0), keyed("lists"), []
    for number in range(LISTS):
        audio, words = reader.read(text := word_list(rng, 1 + number % LONGEST))
        audio.save(out / (name := f"audio/{number}.flac"))
        rows.append({"audio": name, "text": text, "words": words})
    (out / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    lists = {word_list(rng, 6) for _ in range(NEW_LISTS)} - {row["text"] for row in rows}
    (out / "lists.txt").write_text("\n".join(sorted(lists)) + "\n")

    gold = ["filename,id,voice,word,correct"]
    for number, pair in enumerate(NON_WORDS.items()):
        for voice, length in PACES.items():
            for correct, word in zip((1, 0), pair, strict=True):
                reader.read(f"{word.capitalize()}.", length)[0].save(out / "lexical" / f"{word}-{voice}.wav")
                gold.append(f"{word}-{voice},{number},{voice},{word},{correct}")
    (out / "lexical" / "gold.csv").write_text("\n".join(gold) + "\n")


if __name__ == "__main__":
    main()
