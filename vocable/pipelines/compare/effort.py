"""What a run was given, and what it spent, from the files in its folder."""

import json
import math
from typing import Any

import numpy as np
from safetensors import safe_open

from vocable.lm.saved import WEIGHTS, Description
from vocable.settings import read_yaml
from vocable.training.run_folder import CONFIG, METRICS


def metrics(run: Description) -> list[dict[str, float]]:
    """None for a model that came without its run."""
    path = run.folder / METRICS
    return [*map(json.loads, path.read_text(encoding="utf-8").split("\n")[:-1])] if path.exists() else []


def effort(run: Description) -> dict[str, Any]:
    with safe_open(run.folder / WEIGHTS, "pt") as file:
        sizes = [math.prod(file.get_slice(name).get_shape()) for name in file.keys()]  # noqa: SIM118
    spent: dict[str, Any] = {"parameters": sum(sizes), "hours_seen": None, "training_seconds": None, "positions": None}
    if (rows := metrics(run)) and (run.folder / CONFIG).exists():
        batch = read_yaml(run.folder / CONFIG)["train"]["batch_seconds"]
        steps = np.diff([row["step"] for row in rows], prepend=0).tolist()
        seconds = [batch * count / row["audio_seconds_per_second"] for count, row in zip(steps, rows, strict=True)]
        positions = sum(own * row.get("tokens_per_second", 0) for own, row in zip(seconds, rows, strict=True))
        spent |= {
            "hours_seen": batch * rows[-1]["step"] / 3600,
            "training_seconds": sum(seconds),
            "positions": round(positions),
        }
    return spent
