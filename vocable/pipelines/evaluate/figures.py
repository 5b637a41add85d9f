"""From items to figures. A row's `scores` hold two numbers for each figure, which is the ratio of their sums."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from vocable.errors import Unavailable, VocableError
from vocable.metrics.bootstrap import ratio_interval
from vocable.pipelines.evaluate.folder import Row
from vocable.progress import log
from vocable.unscorable import Unscorable

Scores = dict[str, Sequence[float]]


def summary(rows: Sequence[Row]) -> dict[str, Any]:
    """Each figure with its interval and count, and the reasons why any lacks some items, or all."""
    pairs: dict[str, list[Sequence[float]]] = defaultdict(list)
    declined: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        for name, pair in row["scores"].items():
            pairs[name].append(pair)
        for name, reason in row.get("left_out", {}).items():
            declined[name][reason] += 1
    result: dict[str, Any] = {}
    for name, own in pairs.items():
        tops, bottoms = zip(*own, strict=True)
        value = sum(tops) / sum(bottoms) if any(bottoms) else None
        result |= figure(name, value, ratio_interval(tops, bottoms), len(own))
    partly = {name: dict(reasons) for name, reasons in declined.items() if reasons.total() < len(rows)}
    left_out = {name: " ".join(reasons) for name, reasons in declined.items() if name not in partly}
    return result | {"skipped": partly, "left_out": left_out}


def figure(name: str, value: float | None, interval: list[float] | None, items: int) -> dict[str, Any]:
    """A perplexity is summed as its logarithm."""
    if name.endswith("perplexity") and value is not None:
        value, interval = math.exp(value), interval and [*map(math.exp, interval)]
    return {name: value, f"{name}_interval": interval, f"{name}_items": items}


def refusal(error: VocableError, item: object, counted_as: str) -> str:
    """The reason why an item counts against the score. A model or an extra that cannot be had stops the command."""
    if isinstance(error, Unavailable):
        raise error
    log.warning("'%s': %s It counts as %s.", item, error, counted_as)
    return str(error)


@contextmanager
def noting(reasons: dict[str, str], *names: str) -> Iterator[None]:
    """Keep the reason if the block finds that these figures are not defined."""
    try:
        yield
    except Unscorable as reason:
        reasons |= dict.fromkeys(names, str(reason))
