"""A model as a speaker: whether it says the text, in the right voice, and how well."""

from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from pathlib import Path
from typing import Any

import numpy as np

from vocable.audio import Audio
from vocable.data.manifest import blame
from vocable.data.sampling import Voices
from vocable.data.store import speaker_key
from vocable.errors import VocableError
from vocable.metrics.endings import is_cut_off
from vocable.metrics.error_rate import count_errors, units
from vocable.noise import keyed
from vocable.pipelines.evaluate.figures import Scores, noting, refusal, summary
from vocable.pipelines.evaluate.folder import EvaluationFolder, Row
from vocable.pipelines.evaluate.items import CHUNK, Item, read_items
from vocable.pipelines.evaluate.judges import Judges
from vocable.pipelines.model import Clip, Model
from vocable.pipelines.model.prompts import without_words
from vocable.pipelines.model.results import Speech, joined
from vocable.tokens import Tokens
from vocable.unscorable import Unscorable


def evaluate_speech(
    model: Model, data: Path, folder: EvaluationFolder, language: str | None, judges: Judges, seed: int
) -> dict[str, Any]:
    """The model gets each text and, if it takes one, another recording of the speaker: never the reference itself."""
    items = read_items(data, language, model, folder, "tts")
    judges.require("words", "A model's speech")
    judges.check_languages({item.language for item in items})
    folder.note(names := judges.names("words", "speaker", "mos"))
    prompts = _prompts(items, seed)

    def row(number: int, speech: Speech, heard: str) -> Row:
        item, reasons = items[number], dict[str, str]()
        errors, ran_away = count_errors(item.text, heard, item.language), speech.stop_reason == "length"
        cut_off = not ran_away and is_cut_off(*(units(text, item.language) for text in (item.text, heard)))
        scores: Scores = errors.scores() | {"cut_off": (int(cut_off), 1)}
        if model.config.by_word:
            reasons["runaway"] = "A TASLM's text sets the length of its speech."
        else:
            scores["runaway"] = int(ran_away), 1
        with noting(reasons, "speaker_similarity"):
            if model.corpus.takes_voice and not prompts[number]:
                raise Unscorable("The speaker has no other row to give the model as a prompt.")
            scores["speaker_similarity"] = _similarity(judges, prompts[number] or item, speech), 1
        with noting(reasons, "mos"):
            scores["mos"] = judges.mos(speech), 1
        told = {"id": item.id, "text": item.text, "heard": heard, "seconds": speech.seconds}
        return told | {
            "stop_reason": speech.stop_reason,
            **folder.save(number, speech),
            "scores": scores,
            "left_out": reasons,
        }

    def work(numbers: list[int]) -> Iterator[tuple[int, Row]]:
        silence = Speech(joined([], model.tokenizer.spec.sample_rate), "stop")
        for spoken, group in groupby(sorted(numbers, key=lambda n: items[n].language), lambda n: items[n].language):
            for chunk in batched(group, CHUNK):
                voices = {}
                for number in chunk:
                    try:
                        model.read(items[number].text, spoken)
                        voices[number] = _voice(model, prompts[number])
                    except VocableError as error:
                        reason = refusal(error, items[number].id, "silence")
                        yield number, row(number, silence, "") | {"refused": reason}
                sounds = model.speak([items[n].text for n in voices], [*voices.values()], seed, language=spoken)
                for number, speech, heard in zip(
                    voices, sounds, judges.heard(sounds, [spoken] * len(sounds)), strict=True
                ):
                    yield number, row(number, speech, heard)

    rows = folder.collect(len(items), work)
    result = {"task": "tts", "utterances": len(rows), "refused": sum("refused" in row for row in rows)}
    return folder.finish(result | {"judges": names} | summary(rows), rows)


def _prompts(items: Sequence[Item], seed: int) -> list[Item | None]:
    """For each item, the one whose recording gives its voice."""
    speakers = np.array([speaker_key(item.speaker) for item in items])
    voices = Voices(speakers, np.arange(len(items)), speakers.argsort(kind="stable"))
    others = (n if item.prompt_text else voices.pick(n, keyed(seed, item.id)) for n, item in enumerate(items))
    return [None if other is None else items[other] for other in others]


def _voice(model: Model, prompt: Item | None) -> Clip | None:
    if not (prompt and model.corpus.takes_voice):
        return None
    if model.config.by_word:
        return prompt.recording
    if isinstance(prompt.recording, Tokens):  # They have their words, and must give the same prompt as their manifest.
        return without_words(prompt.recording)
    return model.voice(prompt.recording, prompt.prompt_text, prompt.language)


def _similarity(judges: Judges, reference: Item, speech: Audio) -> float:
    if isinstance(reference.recording, Tokens):
        raise Unscorable("A store holds no recordings. Give its manifest.")
    with blame(f"'{reference.id}'"):
        return judges.similarity("speaker", Audio.load(reference.recording), speech)
