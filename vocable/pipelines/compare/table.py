"""A comparison's figures: means over seeds, their intervals, and which differ from the best by more than noise."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from vocable.metrics.bootstrap import interval, luck_draws, ratio_draws
from vocable.pipelines.compare.effort import effort
from vocable.pipelines.compare.scoring import Evaluation, Scored
from vocable.pipelines.evaluate.figures import figure
from vocable.pipelines.evaluate.folder import read_rows

CEILING = "resynthesis"


class Column(NamedTuple):
    task: str
    name: str
    title: str
    lower_is_better: bool
    is_share: bool

    @property
    def key(self) -> str:
        return f"{self.task}_{self.name}"


# No likelihood of the model's own is among them: that depends on its tokenizer's units.
COLUMNS = [
    Column("tts", "wer", "TTS WER", True, True),
    Column("tts", "cer", "TTS CER", True, True),
    Column("tts", "speaker_similarity", "TTS speaker", False, False),
    Column("tts", "mos", "TTS MOS", False, False),
    Column("tts", "runaway", "Runaway", True, True),
    Column("tts", "cut_off", "Cut off", True, True),
    Column("asr", "wer", "ASR WER", True, True),
    Column("asr", "cer", "ASR CER", True, True),
    Column("continue", "perplexity", "Continuation perplexity", True, False),
    Column("continue", "repetition", "Repetition", True, True),
    Column(CEILING, "wer", "Ceiling WER", True, True),
    Column(CEILING, "cer", "Ceiling CER", True, True),
    Column(CEILING, "speaker_similarity", "Ceiling speaker", False, False),
    Column(CEILING, "mos", "Ceiling MOS", False, False),
    Column(CEILING, "pesq_wide", "Ceiling PESQ", False, False),
]


def tabulate(systems: Sequence[Scored], test: Path) -> dict[str, Any]:
    rows = [_about(system) for system in systems]
    scores = [
        {
            task: [[row["scores"] for row in read_rows(each.folder)] for each in own]
            for task, own in _tasks(system).items()
        }
        for system in systems
    ]
    for column in COLUMNS:
        _add_column(column, rows, [_pairs(own.get(column.task, []), column.name) for own in scores])
    results = [each.result for system in systems for own in _tasks(system).values() for each in own]
    return {
        "test": str(test),
        "utterances": results[0]["utterances"],
        "judges": {role: name for result in results for role, name in result.get("judges", {}).items()},
        "systems": rows,
        "notes": _notes(systems, rows, results),
    }


def _tasks(system: Scored) -> dict[str, list[Evaluation]]:
    return system.tasks | {CEILING: [system.ceiling]}


def _about(system: Scored) -> dict[str, Any]:
    config, efforts = system.runs[0].config, [*map(effort, system.runs)]
    spent = {key: value and fmean(each[key] for each in efforts) for key, value in efforts[0].items()}
    about: dict[str, Any] = {
        "name": system.name,
        "tokenizer": config.tokenizer,
        "head": config.head,
        "layouts": [*config.layouts.trained],
    }
    about |= {"runs": [str(run.folder) for run in system.runs], "bit_rate": system.ceiling.result.get("bit_rate")}
    return about | spent | {"best": [], "within_noise": []}


def _pairs(runs: list[list[dict[str, Any]]], name: str) -> np.ndarray | None:
    """[2, runs, items], with zeros for an item that lacks the figure, so that all systems' items line up."""
    pairs = np.array([[scores.get(name, (0, 0)) for scores in run] for run in runs], float)
    return pairs.transpose(2, 0, 1) if pairs.size and pairs[:, :, 1].any() else None


def _add_column(column: Column, rows: list[dict[str, Any]], pairs: Sequence[np.ndarray | None]) -> None:
    values, draws = {}, {}
    for number, own in enumerate(pairs):
        if own is not None:
            (tops, bottoms), by_run = own.sum(1), own[0].sum(1) / own[1].sum(1).clip(min=1)
            values[number], items = float(tops.sum() / bottoms.sum()), int(np.count_nonzero(bottoms))
            draws[number] = ratio_draws(tops, bottoms) + luck_draws(by_run, number)
            bounds = interval(draws[number].clip(min=min(0, values[number]))) if items > 1 else None
            rows[number] |= figure(column.key, values[number], bounds, items)
    if len(values) > 1:
        best = (min if column.lower_is_better else max)(values, key=values.__getitem__)
        for number in values:
            gap = interval(draws[number] - draws[best]) if rows[number][f"{column.key}_interval"] else None
            if values[number] == values[best]:
                rows[number]["best"].append(column.key)
            elif gap is None or gap[0] <= 0 <= gap[1]:
                rows[number]["within_noise"].append(column.key)


def _notes(systems: Sequence[Scored], rows: Sequence[dict[str, Any]], results: Sequence[dict[str, Any]]) -> list[str]:
    notes, configs = [], [system.runs[0].config for system in systems]
    if len(systems[0].runs) == 1:
        notes.append("With one seed, intervals cover the choice of test items, and not the luck of training.")
    for system, config in zip(systems, configs, strict=True):
        if config.by_word:
            notes.append(
                f"The tokens of {system.name} carry the text. Its TTS WER measures its decoder, its ASR its Whisper, "
                "and its bit rate leaves the text out."
            )
    backbones = {
        (each.backbone, *(asdict(each.scratch).values() if each.backbone == "scratch" else ())) for each in configs
    }
    unequal: dict[str, set[Any]] = {
        "backbones": backbones,
        "hours of audio seen": {f"{row['hours_seen'] or 0:.3g}" for row in rows},
    }
    notes += [f"These runs differ in their {what}." for what, values in unequal.items() if len(values) > 1]
    missing = {reason for result in results for reason in result["left_out"].values() if "is missing" in reason}
    return notes + sorted(missing)
