"""Showing how a run goes: a progress bar, `metrics.jsonl` and TensorBoard."""

import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from vocable.audio import Audio
from vocable.devices import peak_flops
from vocable.files import write_text, writing
from vocable.progress import progress_bar
from vocable.ranks import Ranks
from vocable.training.config import TrainConfig
from vocable.training.run_folder import METRICS, RunFolder


class Speedometer:
    """Rates over all ranks since the last reading, and the seconds elapsed, without validating and saving."""

    def __init__(self, config: TrainConfig, ranks: Ranks) -> None:
        self._peak = ranks.sum({"flops": peak_flops(ranks.device, config.precision)})["flops"]
        self._work: Counter[str] = Counter()
        self.start()

    def start(self) -> None:
        self._clock = time.perf_counter()

    def stop(self, counts: Mapping[str, float]) -> None:
        self._work.update({**counts, "time": time.perf_counter() - self._clock})

    def read(self) -> dict[str, float]:
        work, self._work = self._work, Counter()
        rates = {
            "audio_seconds_per_second": work["seconds"],
            "tokens_per_second": work["tokens"],
            "mfu": work["flops"] / self._peak,
        }
        return {name: amount / work["time"] for name, amount in rates.items() if amount} | {"elapsed": work["time"]}


class Monitor:
    """Only the first rank has one. It drops what was recorded after step `done`, which a resumed run does again."""

    def __init__(self, folder: RunFolder, config: TrainConfig, done: int, last: int) -> None:
        self._metrics, self._events = folder.path / METRICS, folder.path / "tensorboard"
        rows = [row for row in folder.read_metrics() if row["step"] <= done]
        write_text(self._metrics, "".join(json.dumps(row) + "\n" for row in rows))
        self.last_row: dict[str, float] = rows[-1] if rows else {"step": done}
        self._board: Any = None
        if config.tensorboard and done < last:
            from torch.utils.tensorboard import SummaryWriter  # slow to import

            with writing(self._events):
                self._board = SummaryWriter(str(self._events), purge_step=done + 1)
        self.bar = progress_bar("Training", last, "step", done)

    def log(self, row: dict[str, float]) -> None:
        self.last_row = row
        with writing(self._metrics), self._metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        if self._board:
            with writing(self._events):
                for name in row.keys() - {"step"}:
                    self._board.add_scalar(name, row[name], row["step"])
                self._board.flush()
        shown = {"loss": "loss {:.3f}", "tokens_per_second": "{:,.0f} tokens/s", "mfu": "MFU {:.0%}"}
        self.bar.set_postfix_str(", ".join(form.format(row[key]) for key, form in shown.items() if key in row), False)

    def play(self, step: int, samples: Sequence[Audio]) -> None:
        with writing(self._events):
            for number, audio in enumerate(samples, 1):
                self._board.add_audio(f"sample/{number}", audio.samples[0].clamp(-1, 1), step, audio.sample_rate)
            self._board.flush()

    def close(self) -> None:
        self.bar.close()
        if self._board:
            with writing(self._events):
                self._board.close()
