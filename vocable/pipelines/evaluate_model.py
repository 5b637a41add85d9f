"""A model's error rate on held-out data, as a speaker and as a listener."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vocable.data.manifest import blame, read_manifest
from vocable.data.sampling import Voices
from vocable.data.store import Store, is_store, speaker_key
from vocable.errors import VocableError
from vocable.files import PathLike
from vocable.metrics.error_rate import ErrorRates, count_errors, count_letter_errors
from vocable.noise import keyed
from vocable.pipelines.evaluate_folder import EvaluationFolder
from vocable.pipelines.model import Clip, Model
from vocable.pipelines.model.prompts import without_words
from vocable.pretrained.recogniser import Recogniser
from vocable.pretrained.whisper import DEFAULT_WHISPER
from vocable.progress import log, progress_bar
from vocable.text import language_tag
from vocable.tokens import Tokens

_CHUNK = 32


@dataclass(frozen=True)
class Item:
    id: str
    text: str
    speaker: str | None
    language: str
    recording: Clip


def evaluate_model(
    model: Model,
    data: PathLike,
    task: str,
    folder: EvaluationFolder,
    language: str | None,
    judge: str | None,
    seed: int,
) -> dict[str, Any]:
    judge = judge or DEFAULT_WHISPER
    model.check_task(task)
    if task == "asr" and model.config.by_word and is_store(Path(data)):
        raise VocableError(f"The tokens in {data} hold their transcripts already. Give the store's manifest.")
    items = _items(Path(data), language, model)

    result: dict[str, Any] = {"task": task, "utterances": len(items)}
    trials = _speak(model, items, judge, seed, folder) if task == "tts" else _transcribe(model, items)
    rows, rates = [], ErrorRates()
    with folder.recording(result) as record, progress_bar("Evaluating", len(items), "clip") as bar:
        for item, row in trials:
            rates.add(errors := count_errors(item.text, row["heard"], item.language))
            if task == "asr" and errors.unit == "word":
                rates.add(count_letter_errors(item.text, row["heard"], item.language))
            counts = {"errors": errors.errors, "length": errors.length, "unit": errors.unit}
            rows.append({"id": item.id, "text": item.text, **row, **counts})
            record(rows[-1])
            bar.update()

        result |= rates.rates()
        if task == "tts":
            result["judge"] = judge
            result["refused"] = sum("refused" in row for row in rows)
            result["cut_short"] = sum(row.get("stop_reason") == "length" for row in rows)
        else:
            result["exact"] = sum(not row["errors"] for row in rows) / len(rows)
    return result


def _items(data: Path, language: str | None, model: Model) -> list[Item]:
    if is_store(data):
        store = Store(data)
        if language:
            store.check_language(language_tag(language))
        rows: list[tuple[Any, Clip]] = [(e, e.tokens) for e in map(store.__getitem__, store.originals)]
    else:
        rows = [(utterance, utterance.audio) for utterance in read_manifest(data, language or model.config.language)]
    for row, _ in rows:
        with blame(f"{data}, '{row.id}'"):
            model.known_language(row.language)
            if not row.text:
                raise VocableError("There is no text to score against. Give every row a 'text'.")
    return [Item(row.id, row.text, row.speaker, row.language, recording) for row, recording in rows]


def _transcribe(model: Model, items: list[Item]) -> Iterator[tuple[Item, dict[str, Any]]]:
    for start in range(0, len(items), _CHUNK):
        chunk = items[start : start + _CHUNK]
        recordings = []
        for item in chunk:
            with blame(f"'{item.id}'"):
                recordings.append(model.hear(item.recording, any_length=True))
        for item, heard in zip(chunk, model.transcribe(recordings), strict=True):
            yield item, {"heard": heard}


def _speak(
    model: Model, items: list[Item], judge: str, seed: int, folder: EvaluationFolder
) -> Iterator[tuple[Item, dict[str, Any]]]:
    """The model gets each text and, if it takes one, another recording of the speaker: never the reference itself."""
    recogniser = Recogniser(judge, model.lm.device)
    for language in {item.language for item in items}:
        recogniser.check(language)
    numbers = np.arange(len(items))
    speakers = np.array([speaker_key(item.speaker) for item in items])
    voices = Voices(speakers, numbers, speakers.argsort(kind="stable"))

    def voice(number: int) -> Clip | None:
        other = voices.pick(number, keyed(seed, items[number].id)) if model.corpus.takes_voice else None
        recording = None if other is None else items[other].recording
        # A store's tokens have their words, and must give the same prompt as its manifest.
        return without_words(recording) if isinstance(recording, Tokens) and not model.config.by_word else recording

    by_language = defaultdict(list)
    for number, item in enumerate(items):
        try:
            with blame(f"'{item.id}'"):
                model.read(item.text, item.language)
            by_language[item.language].append(number)
        except VocableError as error:
            log.warning("%s It counts as silence.", error)
            yield item, {"heard": "", "refused": str(error)}

    for language, group in by_language.items():
        for start in range(0, len(group), _CHUNK):
            chunk = group[start : start + _CHUNK]
            spoken = model.speak([items[n].text for n in chunk], [voice(n) for n in chunk], seed, language=language)
            for number, speech, heard in zip(chunk, spoken, recogniser.transcribe([*spoken], language), strict=True):
                row = {"heard": heard, "seconds": speech.seconds, "stop_reason": speech.stop_reason}
                yield items[number], row | folder.save(number, speech)
