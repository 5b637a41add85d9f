"""Measuring time and memory."""

import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import vocable
from vocable.training.monitor import Monitor


def best_times(runs: list[Callable[[], object]], repeats: int) -> list[float]:
    """The runs take turns, so that a slow spell of the machine falls on all. Each ends with its result on the CPU."""
    times = [float("inf")] * len(runs)
    for _ in range(repeats):
        for index, run in enumerate(runs):
            start = time.perf_counter()
            run()
            times[index] = min(times[index], time.perf_counter() - start)
    return times


def apart[T](work: Callable[..., T], *arguments: object) -> T:
    """Call `work` in a new process, which has its own peak memory and gives it all back."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def peak_gigabytes(device: str = "cpu") -> float:
    """The most that this process has held on `device`."""
    if device != "cpu":
        return torch.cuda.max_memory_allocated() / 1e9
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


class _Enough(Exception):
    pass


def first_steps(count: int, config: str, data: Path, settings: dict[str, Any], device: str) -> list[dict[str, float]]:
    """The metrics of a run's first `count` steps. It stops there, before any validation or checkpoint."""
    rows = []

    def note(_: Monitor, row: dict[str, float]) -> None:
        rows.append(row)
        if len(rows) == count:
            raise _Enough

    settings = settings | {"train.log_every": 1, "train.tensorboard": False}
    with tempfile.TemporaryDirectory() as out, mock.patch.object(Monitor, "log", note), suppress(_Enough):
        vocable.train(config, data, out, overrides=settings, device=device)
    return rows


def mean_rate(rows: list[dict[str, float]], name: str = "audio_seconds_per_second") -> float:
    """Over steps of about the same work."""
    return statistics.harmonic_mean([row[name] for row in rows])
