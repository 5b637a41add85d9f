"""The commands that measure: `eval` and `compare`."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import vocable
from vocable.cli.options import Device, Either, Json, Language, Seed, plain, show

Judge = Annotated[
    list[str] | None,
    Option(help="A Whisper to listen, 'none', or ROLE=NAME for words, speaker, emotion, mos, visqol, text or aligner."),
]


def evaluate(
    target: Annotated[str, Argument(help="A model or a tokenizer.")],
    data: Annotated[Path, Option(help="A manifest, a store, a Seed-TTS-Eval list or a paired benchmark's folder.")],
    task: Annotated[
        str | None,
        Option(help="tts, asr, qa, continue, swuggy, sblimp, salmon or storycloze. By default a model's first."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="A folder for each item's result and speech. With it, work resumes.")
    ] = None,
    language: Language = None,
    judge: Judge = None,
    levels: Annotated[int | None, Option(help="Score only this many of a tokenizer's first codebooks.")] = None,
    probe: Annotated[Path | None, Option(help="Data on whose tokens a small recogniser is trained.")] = None,
    seed: Seed = 0,
    device: Device = None,
    precision: Either = "fp32",
    as_json: Json = False,
) -> None:
    """Measure a model on a task, or a tokenizer's quality, phonetic content and speed."""
    options: dict[str, Any] = {"language": language, "judge": judge, "levels": levels, "probe": probe, "seed": seed}
    result = vocable.evaluate(target, data, task, out, **options, device=device, precision=precision)
    show(result, as_json, scores_as_text(result))


def compare(
    config: Annotated[list[str], Argument(help="A preset or YAML file and key=value overrides, or finished runs.")],
    data: Annotated[Path, Option(help="The manifest to train on. For finished runs, the one to test on.")],
    out: Annotated[Path, Option(help="The folder for the stores, runs, scores and report.")],
    tokenizers: Annotated[str | None, Option(help="As in mimi,past. mimi:codes picks a head.")] = None,
    test: Annotated[Path | None, Option(help="The manifest to test on. By default a share of --data.")] = None,
    seeds: Annotated[str | None, Option(help="As in 0,1,2, for a run with each.")] = None,
    judge: Judge = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Train one model on each of several tokenizers, or take finished runs, and compare them. Run again to resume."""
    from vocable.pipelines.compare.formats import as_markdown
    from vocable.settings import read_overrides

    numbers = (seeds or "").replace(",", " ").split()
    if not all(number.isdecimal() for number in numbers):
        raise vocable.VocableError(f"--seeds is '{seeds}'. Give whole numbers, as in 0,1,2.")
    settings = [each for each in config[1:] if "=" in each and not Path(each).exists()]
    options: dict[str, Any] = {"tokenizers": tokenizers, "test": test, "seeds": [*map(int, numbers)], "judge": judge}
    named = [each for each in config if each not in settings]
    result = vocable.compare(named, data, out, **options, overrides=read_overrides(settings), device=device)
    show(result, as_json, f"{as_markdown(result)}\nThe report is {out / 'report.html'}")


def scores_as_text(result: dict[str, Any]) -> str:
    """The figures, then a line for each reason why some are missing or cover only part of the data."""
    lines, notes = [], defaultdict(list)
    for key, value in result.items():
        if key not in ("skipped", "left_out") and not key.endswith(("_interval", "_items")) and value != {}:
            bounds, items = result.get(f"{key}_interval"), result.get(f"{key}_items")
            about = [f"{plain(bounds[0])} to {plain(bounds[1])}"] if bounds else []
            lines.append(f"{key}: {plain(value)}" + (f" ({', '.join([*about, f'n={items}'])})" if items else ""))
    for metric, reasons in result["skipped"].items():
        for reason, count in reasons.items():
            notes[f"skipped {count} of {result['utterances']} for", reason].append(metric)
    for metric, reason in result["left_out"].items():
        notes["left out", reason].append(metric)
    return "\n".join(lines + [f"{what} {plain(metrics)}: {reason}" for (what, reason), metrics in notes.items()])
