"""The files that a comparison ends in, among them one page that needs nothing else."""

import base64
import io
import math
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2

from vocable.audio import Audio
from vocable.audio_files.writing import write_pieces
from vocable.files import write_json, write_text
from vocable.pipelines.compare.charts import chart
from vocable.pipelines.compare.formats import LEGEND, as_csv, as_markdown, cells
from vocable.pipelines.compare.scoring import Evaluation, Scored
from vocable.pipelines.compare.table import COLUMNS
from vocable.pipelines.evaluate.folder import Row, read_rows
from vocable.training.run_folder import RunFolder

_WORST, _OTHERS = 10, 10  # sentences to listen to
_MOST_SECONDS = 30  # of each
_CURVE_POINTS = 200
_QUALITIES = ("tts_wer", "tts_cer", "resynthesis_wer", "resynthesis_cer", "resynthesis_mos")
_LATENT_BITS = 16


def write_reports(result: dict[str, Any], systems: Sequence[Scored], folder: Path) -> None:
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        result=result,
        legend=LEGEND,
        table=cells(result),
        qualities=_qualities(result, systems),
        curves=[curve for system in systems if (curve := _curve(system))],
        samples=_samples([system for system in systems if "tts" in system.tasks]),
    )
    write_text(folder / "report.html", page)
    write_text(folder / "comparison.md", as_markdown(result))
    write_text(folder / "comparison.csv", as_csv(result))
    write_json(folder / "comparison.json", result)


def _qualities(result: dict[str, Any], systems: Sequence[Scored]) -> list[dict[str, Any]]:
    rates = [
        system.ceiling.result.get("bit_rate") or _LATENT_BITS * system.ceiling.result["latent_rate"]
        for system in systems
    ]
    charts = []
    for column in (each for each in COLUMNS if each.key in _QUALITIES):
        rows = zip(result["systems"], rates, strict=True)
        dots = [
            (row["name"], [(rate, row[column.key] * 100**column.is_share)]) for row, rate in rows if column.key in row
        ]
        axes = "Bit/s", column.title + ", %" * column.is_share
        charts += [chart(column.title, axes, dots, log_x=True)] if dots else []
    return charts


def _curve(system: Scored) -> dict[str, Any] | None:
    """Each system has its own axes, since each loss is in its own tokenizer's units."""
    rows, series = RunFolder(system.runs[0].folder).read_metrics(), []
    for title, key in (("training", "loss"), ("validation", "valid_loss")):
        points = [(row["step"], row[key]) for row in rows if math.isfinite(row.get(key, math.nan))]
        series += [(title, points[:: -math.ceil(len(points) / _CURVE_POINTS)][::-1])] if points else []
    return chart(system.name, ("Step", "Loss"), series) if series else None


def _samples(systems: Sequence[Scored]) -> list[dict[str, Any]]:
    """The sentences with the most errors over all systems, and then an even choice of the rest, down to the best."""
    if not systems:
        return []
    spoken = [system.tasks["tts"][0] for system in systems]
    items = list(zip(*(read_rows(each.folder) for each in spoken), strict=True))
    items.sort(key=lambda rows: -fmean(map(_error_rate, rows)))
    rest = items[_WORST:]
    chosen = items[:_WORST] + rest[:: -max(1, math.ceil(len(rest) / _OTHERS))][::-1]
    return [
        {"text": rows[0]["text"], "takes": [_take(*each) for each in zip(systems, spoken, rows, strict=True)]}
        for rows in chosen
    ]


def _take(system: Scored, spoken: Evaluation, row: Row) -> dict[str, Any]:
    take = {"name": system.name, "heard": row.get("refused", row["heard"]), "errors": _error_rate(row), "audio": None}
    if "audio" in row:
        audio, file = Audio.load(spoken.folder / row["audio"]), io.BytesIO()
        frames = audio.samples.T[: _MOST_SECONDS * audio.sample_rate].numpy()
        write_pieces(file, Path("sample.mp3"), [frames], audio.sample_rate, 1, "PCM_16")
        take["audio"] = base64.b64encode(file.getvalue()).decode()
    return take


def _error_rate(row: Row) -> float:
    errors, length = row["scores"].get("wer") or row["scores"]["cer"]
    return errors / max(length, 1)
