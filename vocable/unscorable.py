"""How a metric declines, where its library would give a made-up number or crash."""

import numpy as np

_SILENCE = 1e-4  # Peak to peak: about three steps of 16-bit audio.


class Unscorable(Exception):
    """The metric is not defined on this input. The message is the reason, and is the same for all such inputs."""


class Failed(Unscorable):
    """It is not defined because what is being judged has failed, which must count against that."""


def is_silent(wave: np.ndarray) -> bool:
    return not len(wave) or bool(np.ptp(wave) < _SILENCE)


def check_sound(reference: np.ndarray, estimate: np.ndarray | None = None) -> None:
    """Decline a silent reference, and a silent estimate for the metrics that pass one."""
    if is_silent(reference):
        raise Unscorable("The recording is silent.")
    if estimate is not None and is_silent(estimate):
        raise Failed("The resynthesis is silent.")
