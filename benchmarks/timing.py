"""Timing side by side."""

import time
from collections.abc import Callable


def best_times(runs: list[Callable[[], object]], repeats: int) -> list[float]:
    """The runs take turns, so that a slow spell of the machine falls on all. Each ends with its result on the CPU."""
    times = [float("inf")] * len(runs)
    for _ in range(repeats):
        for index, run in enumerate(runs):
            start = time.perf_counter()
            run()
            times[index] = min(times[index], time.perf_counter() - start)
    return times
