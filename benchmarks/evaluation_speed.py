"""Time `eval` of a model's speech beside a plain loop over the files, with the same judges used as their makers show.

python benchmarks/evaluation_speed.py MODEL MANIFEST [--clips 200]

MODEL takes no voice prompt.
"""

import argparse
import tempfile
import time
from itertools import islice
from pathlib import Path

import distillmos
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import vocable
from vocable.data.corpus import read_corpus
from vocable.data.manifest import write_manifest
from vocable.metrics.error_rate import count_errors
from vocable.pipelines.evaluate.judges import DEFAULTS


@torch.no_grad()
def plain(model, rows, folder):
    device, mos = model.lm.device, distillmos.ConvTransformerSQAModel().eval().to(model.lm.device)
    processor = WhisperProcessor.from_pretrained(DEFAULTS["words"])
    whisper = WhisperForConditionalGeneration.from_pretrained(DEFAULTS["words"]).to(device)
    counts, opinions = [], []
    for number, row in enumerate(rows):
        (speech := model.speak(row.text)).save(folder / f"{number}.wav")
        wave = speech.mono(16000)
        features = processor(wave.numpy(), sampling_rate=16000, return_tensors="pt").input_features
        ids = whisper.generate(features.to(device), language="en", max_new_tokens=int(12 * (2 + speech.seconds)))
        counts.append(count_errors(row.text, processor.decode(ids[0], skip_special_tokens=True), "en"))
        opinions.append(float(mos(wave[None].to(device))))
    wer = sum(each.errors for each in counts) / sum(each.length for each in counts)
    return {"wer": wer, "mos": sum(opinions) / len(opinions)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--clips", type=int, default=200)
    given = parser.parse_args()
    model, rows = vocable.load(given.model), list(islice(read_corpus(given.manifest), given.clips))
    model.warm_up()
    with tempfile.TemporaryDirectory() as name:
        write_manifest(data := Path(name, "test.jsonl"), rows)
        ways = {
            "vocable": lambda: vocable.evaluate(model, data, "tts", Path(name, "scores"), judge="speaker=none"),
            "plain": lambda: plain(model, rows, Path(name)),
        }
        for way, work in ways.items():
            began = time.perf_counter()
            result = work()
            print(f"{way}: {time.perf_counter() - began:.1f} s, WER {result['wer']:.4f}, MOS {result['mos']:.4f}")


if __name__ == "__main__":
    main()
