"""What a run was given, and what it spent, from the files in its folder."""

import math
from typing import Any

from safetensors import safe_open

from vocable.lm.saved import WEIGHTS, Description
from vocable.training.run_folder import RunFolder


def effort(run: Description) -> dict[str, Any]:
    with safe_open(run.folder / WEIGHTS, "pt") as file:
        sizes = [math.prod(file.get_slice(name).get_shape()) for name in file.keys()]  # noqa: SIM118
    rows = [row for row in RunFolder(run.folder).read_metrics() if "elapsed" in row]

    def total(rate: str) -> float:
        return sum(row.get(rate, 0) * row["elapsed"] for row in rows)

    spent = {"hours_seen": total("audio_seconds_per_second") / 3600, "positions": round(total("tokens_per_second"))}
    spent["training_seconds"] = sum(row["elapsed"] for row in rows)
    return {"weights": sum(sizes)} | (spent if rows else dict.fromkeys(spent))
