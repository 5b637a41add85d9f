"""The distance between two sequences of vectors, under dynamic time warping."""

import math

import numpy as np


def angular_dtw(first: np.ndarray, second: np.ndarray) -> float:
    """The mean angle, as a share of 180 degrees, along the cheapest path through two arrays [frames, width]."""
    angles = np.arccos(np.clip(_directions(first) @ _directions(second).T, -1, 1)) / np.pi
    # Each cell is the cost and the length of the cheapest path to it. On a few frames, lists are faster than arrays.
    wall = (math.inf, 0)
    above = [(0.0, 0)] + [wall] * len(second)
    for row in angles.tolist():
        cells = [wall]
        for column, angle in enumerate(row):
            cost, length = min(above[column], above[column + 1], cells[column])
            cells.append((cost + angle, length + 1))
        above = cells
    cost, length = above[-1]
    return cost / length


def _directions(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float64)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
