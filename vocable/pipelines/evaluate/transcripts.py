"""A model's error rate as a listener."""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

from vocable.data.manifest import blame
from vocable.errors import NoWords
from vocable.metrics.error_rate import transcript_scores
from vocable.pipelines.evaluate.figures import summary
from vocable.pipelines.evaluate.folder import EvaluationFolder, Row
from vocable.pipelines.evaluate.items import CHUNK, read_items
from vocable.pipelines.model import Clip, Model


def evaluate_transcripts(model: Model, data: Path, folder: EvaluationFolder, language: str | None) -> dict[str, Any]:
    items = read_items(data, language, model, folder, "asr")

    def work(numbers: list[int]) -> Iterator[tuple[int, Row]]:
        for chunk in batched(numbers, CHUNK):
            recordings: list[Clip] = []
            for item in map(items.__getitem__, chunk):
                with blame(f"'{item.id}'"):
                    recordings.append(model.hear(item.recording, any_length=True))
            for number, heard in zip(chunk, _transcribed(model, recordings), strict=True):
                item = items[number]
                scores = transcript_scores(item.text, heard, item.language)
                scores["exact"] = int(not scores.get("wer", scores["cer"])[0]), 1
                yield number, {"id": item.id, "text": item.text, "heard": heard, "scores": scores}

    rows = folder.collect(len(items), work)
    return folder.finish({"task": "asr", "utterances": len(rows)} | summary(rows), rows)


def _transcribed(model: Model, recordings: list[Clip]) -> list[str]:
    """A TASLM refuses a recording in which it hears no words. All of them then count as missed."""
    try:
        return model.transcribe(recordings)
    except NoWords:
        return [""] if len(recordings) == 1 else [_transcribed(model, [each])[0] for each in recordings]
