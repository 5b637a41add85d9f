"""Train `ardit-base` at full size for some steps, then time its speech. Weights and latents are random.

python benchmarks/ardit_size.py [--device cpu] [--small] [--parts train speak plain]

A GPU trains under ZeRO-2 in bf16. `plain` speaks without the tuned kernels and graphs. It needs no network.
"""

import argparse
import json
import tempfile
from itertools import zip_longest
from pathlib import Path
from unittest import mock

import made_up
from timing import apart, best_times, first_steps, mean_rate, peak_gigabytes

import vocable
from vocable.data.sampling import Subset
from vocable.devices import pick_device
from vocable.lm.programs import Pace
from vocable.pipelines.config import load_config
from vocable.pipelines.lm_start import build_recipe
from vocable.pipelines.model import wrap
from vocable.pipelines.run_data import RunData

SMALL = {"flow.layers": 2, "flow.width": 64, "adapter.layers": 1, "adapter.width": 64}


def train(store, settings, device, warmup, steps):
    rows = first_steps(warmup + steps, "ardit-base", store, settings, device)[warmup:]
    speeds = {"audio_seconds_per_second": mean_rate(rows), "mfu": mean_rate(rows, "mfu")}
    return {"loss": rows[-1]["loss"], **speeds, "gigabytes": peak_gigabytes(device)}


def speak(store, settings, device, seconds, streams, compile):
    """A random stop head knows no length, so the length is set."""
    store, precision = vocable.Store(store), settings["train.precision"]
    tokenizer = vocable.load_tokenizer(settings["tokenizer"], device, precision)
    trained = build_recipe(load_config("ardit-base", settings), tokenizer, RunData([Subset.whole(store)], [])).trained
    sizes = {
        name: round(sum(p.numel() for p in part.parameters()) / 1e6) for name, part in trained.model.named_children()
    }
    model, steps = wrap(trained, precision, compile), round(seconds * trained.model.space.step_rate)
    text, voices = " ".join(store[0].text.split()[:25]), [store[n].tokens for n in range(streams)]
    voices = voices if model.corpus.takes_voice else [None] * streams

    def together(count):
        """The streams take turns, as they do in the server."""
        made = zip_longest(*(model.stream(text, voice, seed) for seed, voice in enumerate(voices[:count])))
        return sum(chunk.seconds for chunks in made for chunk in chunks if chunk)

    cases = [lambda: model.speak(text, voices[0]), lambda: together(1), lambda: next(model.stream(text, voices[0]))]
    with mock.patch.object(Pace, "speech_bounds", return_value=(steps, steps)):
        length = together(streams) / streams
        whole, streamed, first, many = best_times([*cases, lambda: together(streams)], 3 if compile else 1)
    return {
        "compile": compile,
        "seconds": length,
        "real_time_factor": whole / length,
        "real_time_factor_streamed": streamed / length,
        "first_audio_seconds": first,
        f"audio_seconds_per_second_over_{streams}_streams": streams * length / many,
        "million_weights": sizes,
        "gigabytes": peak_gigabytes(device),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default=pick_device().type)
    parser.add_argument("--small", action="store_true", help="to rehearse")
    parser.add_argument("--parts", nargs="+", choices=["train", "speak", "plain"], default=["train", "speak"])
    given = parser.parse_args()
    gpu = given.device != "cpu"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokenizer = made_up.make_holitok(folder / "holitok")
        examples = made_up.make_examples(tokenizer, *((400, 2, 20) if gpu else (8, 2, 4)))
        size = "small" if given.small else "qwen2.5-0.5b"
        backbone = made_up.make_backbone(folder / "backbone", size, [example.text for example in examples])
        store = made_up.make_store(folder / "store", tokenizer, examples)
        settings = {"tokenizer": tokenizer.name, "backbone": str(backbone), "data.valid_share": 0}
        settings |= {"train.batch_seconds": 600 if gpu else 8, "train.accumulation": 1, "train.compile": False}
        settings |= {"train.precision": "bf16" if gpu else "fp32", "train.strategy": "zero2" if gpu else "single"}
        settings |= SMALL if given.small else {}
        speaking = speak, store, settings, given.device, *((10, 16) if gpu else (1, 2))
        parts = {"train": (train, store, settings, given.device, *((3, 8) if gpu else (1, 1)))}
        parts |= {"speak": (*speaking, True), "plain": (*speaking, False)}
        for name in given.parts:
            print(json.dumps(apart(*parts[name])), flush=True)


if __name__ == "__main__":
    main()
