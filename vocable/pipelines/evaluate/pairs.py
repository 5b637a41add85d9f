"""How often a model finds the right recording of a pair the likelier: sWUGGY, sBLIMP, SALMon and StoryCloze."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from statistics import fmean
from typing import Any

from vocable.audio import Audio
from vocable.audio_files.reading import Source
from vocable.data.pairs import read_contrasts
from vocable.errors import VocableError
from vocable.pipelines.evaluate.figures import refusal, summary
from vocable.pipelines.evaluate.folder import EvaluationFolder, Row
from vocable.pipelines.model import Model

_CHUNK = 8  # items, each with up to eight recordings
_TIE = 1e-6  # A batch rounds equal recordings differently.


def evaluate_pairs(model: Model, task: str, data: Path, folder: EvaluationFolder) -> dict[str, Any]:
    contrasts = read_contrasts(task, data)
    # A TASLM's words and its sound have separate scores. SALMon's pairs say the same words.
    part = "text" if model.config.by_word and task != "salmon" else "speech"
    for contrast in contrasts:
        folder.note(contrast.id, contrast.groups)
        for pair in contrast.pairs:
            for file in pair:
                folder.note_recording(Source(file))

    def work(numbers: list[int]) -> Iterator[tuple[int, Row]]:
        for chunk in batched(numbers, _CHUNK):
            files = [file for number in chunk for pair in contrasts[number].pairs for file in pair]
            found = dict(zip(files, _scores(model, files, [*map(Audio.load, files)], part), strict=True))
            for number in chunk:
                contrast = contrasts[number]
                mark = fmean(_mark(found[right], found[wrong]) for right, wrong in contrast.pairs)
                scores = dict.fromkeys(["accuracy", *(f"accuracy_{group}" for group in contrast.groups)], (mark, 1))
                pairs = [{file.name: found[file] for file in pair} for pair in contrast.pairs]
                yield number, {"id": contrast.id, "pairs": pairs, "scores": scores}

    rows = folder.collect(len(contrasts), work)
    refused = sum(None in pair.values() for row in rows for pair in row["pairs"])
    result = {"task": task, "utterances": len(rows), "refused": refused, "scored": part}
    return folder.finish(result | summary(rows), rows)


def _scores(model: Model, files: Sequence[Path], sounds: Sequence[Audio], part: str) -> list[float | None]:
    """None for a recording that the model refuses."""
    try:
        return [getattr(score, part) for score in model.plausibility(sounds)]
    except VocableError as error:
        if len(files) > 1:
            return [_scores(model, [file], [sound], part)[0] for file, sound in zip(files, sounds, strict=True)]
        refusal(error, files[0], "a wrong pair")
        return [None]


def _mark(right: float | None, wrong: float | None) -> float:
    if right is None or wrong is None:
        return 0.0
    return 0.5 if abs(right - wrong) <= _TIE * abs(right) else float(right > wrong)
