"""What the codes cost, and how much of each codebook they use."""

import math

import numpy as np


def count_codes(codes: np.ndarray, codebook_size: int) -> np.ndarray:
    """How often each code occurs in `codes` [steps, levels], as [levels, codebook_size]."""
    return np.stack([np.bincount(level, minlength=codebook_size) for level in codes.T])


def codebook_use(counts: np.ndarray) -> list[float]:
    """The share of each codebook that occurs at all."""
    return (counts > 0).mean(1).tolist()


def bit_rate(steps_per_second: float, levels: int, codebook_size: int) -> float:
    """Bits a second, without entropy coding."""
    return steps_per_second * levels * math.log2(codebook_size)
