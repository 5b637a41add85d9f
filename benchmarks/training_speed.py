"""Time the `tiny` preset's training for each head, beside the same with torch's own Muon and with AdamW.

python benchmarks/training_speed.py STORE [--profile]
"""

import argparse
from pathlib import Path
from unittest import mock

import torch
from timing import first_steps, mean_rate
from torch import Tensor
from torch.optim._muon import DEFAULT_A, DEFAULT_B, DEFAULT_C, _zeropower_via_newtonschulz

from vocable.training.loop import Trainer

WARMUP = 5


def torchs_orthogonalize(matrices: Tensor) -> Tensor:
    """What `torch.optim.Muon` does: one matrix at a time, in bf16."""
    return torch.stack([_zeropower_via_newtonschulz(m, (DEFAULT_A, DEFAULT_B, DEFAULT_C), 5, 1e-7) for m in matrices])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("--steps", type=int, default=25)
    parser.add_argument("--profile", action="store_true", help="also list the costliest operators")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    def speed(settings: dict[str, str]) -> float:
        return mean_rate(first_steps(WARMUP + options.steps, "tiny", options.store, settings, options.device)[WARMUP:])

    print(f"Seconds of audio per second, in fp32 on {options.device} ({torch.get_num_threads()} threads)\n")
    print("| head | Vocable | with torch's Muon | with AdamW |\n|---|---|---|---|")
    for head in ("flow", "gaussian", "codes"):
        with mock.patch("vocable.training.optimizer.orthogonalize", torchs_orthogonalize):
            theirs = speed({"head": head})
        ours, adamw = speed({"head": head}), speed({"head": head, "train.optimizer": "adamw"})
        print(f"| `{head}` | {ours:.0f} | {theirs:.0f} | {adamw:.0f} |", flush=True)

    if options.profile:
        profile, step = torch.profiler.profile(), Trainer.step

        def profiled(trainer: Trainer, load: object) -> object:
            with profile:
                return step(trainer, load)

        with mock.patch.object(Trainer, "step", profiled):
            first_steps(WARMUP, "tiny", options.store, {}, options.device)
        print(profile.key_averages().table(sort_by="self_cpu_time_total", row_limit=8))


if __name__ == "__main__":
    main()
