"""The training loop, for any recipe."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from vocable.devices import autocast
from vocable.errors import VocableError
from vocable.noise import stable_hash
from vocable.progress import progress_bar
from vocable.training.config import TrainConfig
from vocable.training.optimizer import learning_rate
from vocable.training.recipe import Recipe, Stage
from vocable.training.run_folder import RunFolder


@contextmanager
def seeded(device: torch.device, *keys: object) -> Iterator[None]:
    """Key torch's own randomness (initial weights, dropout), and give the caller's back afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(stable_hash(*keys))
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(stable_hash(*keys))
        yield


class Trainer:
    def __init__(self, recipe: Recipe, config: TrainConfig, folder: RunFolder, device: torch.device) -> None:
        self._recipe, self._config, self._folder, self._device = recipe, config, folder, device
        self._optimizers = [update.optimizer for stage in recipe.stages for update in stage.updates]
        self._last_step = sum(stage.steps for stage in recipe.stages)

    def run(self) -> dict[str, float]:
        """Train from the last checkpoint, if there is one, to the end. Returns the last row of metrics."""
        config, done = self._config, self._resume()
        rows = self._folder.rewind_metrics(done)
        row: dict[str, float] = rows[-1] if rows else {"step": done}
        clock, audio_seconds = time.perf_counter(), 0.0
        with progress_bar("Training", self._last_step, "step", done) as bar:
            for step in range(done + 1, self._last_step + 1):
                batch, seconds = self._recipe.batch(step)
                try:
                    figures = self.step(step, batch)
                except torch.OutOfMemoryError as error:
                    raise VocableError(f"{self._device} ran out of memory. Lower train.batch_seconds.") from error
                audio_seconds += seconds
                bar.update()

                last = step == self._last_step
                validating = last or step % config.valid_every == 0
                if validating or step % config.log_every == 0:
                    row = {
                        "step": step,
                        **figures,
                        "audio_seconds_per_second": audio_seconds / (time.perf_counter() - clock),
                    }
                    row |= self._validate(step) if validating else {}
                    self._folder.log(row)
                    bar.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
                    clock, audio_seconds = time.perf_counter(), 0.0
                if last or step % config.save_every == 0:
                    self._save(step)
        return row

    def step(self, step: int, batch: Any) -> dict[str, float]:
        """Make the updates of `step`, counted from 1 over all stages."""
        stage, within = self._stage(step)
        figures = {"loss": 0.0, "lr": learning_rate(self._config, within, stage.steps)}
        self._recipe.module.train()
        with seeded(self._device, self._config.seed, step), torch.enable_grad():
            for update in stage.updates:
                with autocast(self._device, self._config.precision):
                    terms = update.losses(batch)
                values = torch.stack(list(terms.values()))
                figures["gradient_norm"] = update.optimizer.step(values.sum(), figures["lr"])
                figures |= zip(terms, values.tolist(), strict=True)
                figures["loss"] += sum(figures[name] for name in terms)
                if not math.isfinite(figures["loss"] + figures["gradient_norm"]):
                    raise VocableError(
                        f"Training diverged at step {step}; no checkpoint holds the damage. "
                        "Start a new run with a lower train.lr."
                    )
        return figures

    def _stage(self, step: int) -> tuple[Stage, int]:
        for stage in self._recipe.stages:
            if step <= stage.steps:
                break
            step -= stage.steps
        return stage, step

    def _validate(self, step: int) -> dict[str, float]:
        self._recipe.module.eval()
        with torch.no_grad(), autocast(self._device, self._config.precision):
            return {f"valid_{name}": value for name, value in self._recipe.validate(step).items()}

    def _save(self, step: int) -> None:
        state = {
            "weights": self._recipe.module.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "recipe": self._recipe.state_dict(),
        }
        self._folder.save_checkpoint(step, state)
        self._recipe.export(self._folder.path)

    def _resume(self) -> int:
        if not self._folder.checkpoints:
            return 0
        state = self._folder.load_checkpoint()
        self._recipe.load_state_dict(state["recipe"])
        self._recipe.module.load_state_dict(state["weights"])
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        self._recipe.export(self._folder.path)  # The run may have ended between its checkpoint and its export.
        return state["step"]
