"""Where and in what precision a model runs."""

import shutil
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import is_dataclass, replace
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch

from vocable.errors import VocableError, unknown

PRECISIONS = ("fp32", "bf16")

# Dense bf16 TFLOP/s from NVIDIA's data sheets. The first name that is part of a card's counts.
_PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or CUDA where there is one and the CPU otherwise."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise unknown("device", name, ["cpu", "cuda"]) from error
    if device.type != "cpu" and not (device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()):
        raise VocableError(f"The device '{name}' is not available. Use 'cpu', or one that `vocable info` lists.")
    return device


def moved[T](batch: T, device: torch.device) -> T:
    """A tensor, or a dataclass with all the tensors in it, on `device`."""
    given: Any = batch
    if is_dataclass(batch):
        return replace(given, **{name: moved(value, device) for name, value in vars(batch).items()})
    return given.to(device, non_blocking=device.type == "cuda") if torch.is_tensor(batch) else batch


def aside(device: torch.device) -> AbstractContextManager[Any]:
    """A context whose work a GPU does beside what it is already doing. Its inputs must be complete."""
    return torch.cuda.stream(_second_stream(device)) if device.type == "cuda" else nullcontext()


@cache
def _second_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)


@cache
def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. Elsewhere torch emulates it, many times as slowly as fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


@cache
def has_triton() -> bool:
    """Triton builds its launcher with a C compiler."""
    return bool(find_spec("triton") and (shutil.which("gcc") or shutil.which("clang")))


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """A context that computes in `precision`, whatever the caller's own autocast says."""
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


@cache
def peak_flops(device: torch.device, precision: str) -> float:
    """What MFU is a share of: a listed card's rated speed, or else the best of a few large matrix products."""
    if device.type == "cuda" and precision == "bf16":
        for name, teraflops in _PEAKS.items():
            if name in torch.cuda.get_device_name(device):
                return teraflops * 1e12
    size, times = 4096 if device.type == "cuda" else 512, []
    matrix = torch.ones(size, size, device=device, dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    with autocast(device, precision):
        for _ in range(8):
            start = time.perf_counter()
            (matrix @ matrix)[0, 0].item()
            times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
