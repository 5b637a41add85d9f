"""The ABX error: how often a triphone X is nearer to B, whose middle phone differs, than to A, which is the same."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from statistics import fmean

from vocable.metrics.dtw import angular_dtw
from vocable.metrics.triphones import Triphone, group
from vocable.noise import keyed
from vocable.unscorable import Unscorable

_DRAWS = 8  # for each X, which keeps the time linear in the items
_TIE = 1e-7  # The angle between equal vectors is zero only to within rounding.


def abx(items: Sequence[Triphone], across: bool, seed: int = 0) -> tuple[list[float], int]:
    """The error of each pair of phones, and the trials. A and B share a speaker: X's own, or with `across` another."""
    if across and len({item.speaker for item in items}) == 1:
        raise Unscorable("The phone times are all of one speaker.")
    distance = cache(lambda first, second: angular_dtw(first.latents, second.latents))
    errors: dict[tuple, dict[tuple, list[float]]] = defaultdict(lambda: defaultdict(list))
    for context in group(items, lambda item: item.context).values():
        for a, b, x in _trials(context, across, seed):
            lead = distance(x, b) - distance(x, a)
            errors[a.phone, b.phone][a.context, a.speaker].append(0.5 if abs(lead) < _TIE else float(lead < 0))
    if not errors:
        raise Unscorable("No triphone occurs twice and also with another middle phone. Give more recordings.")
    # Averaged in stages, so that common contexts and phones weigh no more than rare ones.
    by_pair = [fmean(map(fmean, cells.values())) for cells in errors.values()]
    return by_pair, sum(len(cell) for cells in errors.values() for cell in cells.values())


def _trials(items: list[Triphone], across: bool, seed: int) -> Iterator[tuple[Triphone, Triphone, Triphone]]:
    """Different (A, B, X) among the items of one context."""
    speakers = group(items, lambda item: item.speaker)
    for same in group(items, lambda item: item.phone).values():
        others = {name: [item for item in own if item.phone != same[0].phone] for name, own in speakers.items()}
        for x in same:
            matches = [a for a in same if a is not x and (a.speaker != x.speaker) == across and others[a.speaker]]
            if not matches:
                continue
            generator = keyed(seed, "abx", x.id)
            drawn = [matches[number] for number in generator.integers(len(matches), size=_DRAWS)]
            pairs = [(a, others[a.speaker][generator.integers(len(others[a.speaker]))]) for a in drawn]
            yield from ((a, b, x) for a, b in dict.fromkeys(pairs))
