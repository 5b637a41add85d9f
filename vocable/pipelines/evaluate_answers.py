"""How often a model answers spoken questions correctly: in its text, in its speech, and beside a cascade."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from vocable.audio import as_audio
from vocable.data.manifest import Utterance, blame, read_manifest
from vocable.data.store import is_store
from vocable.errors import VocableError
from vocable.files import PathLike
from vocable.metrics.answers import contains_answer
from vocable.metrics.bootstrap import ratio_interval
from vocable.pipelines.evaluate_folder import EvaluationFolder
from vocable.pipelines.model import Model, WordModel
from vocable.pipelines.tokenizer_scores import NO_JUDGE
from vocable.pretrained.recogniser import Recogniser
from vocable.pretrained.whisper import DEFAULT_WHISPER
from vocable.progress import log, progress_bar
from vocable.tokens import Tokens

_CHUNK = 32
_ANSWER_TOKENS = 32  # of a backbone's own. A longer answer would hold the reference by chance.
_RATIOS = {"text_over_cascade": ("text", "cascade"), "speech_over_text": ("speech", "text")}


def evaluate_answers(
    model: Model, data: PathLike, folder: EvaluationFolder, language: str | None, judge: str | None, seed: int
) -> dict[str, Any]:
    """The model gets each row's audio and nothing else. A question that it refuses counts as wrong."""
    model.check_task("qa")
    questions = _questions(Path(data), language, model, folder)
    cascade = model.cascade() if isinstance(model, WordModel) else None
    recogniser = None
    if judge != NO_JUDGE and model.speaks_answers:
        recogniser = Recogniser(judge or DEFAULT_WHISPER, model.lm.device)
        recogniser.check(model.known_language(None))
    parts = ["text", *["speech"] * bool(recogniser), *["cascade"] * bool(cascade)]

    result: dict[str, Any] = {"task": "qa", "utterances": len(questions)}
    correct: dict[str, list[bool]] = {part: [] for part in parts}
    with folder.recording(result) as record, progress_bar("Evaluating", len(questions), "question") as bar:
        refused = 0
        for question, row in _trials(model, cascade, recogniser, questions, seed, folder):
            marks = {part: contains_answer(row.get(part, ""), question.answers, question.language) for part in parts}
            for part, mark in marks.items():
                correct[part].append(mark)
            record({"id": question.id, "references": question.answers, **row, "correct": marks})
            refused += "refused" in row
            bar.update()
        result |= _summary(correct) | {"refused": refused} | ({"judge": recogniser.name} if recogniser else {})
    return result


def _questions(data: Path, language: str | None, model: Model, folder: EvaluationFolder) -> list[Utterance]:
    if is_store(data):
        raise VocableError(f"Questions are answered from their audio, and {data} is a store. Give its manifest.")
    questions = list(read_manifest(data, language or model.config.language))
    for question in questions:
        with blame(question.where):
            model.known_language(question.language)
            folder.check_not_input(question.audio)
            if not question.answers:
                raise VocableError("There is no answer to score against. Give every row an 'answer'.")
    return questions


def _trials(
    model: Model,
    cascade: WordModel | None,
    recogniser: Recogniser | None,
    questions: Sequence[Utterance],
    seed: int,
    folder: EvaluationFolder,
) -> Iterator[tuple[Utterance, dict[str, Any]]]:
    limit = _ANSWER_TOKENS if model.config.text.kind == "backbone" else None
    for start in range(0, len(questions), _CHUNK):
        heard: dict[int, Tokens] = {}
        for number, question in enumerate(questions[start : start + _CHUNK], start):
            with blame(question.where):
                audio = as_audio(question.audio)
            try:
                heard[number] = model.listen(audio)
            except VocableError as error:
                log.warning("'%s': %s It counts as wrong.", question.id, error)
                yield question, {"refused": str(error)}
        answers = model.answer([*heard.values()], seed=seed, max_tokens=limit)
        rows = [{"question": each.question, "text": each.text, "stop_reason": each.stop_reason} for each in answers]
        sounds = [answer.audio for answer in answers if answer.audio]
        others = {
            "speech": recogniser.transcribe(sounds, model.known_language(None)) if recogniser else [],
            "cascade": cascade.written_answers([*heard.values()], _ANSWER_TOKENS) if cascade else [],
        }
        for place, (number, answer) in enumerate(zip(heard, answers, strict=True)):
            row = rows[place] | {part: texts[place] for part, texts in others.items() if texts}
            yield (
                questions[number],
                row | (folder.save(number, answer.audio) if answer.audio and answer.audio.seconds else {}),
            )


def _summary(correct: dict[str, list[bool]]) -> dict[str, Any]:
    pairs: dict[str, Any] = {f"{part}_accuracy": (marks, [1] * len(marks)) for part, marks in correct.items()}
    pairs |= {name: (correct[a], correct[b]) for name, (a, b) in _RATIOS.items() if {a, b} <= correct.keys()}
    summary: dict[str, Any] = {}
    for name, (tops, bottoms) in pairs.items():
        summary[name] = sum(tops) / sum(bottoms) if any(bottoms) else None
        summary[f"{name}_interval"] = ratio_interval(tops, bottoms)
    return summary
