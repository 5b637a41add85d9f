"""A comparison's table as cells, as Markdown and as CSV."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from vocable.pipelines.compare.table import COLUMNS, Column

LEGEND = (
    "Brackets hold 95% intervals. The best figure is in bold, and ≈ marks one that differs from it only within noise."
)

_FACTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "head": ("Head", str),
    "bit_rate": ("Bit/s", "{:,.0f}".format),
    "weights": ("Weights", lambda count: f"{count / 1e6:,.1f}M"),
    "hours_seen": ("Hours seen", "{:,.1f}".format),
    "positions": ("Positions trained", lambda count: f"{count / 1e6:,.2f}M"),
    "training_seconds": (
        "Training time",
        lambda time: f"{time / 60:.1f} min" if time < 7200 else f"{time / 3600:.1f} h",
    ),
}


class Cell(NamedTuple):
    text: str
    interval: str = ""
    best: bool = False


def cells(result: dict[str, Any]) -> list[tuple[str, list[Cell]]]:
    """A row for each figure, with a cell for each system: there are usually more figures than systems."""
    systems = result["systems"]
    scores = [(each.title, [_cell(each, system) for system in systems]) for each in _columns(result)]
    facts = [
        (title, [Cell("" if system[key] is None else form(system[key])) for system in systems])
        for key, (title, form) in _FACTS.items()
    ]
    return [(title, row) for title, row in scores + facts if any(cell.text for cell in row)]


def as_markdown(result: dict[str, Any]) -> str:
    def shown(cell: Cell) -> str:
        return f"{'**' * cell.best}{_literal(cell.text)}{'**' * cell.best} {cell.interval}".strip()

    names = [_literal(system["name"]) for system in result["systems"]]
    rows = [["", *names], ["---"] * (1 + len(names)), *([title, *map(shown, own)] for title, own in cells(result))]
    notes = [f"On {result['utterances']} recordings. {LEGEND}", *map(_literal, result["notes"])]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + "".join(f"\n{note}\n" for note in notes)


def as_csv(result: dict[str, Any]) -> str:
    file, columns = io.StringIO(), _columns(result)
    writer, facts = csv.writer(file, lineterminator="\n"), ["name", "tokenizer", *_FACTS]
    writer.writerow([*facts, *(each.key + end for each in columns for end in ("", "_low", "_high", "_items", "_rank"))])
    for system in result["systems"]:
        row = [_inert(system[key]) for key in facts]
        for key in (each.key for each in columns):
            rank = next((name for name in ("best", "within_noise") if key in system[name]), "")
            row += [system.get(key), *(system.get(f"{key}_interval") or (None, None)), system.get(f"{key}_items"), rank]
        writer.writerow(row)
    return file.getvalue()


def _columns(result: dict[str, Any]) -> list[Column]:
    return [each for each in COLUMNS if any(each.key in system for system in result["systems"])]


def _cell(column: Column, system: dict[str, Any]) -> Cell:
    if column.key not in system:
        return Cell("")

    def number(value: float) -> str:
        return f"{100 * value:.1f}" if column.is_share else f"{value:,.{0 if value >= 100 else 2}f}"

    bounds, near = system[f"{column.key}_interval"], column.key in system["within_noise"]
    text = "≈ " * near + number(system[column.key]) + "%" * column.is_share
    return Cell(text, f"({number(bounds[0])} to {number(bounds[1])})" if bounds else "", column.key in system["best"])


def _literal(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def _inert(value: Any) -> Any:
    """A spreadsheet would take some names for formulas."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
