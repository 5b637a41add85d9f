"""What the Numba kernels share: how they are compiled, and how they divide their work."""

from typing import Any

import numba
import torch


def can_cache() -> bool:
    """In a container, neither the package's folder nor the home may be writable, and Numba then refuses to import."""
    try:
        numba.njit(cache=True)(can_cache)
    except RuntimeError:
        return False
    return True


OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz"}, "cache": can_cache(), "error_model": "numpy"}


def share(alone: Any, in_parallel: Any, arguments: tuple[Any, ...], worth_sharing: bool = True) -> None:
    """Use as many threads as torch does. One stays clear of Numba's pool, which a forked worker must not touch."""
    if not worth_sharing or (threads := torch.get_num_threads()) == 1:
        alone(arguments, 0, 1)
        return
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:  # Starting its pool resets the OpenMP that the two libraries share.
        torch.set_num_threads(threads)
    in_parallel(arguments, threads)
