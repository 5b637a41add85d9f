"""Placing points and ticks for the report's charts, which its template draws as SVG."""

import math
from collections.abc import Callable, Sequence
from typing import Any

WIDTH, HEIGHT = 420, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 30, 16, 44

Points = Sequence[tuple[float, float]]


def chart(
    title: str, axes: tuple[str, str], series: Sequence[tuple[str, Points]], log_x: bool = False
) -> dict[str, Any]:
    """Each of `series` is a name and its points. One point is drawn as a dot, and more as a line."""
    series = [(name, [(math.log10(x) if log_x else x, y) for x, y in points]) for name, points in series if points]
    across, x_ticks = _axis([x for _, points in series for x, _ in points], _LEFT, WIDTH - _RIGHT, log_x)
    up, y_ticks = _axis([y for _, points in series for _, y in points], HEIGHT - _BOTTOM, _TOP, False)
    return {
        "title": title,
        "axes": axes,
        "box": (WIDTH, HEIGHT, _LEFT, WIDTH - _RIGHT, _TOP, HEIGHT - _BOTTOM),
        "x_ticks": [(across(x), f"{10**x if log_x else x:,.10g}") for x in x_ticks],
        "y_ticks": [(up(y), f"{y:,.6g}") for y in y_ticks],
        "series": [(name, [(across(x), up(y)) for x, y in points]) for name, points in series],
    }


def _axis(values: Sequence[float], start: int, end: int, whole: bool) -> tuple[Callable[[float], float], list[float]]:
    """From a value to its place, and round ticks that enclose all `values`."""
    span = (max(values) - min(values)) or abs(values[0]) or 1
    unit = 10.0 ** math.floor(math.log10(span / 4))
    step = 1.0 if whole else unit * next(each for each in (1, 2, 5, 10) if span / (each * unit) <= 5)
    first = math.floor(min(values) / step)
    last = max(math.ceil(max(values) / step), first + 1)

    def place(value: float) -> float:
        return round(start + (end - start) * (value / step - first) / (last - first), 1)

    return place, [number * step for number in range(first, last + 1)]
