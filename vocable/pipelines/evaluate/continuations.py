"""How sensibly a model goes on from the opening of a recording, as a text model sees it."""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

from vocable.audio import Audio, as_audio
from vocable.data.manifest import blame
from vocable.errors import VocableError
from vocable.metrics.endings import repeated_pairs
from vocable.metrics.error_rate import units
from vocable.pipelines.evaluate.figures import Scores, noting, refusal, summary
from vocable.pipelines.evaluate.folder import EvaluationFolder, Row
from vocable.pipelines.evaluate.items import CHUNK, Item, read_items
from vocable.pipelines.evaluate.judges import Judges
from vocable.pipelines.model import Model
from vocable.pipelines.model.results import joined

_PROMPT_SECONDS, _CONTINUED_SECONDS = 3, 5


def evaluate_continuations(
    model: Model, data: Path, folder: EvaluationFolder, language: str | None, judges: Judges, seed: int
) -> dict[str, Any]:
    items = read_items(data, language, model, folder, "continue")
    judges.require("words", "A continuation")
    judges.check_languages(languages := {item.language for item in items})
    judges.check_text(languages)
    folder.note(names := judges.names("words", "text", "speaker", "mos"))

    def work(numbers: list[int]) -> Iterator[tuple[int, Row]]:
        for chunk in batched(numbers, CHUNK):
            prompts, sounds, notes = zip(*(_continued(model, items[number], seed) for number in chunk), strict=True)
            languages = [items[number].language for number in chunk]
            texts = zip(judges.heard(prompts, languages), judges.heard(sounds, languages), strict=True)
            for place, (opening, heard) in enumerate(texts):
                reasons: dict[str, str] = {}
                scores: Scores = {"perplexity": judges["text"](opening, heard)}
                scores["repetition"] = repeated_pairs(units(heard, languages[place]))
                with noting(reasons, "speaker_similarity"):
                    scores["speaker_similarity"] = judges.similarity("speaker", prompts[place], sounds[place]), 1
                with noting(reasons, "mos"):
                    scores["mos"] = judges.mos(sounds[place]), 1
                row = {"id": items[number := chunk[place]].id, "text": opening, "heard": heard} | notes[place]
                yield number, row | folder.save(number, sounds[place]) | {"scores": scores, "left_out": reasons}

    rows = folder.collect(len(items), work)
    result = {"task": "continue", "utterances": len(rows), "refused": sum("refused" in row for row in rows)}
    return folder.finish(result | {"judges": names} | summary(rows), rows)


def _continued(model: Model, item: Item, seed: int) -> tuple[Audio, Audio, Row]:
    with blame(f"'{item.id}'"):
        whole = as_audio(item.recording)  # type: ignore[arg-type]
    prompt = Audio(whole.samples[:, : _PROMPT_SECONDS * whole.sample_rate].clone(), whole.sample_rate)
    try:
        more = model.continue_speech(prompt, seed, seconds=min(_CONTINUED_SECONDS, model.config.max_seconds))
    except VocableError as error:
        return prompt, joined([], whole.sample_rate), {"refused": refusal(error, item.id, "silence")}
    return prompt, more.audio, {"seconds": more.audio.seconds, "stop_reason": more.stop_reason}
