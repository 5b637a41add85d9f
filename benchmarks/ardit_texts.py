"""Speak 500 varied texts, and count runaways, empty clips and NaNs. Then follow the memory through a long passage.

    python benchmarks/ardit_texts.py MODEL SENTENCES.txt [--voice RECORDING]

A runaway is a text that hit its length bound. The passage has 2,000 words, and the judge listens to all of it.
"""

import argparse
import json
import time
from pathlib import Path

import psutil
from texts import count_for, shuffled_sentences

import vocable
from vocable.metrics.error_rate import count_errors
from vocable.noise import keyed
from vocable.pipelines.model.results import spoken_in_turn
from vocable.pretrained.recogniser import Recogniser

PASSAGE_WORDS = 2000


def varied(sentences, rng):
    words = sorted({word.strip(".,?!") for sentence in sentences[:1000] for word in sentence.split()} - {""})
    numbers = [rng.integers(10 ** rng.integers(1, 7)) for _ in range(120)]
    forms = "{}", "{:,}", "${}.50", "Room {}.", "{}%", "It was {} years ago."
    return {
        "one word": rng.choice(words, 190, replace=False).tolist(),
        "digits": [forms[n % len(forms)].format(number) for n, number in enumerate(numbers)],
        "repeats": [" ".join([word] * rng.integers(2, 9)) for word in rng.choice(words, 30)],
        "no punctuation": [" ".join(rng.choice(words, 30)) for _ in range(9)],
        "sentences": [case(each) for each, case in zip(sentences[:150], [str, str.upper, str.lower] * 50, strict=True)],
    }


def faults(spoken):
    return {
        "runaway": sum(speech.stop_reason != "stop" for speech in spoken),
        "empty": sum(speech.silent for speech in spoken),
        "nan": sum(not speech.samples.isfinite().all() for speech in spoken),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--voice")
    given, rng = parser.parse_args(), keyed("texts")
    model = vocable.load(given.model)
    voice, sentences = given.voice and model.voice(given.voice), shuffled_sentences(given.sentences, rng)

    count = count_for(PASSAGE_WORDS, sentences[::-1])
    passage, pieces, gigabytes, began = " ".join(sentences[-count:]), [], [], time.perf_counter()
    for piece in model.speak_pieces(passage, voice):
        pieces.append(piece)  # for the judge, and so not counted
        gigabytes.append((psutil.Process().memory_info().rss - sum(each.samples.nbytes for each in pieces)) / 1e9)
    speed = sum(piece.seconds for piece in pieces) / (time.perf_counter() - began)
    memory = [round(gigabytes[len(gigabytes) * quarter // 4 - 1], 2) for quarter in (1, 2, 3, 4)]
    print(json.dumps({"kind": "passage", **faults(pieces), "gigabytes": memory, "times_real_time": speed}), flush=True)

    for kind, texts in varied(sentences, rng).items():
        print(json.dumps({"kind": kind, "texts": len(texts), **faults(model.speak(texts, voice))}), flush=True)

    whole = spoken_in_turn(pieces)
    errors = count_errors(passage, Recogniser().transcribe([whole], "en")[0], "en")
    print(json.dumps({"kind": "passage", "words": errors.length, "wer": errors.errors / errors.length}))


if __name__ == "__main__":
    main()
