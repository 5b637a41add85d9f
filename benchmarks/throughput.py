"""Seconds of audio trained per second, beside the stock recipe, on the same backbone, clips, codes and precision.

python benchmarks/throughput.py [--store STORE] [--levels 1 8] [--json]
"""

import argparse
import json
import tempfile
from itertools import chain, islice
from pathlib import Path
from typing import Any

import made_up
import torch
from stock_recipe import attention, step_ends
from timing import apart, first_steps, mean_rate, peak_gigabytes

import vocable
from vocable.data.sampling import Sampler, Subset
from vocable.devices import has_bf16, pick_device


def ours(options: argparse.Namespace, levels: int, compiled: bool) -> dict[str, float]:
    store = vocable.Store(options.store)
    settings = {"tokenizer": store.index.tokenizer, "backbone": str(options.backbone), "head": "codes"}
    settings |= {"codes.levels": levels, "layouts.asr": 0, "voice.share": 0, "data.valid_share": 0}
    settings |= {"train.batch_seconds": batch_seconds(store, options), "train.precision": options.precision}
    settings |= {"train.strategy": options.strategy, "train.compile": compiled}
    rows = first_steps(options.warmup + options.steps, "mimi-qwen", options.store, settings, options.device)
    rows = rows[options.warmup :]
    return {"speed": mean_rate(rows), "gigabytes": peak_gigabytes(options.device), "mfu": mean_rate(rows, "mfu")}


def stock(options: argparse.Namespace, levels: int, packed: bool) -> dict[str, Any]:
    store = vocable.Store(options.store)
    picks = chain.from_iterable(Sampler([Subset.whole(store)], [], batch_seconds(store, options), seed=0))
    examples = [store[pick.row] for pick in islice(picks, (options.warmup + options.steps) * options.clips)]
    ends = step_ends(options.backbone, examples, levels, options.clips, packed, options.precision, options.device)
    seconds = sum(example.seconds for example in examples[options.warmup * options.clips :])
    speed = seconds / (ends[-1] - ends[options.warmup - 1])
    return {"speed": speed, "gigabytes": peak_gigabytes(options.device), "attention": attention(packed, options.device)}


def batch_seconds(store: vocable.Store, options: argparse.Namespace) -> float:
    """A batch ends with the clip that takes it past this, so it has `clips` of them on average."""
    return float(store.seconds.mean()) * (options.clips - 0.5)


RECIPES = {
    "padded": (stock, False),
    "packed": (stock, True),
    "vocable": (ours, False),
    "compiled": (ours, True),
}


def set_up(options: argparse.Namespace, folder: Path) -> argparse.Namespace:
    torch.manual_seed(0)
    if not options.store:
        mimi = made_up.make_mimi(folder / "mimi")
        options.store = made_up.make_store(folder / "store", mimi, made_up.make_examples(mimi, 2000, 2, 20))
    if options.backbone in made_up.BACKBONES:
        texts = [example.text for example in vocable.Store(options.store)]
        options.backbone = made_up.make_backbone(folder / "backbone", options.backbone, texts)
    return options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--store", type=Path, help="of Mimi codes; by default, random clips of 2 to 20 s")
    parser.add_argument("--backbone", default="qwen2.5-0.5b", help="that or 'small', with random weights, or any model")
    parser.add_argument("--levels", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--clips", type=int, default=16, help="in a step")
    parser.add_argument("--steps", type=int, default=3, help="that are timed")
    parser.add_argument("--warmup", type=int, default=1, help="steps before those")
    parser.add_argument("--strategy", default="single", help="Vocable's")
    parser.add_argument("--precision", help="by default bf16 where the hardware has it")
    parser.add_argument("--device", default=pick_device().type)
    parser.add_argument("--json", action="store_true", help="print a JSON object for each row, in place of a table")
    options = parser.parse_args()
    options.precision = options.precision or ("bf16" if has_bf16(torch.device(options.device)) else "fp32")
    if not options.json:
        print(f"In {options.precision} on {options.device}, {options.clips} clips a step\n")
        print("| codebooks | recipe | audio s/s | against the first | peak GB | MFU |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        options = apart(set_up, options, Path(folder))
        for levels in options.levels:
            first = None
            for name in options.recipes:
                measure, variant = RECIPES[name]
                row = apart(measure, options, levels, variant)
                first = first or row["speed"]
                mfu = f"{row['mfu']:.0%}" if "mfu" in row else ""
                cells = f"{row['speed']:.2f} | {row['speed'] / first:.2f}x | {row['gigabytes']:.1f} | {mfu}"
                described = json.dumps({"codebooks": levels, "recipe": name, "precision": options.precision, **row})
                print(described if options.json else f"| {levels} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
