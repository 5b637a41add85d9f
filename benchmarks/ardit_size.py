"""Train `ardit-base` at full size for some steps, then time its speech. Weights and latents are random.

python benchmarks/ardit_size.py [--device cpu] [--small]

A GPU trains under ZeRO-2 in bf16. It needs no network.
"""

import argparse
import json
import tempfile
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


def speak(store, settings, device, seconds):
    """A random stop head knows no length, so the length is set."""
    store, precision = vocable.Store(store), settings["train.precision"]
    tokenizer = vocable.load_tokenizer(settings["tokenizer"], device, precision)
    trained = build_recipe(load_config("ardit-base", settings), tokenizer, RunData([Subset.whole(store)], [])).trained
    model, steps = wrap(trained, precision), round(seconds * trained.model.space.step_rate)
    text, lengths = store[0].text, []
    with mock.patch.object(Pace, "speech_bounds", return_value=(steps, steps)):
        (taken,) = best_times([lambda: lengths.append(model.speak(text).seconds)], 1 if device == "cpu" else 3)
    sizes = {name: round(sum(p.numel() for p in part.parameters()) / 1e6) for name, part in model.lm.named_children()}
    return {"seconds": lengths[-1], "real_time_factor": taken / lengths[-1], "million_weights": sizes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default=pick_device().type)
    parser.add_argument("--small", action="store_true", help="to rehearse")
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
        print(json.dumps(apart(train, store, settings, given.device, *((3, 8) if gpu else (1, 1)))), flush=True)
        print(json.dumps(apart(speak, store, settings, given.device, 10 if gpu else 1)))


if __name__ == "__main__":
    main()
