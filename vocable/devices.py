"""Where and in what precision a model runs."""

import torch

from vocable.errors import VocableError, unknown

PRECISIONS = ("fp32", "bf16")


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


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """A context that computes in `precision`, whatever the caller's own autocast says."""
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")
