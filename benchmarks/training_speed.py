"""Time the `tiny` preset's training, for each head, beside the same steps with torch's own Muon.

python benchmarks/training_speed.py STORE [--profile]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import vocable
from vocable.data.sampling import Subset
from vocable.pipelines.config import load_config
from vocable.pipelines.train import build_recipe
from vocable.tokenizers import Tokenizer
from vocable.training.loop import Trainer
from vocable.training.run_folder import RunFolder

STOCK_MUON = partial(torch.optim.Muon, adjust_lr_fn="match_rms_adamw")


def stepper(store: vocable.Store, tokenizer: Tokenizer, settings: dict[str, str]) -> Callable[[], float]:
    """A function that builds one batch, trains on it, and gives its seconds of audio."""
    config = load_config("tiny", settings)
    with tempfile.TemporaryDirectory() as name:
        folder = RunFolder(Path(name))
        recipe = build_recipe(
            config, tokenizer, Subset(store, store.originals), Subset(store, store.originals[:0]), folder
        )
    trainer = Trainer(recipe, config.train, folder, tokenizer.device)

    def step() -> float:
        batch, seconds = recipe.batch(1)
        trainer.step(1, batch)
        return seconds

    step()
    return step


def speed(step: Callable[[], float], at_least: float) -> float:
    """Seconds of audio per second."""
    start, audio = time.perf_counter(), 0.0
    while (elapsed := time.perf_counter() - start) < at_least:
        audio += step()
    return audio / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("store", type=vocable.Store)
    parser.add_argument("--seconds", type=float, default=5, help="how long each case runs")
    parser.add_argument("--profile", action="store_true", help="also list the costliest operators")
    parser.add_argument("--device")
    options = parser.parse_args()
    tokenizer = vocable.load_tokenizer(options.store.index.tokenizer, options.device)

    print(f"Seconds of audio per second, in fp32 on {tokenizer.device} ({torch.get_num_threads()} threads)\n")
    print("| head | Vocable | with torch.optim.Muon | speed-up | with AdamW |\n|---|---|---|---|---|")
    for head in ("flow", "gaussian", "codes"):
        build = partial(stepper, options.store, tokenizer)
        with mock.patch("vocable.training.optimizer.Muon", STOCK_MUON):
            stock = build({"head": head})
        steps = build({"head": head}), stock, build({"head": head, "train.optimizer": "adamw"})
        ours, theirs, adamw = (speed(step, options.seconds) for step in steps)
        print(f"| `{head}` | {ours:.0f} | {theirs:.0f} | {ours / theirs:.1f}x | {adamw:.0f} |", flush=True)
        if options.profile:
            for step in steps[:2]:
                with torch.profiler.profile() as profile:
                    step()
                print(profile.key_averages().table(sort_by="self_cpu_time_total", row_limit=6))


if __name__ == "__main__":
    main()
