"""Each rank's share of each step's examples, made into batches ahead of time."""

import signal
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from vocable.data.sampling import Pick, deal
from vocable.errors import VocableError
from vocable.ranks import Ranks
from vocable.training.config import TrainConfig
from vocable.training.recipe import Batch, Recipe, stage_of

_GPU_WORKERS = 4


@dataclass(frozen=True)
class Load:
    """One step's work for this rank."""

    step: int
    batches: list[Batch]
    seconds: float  # of audio on all ranks
    position: list[tuple[int, float]]  # the sampler's, after this step


def own_batches(
    recipe: Recipe, picks: Sequence[Pick], step: int | None, stage: int, config: TrainConfig, ranks: Ranks
) -> list[Batch]:
    """Every rank draws the same global batch and takes its own parts, so their number does not change what is seen."""
    parts = deal(picks, ranks.size * config.accumulation)
    return [recipe.batch(part, step, stage) for part in parts[ranks.number :: ranks.size]]


def feed(recipe: Recipe, steps: range, config: TrainConfig, ranks: Ranks) -> Generator[Load, None, None]:
    """The loads of `steps`, from where the recipe's sampler stands. On a CPU, workers would only take its cores."""
    workers = _GPU_WORKERS * (ranks.device.type == "cuda") if config.workers is None else config.workers
    loader: DataLoader[Load | VocableError] = DataLoader(
        _Loads(recipe, steps, config, ranks),
        batch_size=None,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,  # They share the store's columns that way.
        # A scheduler signals every process of a job. Workers must last until the checkpoint is written.
        worker_init_fn=lambda _: signal.signal(signal.SIGTERM, signal.SIG_IGN),  # type: ignore[arg-type]
        generator=torch.Generator(),  # or it would draw from the global one
    )
    loads: Any = iter(loader)
    try:
        for load in loads:
            if isinstance(load, VocableError):
                raise load
            yield load
    finally:
        if workers:  # At exit Python would send them the signal that they ignore, and wait for ever.
            loads._shutdown_workers()


class _Loads(IterableDataset[Load | VocableError]):
    def __init__(self, recipe: Recipe, steps: range, config: TrainConfig, ranks: Ranks) -> None:
        self._recipe, self._steps, self._config, self._ranks = recipe, steps, config, ranks

    def __iter__(self) -> Iterator[Load | VocableError]:
        """Workers take the steps in turn. A mistake travels as a value, or its message would gain a traceback."""
        worker, sampler = get_worker_info(), self._recipe.sampler
        mine = self._steps[worker.id :: worker.num_workers] if worker else self._steps
        try:
            for step, picks in zip(self._steps, sampler, strict=False):
                if step in mine:
                    stage = stage_of(self._recipe.stages, step)
                    batches = own_batches(self._recipe, picks, step, stage, self._config, self._ranks)
                    yield Load(step, batches, sum(pick.seconds for pick in picks), sampler.position)
        except VocableError as error:
            yield error
