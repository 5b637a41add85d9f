"""Time a trained model's speech through each interface, and show where the time goes.

python benchmarks/generation_speed.py MODEL MANIFEST
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from timing import best_times

import vocable
from vocable.data.corpus import read_corpus
from vocable.pipelines.model.results import Speech


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("manifest", type=Path, help="the texts to speak")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each case, of which the fastest counts")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    model = vocable.load(options.model, options.device)
    texts = [row.text for row in read_corpus(options.manifest, model.config.language) if row.text]
    sentence, passage = texts[0], " ".join(texts[:6])

    def command_line() -> list[Speech]:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "speech.wav")
            command = "-m", "vocable", "speak", options.model, sentence, "--out", out, "--device", options.device
            subprocess.run([sys.executable, *command], check=True, capture_output=True)
            return [vocable.Audio.load(out)]

    cases = {
        "one word": lambda: [model.speak(sentence.split()[0])],
        "a sentence": lambda: [model.speak(sentence)],
        "six sentences as one text": lambda: [model.speak(passage)],
        "a list of 32 sentences": lambda: model.speak(texts[:32]),
        "a sentence, streamed": lambda: list(model.stream(sentence)),
        "the first chunk of that stream": lambda: [next(model.stream(sentence))],
        "a sentence from the shell, with start-up": command_line,
    }
    print(f"The `{model.config.head}` head in fp32 on {model.lm.device} ({torch.get_num_threads()} threads)\n")
    print("| case | audio | time | times real time |\n|---|---|---|---|")
    for name, case in cases.items():
        seconds = sum(speech.seconds for speech in case())
        (taken,) = best_times([case], options.repeats)
        print(f"| {name} | {seconds:.2f} s | {taken:.3f} s | {seconds / taken:.1f} |", flush=True)

    tokens = model.tokenizer.encode(model.speak(sentence))
    whole, codec = best_times(
        [partial(model.speak, sentence), partial(model.tokenizer.decode, tokens)], options.repeats
    )
    print(f"\nThe tokenizer's decoder takes {codec / whole:.0%} of a sentence's time.")


if __name__ == "__main__":
    main()
