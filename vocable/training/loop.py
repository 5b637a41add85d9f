"""The training loop, for any recipe, in one process or on every rank."""

import math
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from vocable.devices import autocast
from vocable.errors import VocableError
from vocable.files import remove_partial_files
from vocable.layers.modules import named_weights
from vocable.noise import seeded
from vocable.progress import log
from vocable.ranks import Ranks
from vocable.training.checkpoints import WEIGHT, Progress
from vocable.training.config import SINGLE, TrainConfig
from vocable.training.feed import Load, feed, own_batches
from vocable.training.learner import Learner
from vocable.training.monitor import Monitor, Speedometer
from vocable.training.optimizer import learning_rate
from vocable.training.recipe import Batch, Losses, Recipe, stage_of
from vocable.training.run_folder import BEST, RunFolder
from vocable.training.zero import ZeroLearner

_MOST_SKIPPED = 10  # steps in a row
_PATIENCE = timedelta(hours=1)  # Longer than any save. A lost node must not hold the others for ever.


@contextmanager
def _catching_sigterm() -> Iterator[threading.Event]:
    caught = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # Only that one may handle signals.
        yield caught
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: caught.set())
    try:
        yield caught
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)


class Trainer:
    def __init__(self, recipe: Recipe, config: TrainConfig, folder: RunFolder, ranks: Ranks) -> None:
        self._recipe, self._config, self._folder, self._ranks = recipe, config, folder, ranks.waiting(_PATIENCE)
        self._starts = list(accumulate((stage.steps for stage in recipe.stages), initial=0))  # steps before each stage
        self._stage, self._skipped = 0, 0
        self._learner: Learner | None = None
        self._valid_batches: dict[int, list[Batch]] = {}  # of the stage in hand

    def run(self) -> dict[str, float]:
        """Train from the last checkpoint, if there is one, to the end. Returns the last row of metrics.

        On SIGTERM it saves after the step in hand, and exits with the status 143.
        """
        saved: Progress | None = self._ranks.first(lambda: self._folder.checkpoints.latest)
        done, last = saved.step if saved else 0, self._starts[-1]
        monitor = self._ranks.each(
            lambda: Monitor(self._folder, self._config, done, last) if self._ranks.is_first else None
        )
        try:
            with _catching_sigterm() as caught:
                if saved:
                    self._resume(saved)
                with closing(feed(self._recipe, range(done + 1, last + 1), self._config, self._ranks)) as loads:
                    self._train(loads, monitor, caught)
            return self._ranks.first(lambda: monitor and monitor.last_row)
        except torch.OutOfMemoryError as error:
            raise VocableError(
                f"{self._ranks.device} ran out of memory. "
                "Raise train.accumulation, or set train.activation_checkpointing=true or train.strategy=zero3."
            ) from error
        finally:
            if self._learner:
                self._learner.close()
            if monitor:
                monitor.close()

    def step(self, load: Load) -> tuple[dict[str, float] | None, dict[str, float]]:
        """Make a step's updates. Returns its figures, or None if one was not finite, and its counts."""
        learner = self._enter(stage_of(self._recipe.stages, load.step))
        stage, ranks = self._recipe.stages[self._stage], self._ranks
        lr = learning_rate(self._config, load.step - self._starts[self._stage], stage.steps)
        totals = ranks.sum({"seconds": load.seconds * ranks.is_first}, *(batch.counts for batch in load.batches))
        figures = {"loss": 0.0, "lr": lr}
        learner.module.train()
        for name in stage.frozen:
            learner.module.get_submodule(name).eval()
        with seeded(ranks.device, self._config.seed, load.step, ranks.number), torch.enable_grad():
            for number, update in enumerate(stage.updates):
                learner.focus(number)
                work = (partial(self._losses, learner, update.losses, batch, totals) for batch in load.batches)
                terms = self._sum([learner.accumulate(number, each) for each in work])
                finite = math.isfinite(loss := sum(terms.values()))
                rate = lr if update.scheduled else self._config.lr
                finite &= math.isfinite(norm := learner.step(number, rate if finite else None))
                if update.settle:
                    update.settle(learner.module, ranks, finite)
                if not finite:
                    return None, totals
                learner.optimizers[number].steps += 1
                figures |= {**terms, f"{update.part}_gradient_norm".lstrip("_"): norm, "loss": figures["loss"] + loss}
        return figures, totals

    def _train(self, loads: Iterator[Load], monitor: Monitor | None, caught: threading.Event) -> None:
        config, ranks, last = self._config, self._ranks, self._starts[-1]
        speed, in_a_row, save_due = Speedometer(config, ranks), 0, False
        for load in loads:
            figures, totals = self.step(load)
            stopping = any(ranks.gather(caught.is_set())) and load.step < last
            speed.stop(totals)
            save_due |= stopping or load.step in self._starts or load.step % config.save_every == 0
            in_a_row = 0 if figures else in_a_row + 1
            if monitor:
                monitor.bar.update()
            if not figures:  # These weights may be the cause, so they are saved only after a step that goes well.
                if in_a_row == _MOST_SKIPPED or load.step == last:
                    raise _diverged(load.step)
                self._skipped += 1
                log.warning("Skipping step %d: its loss or gradient is not finite.", load.step)
                if load.step in self._starts:  # No later step would write this stage's result.
                    self._save(load, None)
            else:
                self._record(load, figures, speed, monitor, save_due)
                save_due = False
                if stopping:
                    log.warning("Stopped by SIGTERM, and saved at step %d. Run the same command to go on.", load.step)
                    raise SystemExit(128 + signal.SIGTERM)
            speed.start()

    def _record(
        self, load: Load, figures: dict[str, float], speed: Speedometer, monitor: Monitor | None, save: bool
    ) -> None:
        """Validate, log and save as the step asks."""
        config, ranks, step = self._config, self._ranks, load.step
        validating = step in self._starts or step % config.valid_every == 0
        valid = self._validate() if validating else {}
        if not all(map(math.isfinite, valid.values())):
            raise _diverged(step)
        if validating or step % config.log_every == 0:
            skipped = {"skipped_steps": self._skipped} if self._skipped else {}
            row = {"step": step, **figures, **speed.read(), **skipped, **{f"valid_{k}": v for k, v in valid.items()}}
            ranks.first(lambda: monitor.log(row) if monitor else None)
        if "loss" in valid:
            best = ranks.first(lambda: self._folder.checkpoints.best)
            save |= best is None or best.stage != self._stage or valid["loss"] < best.valid_loss
        if save:
            self._save(load, valid.get("loss"))
            if config.tensorboard and config.samples:
                samples = partial(self._recipe.samples, self._folder.path, config.samples)
                ranks.first(lambda: monitor.play(step, samples()) if monitor else None)

    def _enter(self, stage: int) -> Learner:
        """The learner of a stage. It starts from the result of the stage before, which is that one's average."""
        if self._learner and stage != self._stage:
            self._learner.swap_average()
            self._learner.publish()
            self._learner.close()
            self._learner = None
        if not self._learner:
            kind = Learner if self._config.strategy == SINGLE else ZeroLearner
            self._learner = kind(self._recipe.module, self._recipe.stages[stage], self._config, self._ranks)
        self._stage = stage
        return self._learner

    def _losses(self, learner: Learner, losses: Losses, batch: Batch, totals: Mapping[str, float]) -> dict[str, Tensor]:
        with autocast(self._ranks.device, self._config.precision):
            return losses(learner.module, batch, totals)

    def _sum(self, shares: Sequence[dict[str, Tensor]]) -> dict[str, float]:
        """Add up this rank's shares of each term, and the other ranks'."""
        return self._ranks.sum(*({name: term.item() for name, term in terms.items()} for terms in shares))

    def _validate(self) -> dict[str, float]:
        recipe, learner = self._recipe, self._enter(self._stage)
        if self._stage not in self._valid_batches:
            own = (
                own_batches(recipe, picks, None, self._stage, self._config, self._ranks) for picks in recipe.validation
            )
            self._valid_batches = {self._stage: [batch for batches in own for batch in batches]}
        batches = self._valid_batches[self._stage]
        totals = self._ranks.sum(*(batch.counts for batch in batches))
        learner.module.eval()
        with learner.averaged(), torch.no_grad():
            work = (partial(self._losses, learner, self._recipe.measure, batch, totals) for batch in batches)
            return self._sum([learner.evaluate(each) for each in work])

    def _save(self, load: Load, valid_loss: float | None) -> None:
        learner = self._enter(self._stage)
        learner.publish()
        weights = {WEIGHT + name: weight.detach() for name, weight in named_weights(self._recipe.module).items()}
        tensors = weights | learner.optimizer_state()
        steps = [optimizer.steps for optimizer in learner.optimizers]
        progress = Progress(load.step, self._stage, load.position, steps, self._skipped, valid_loss)

        def write() -> None:
            if not all(tensor.isfinite().all() for tensor in tensors.values()):
                raise _diverged(load.step)
            self._folder.checkpoints.save(progress, tensors, self._config.keep)

        self._ranks.first(write)
        self._export(progress)

    def _export(self, progress: Progress) -> None:
        def write() -> None:
            self._recipe.export(self._folder.path, progress.stage)
            if (best := self._folder.checkpoints.best) and best.step == progress.step:
                self._recipe.export(self._folder.path / BEST, progress.stage)
            if (name := self._recipe.stages[progress.stage].name) and progress.step in self._starts[:-1]:
                remove_partial_files(self._folder.path / name)
                self._recipe.export(self._folder.path / name, progress.stage)

        learner = self._enter(self._stage)
        with learner.averaged():
            if self._config.average:
                learner.publish()
            self._ranks.first(write)

    def _resume(self, saved: Progress) -> None:
        tensors = self._ranks.each(lambda: self._folder.checkpoints.tensors(saved))
        for name, weight in named_weights(self._recipe.module).items():
            if WEIGHT + name not in tensors:
                raise VocableError(
                    f"The run in {self._folder.path} began without the stage that trains '{name}'. "
                    "Start a new run from it with init=."
                )
            weight.detach().copy_(tensors[WEIGHT + name])
        learner = self._enter(saved.stage)
        learner.load_optimizer_state(tensors)
        for optimizer, steps in zip(learner.optimizers, saved.optimizer_steps, strict=True):
            optimizer.steps = steps
        self._recipe.sampler.position, self._skipped = saved.position, saved.skipped
        # The run may have ended right after its checkpoint was written.
        self._ranks.first(lambda: self._folder.checkpoints.prune(self._config.keep))
        self._export(saved)


def _diverged(step: int) -> VocableError:
    return VocableError(
        f"Training diverged at step {step}; no checkpoint holds the damage. Start a new run with a lower train.lr."
    )
