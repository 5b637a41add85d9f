"""How often a model answers spoken questions correctly: in its text, in its speech, and beside a cascade."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from vocable.audio import as_audio
from vocable.data.corpus import read_corpus
from vocable.data.manifest import Utterance, blame
from vocable.data.store import is_store
from vocable.errors import VocableError
from vocable.metrics.answers import contains_answer
from vocable.pipelines.evaluate.figures import Scores, refusal, summary
from vocable.pipelines.evaluate.folder import EvaluationFolder, Row
from vocable.pipelines.evaluate.items import CHUNK
from vocable.pipelines.evaluate.judges import Judges
from vocable.pipelines.model import Model, WordModel
from vocable.pretrained.backbone import SCRATCH
from vocable.tokens import Tokens

_ANSWER_TOKENS = 32  # of a backbone's own. A longer answer would hold the reference by chance.
_RATIOS = {"text_over_cascade": ("text", "cascade"), "speech_over_text": ("speech", "text")}


def evaluate_answers(
    model: Model, data: Path, folder: EvaluationFolder, language: str | None, judges: Judges, seed: int
) -> dict[str, Any]:
    """The model gets each row's audio and nothing else. A question that it refuses counts as wrong."""
    questions = _questions(data, language, model, folder)
    cascade = model.cascade() if isinstance(model, WordModel) and model.config.backbone != SCRATCH else None
    folder.note(names := judges.names("words") if model.speaks_answers else {})
    if names:
        judges.check_languages([model.known_language(None)])
    parts = ["text", *["speech"] * bool(names), *["cascade"] * bool(cascade)]

    def work(numbers: list[int]) -> Iterator[tuple[int, Row]]:
        for chunk in batched(numbers, CHUNK):
            for number, row in _trials(model, cascade, judges if names else None, questions, chunk, seed, folder):
                asked = questions[number]
                marks = {part: int(contains_answer(row.get(part, ""), asked.answers, asked.language)) for part in parts}
                scores: Scores = {f"{part}_accuracy": (mark, 1) for part, mark in marks.items()}
                scores |= {name: (marks[a], marks[b]) for name, (a, b) in _RATIOS.items() if {a, b} <= marks.keys()}
                reasons = {"speech_accuracy": judges.absence("words")} if model.speaks_answers and not names else {}
                yield (
                    number,
                    {"id": asked.id, "references": asked.answers, **row, "scores": scores, "left_out": reasons},
                )

    rows = folder.collect(len(questions), work)
    result = {"task": "qa", "utterances": len(rows), "refused": sum("refused" in row for row in rows)}
    return folder.finish(result | {"judges": names} | summary(rows), rows)


def _questions(data: Path, language: str | None, model: Model, folder: EvaluationFolder) -> list[Utterance]:
    if is_store(data):
        raise VocableError(f"Questions are answered from their audio, and {data} is a store. Give its manifest.")
    questions = list(read_corpus(data, language or model.config.language))
    for question in questions:
        with blame(question.where):
            model.known_language(question.language)
            folder.note_recording(question.audio)
            folder.note(question.id, question.answers, question.language)
            if not question.answers:
                raise VocableError("There is no answer to score against. Give every row an 'answer'.")
    return questions


def _trials(
    model: Model,
    cascade: WordModel | None,
    judges: Judges | None,
    questions: Sequence[Utterance],
    numbers: Sequence[int],
    seed: int,
    folder: EvaluationFolder,
) -> Iterator[tuple[int, Row]]:
    heard: dict[int, Tokens] = {}
    for number in numbers:
        with blame(questions[number].where):
            audio = as_audio(questions[number].audio)
        try:
            heard[number] = model.listen(audio)
        except VocableError as error:
            yield number, {"refused": refusal(error, questions[number].id, "wrong")}
    limit = _ANSWER_TOKENS if model.config.text.kind == "backbone" else None
    answers = model.answer([*heard.values()], seed=seed, max_tokens=limit)
    sounds = [answer.audio for answer in answers if answer.audio]
    others = {
        "speech": judges.heard(sounds, [model.known_language(None)] * len(sounds)) if judges else [],
        "cascade": cascade.written_answers([*heard.values()], _ANSWER_TOKENS) if cascade else [],
    }
    for place, (number, answer) in enumerate(zip(heard, answers, strict=True)):
        row = {"question": answer.question, "text": answer.text, "stop_reason": answer.stop_reason}
        yield (
            number,
            row | {part: texts[place] for part, texts in others.items() if texts} | folder.save(number, answer.audio),
        )
