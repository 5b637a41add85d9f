"""`eval`: score a model or a tokenizer on held-out data."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vocable.data.pairs import READERS
from vocable.errors import VocableError, unknown
from vocable.files import PathLike
from vocable.pipelines.evaluate.folder import EvaluationFolder
from vocable.pipelines.evaluate.judges import Choice, Judges
from vocable.pipelines.evaluate.tokenizer import evaluate_tokenizer
from vocable.pipelines.names import is_tokenizer
from vocable.tokenizers import Tokenizer, load_tokenizer

if TYPE_CHECKING:
    from vocable.pipelines.model import Model

TASKS = ("tts", "asr", "qa", "continue", *READERS)


def evaluate(
    target: "PathLike | Model | Tokenizer",
    data: PathLike,
    task: str | None = None,
    out: PathLike | None = None,
    *,
    language: str | None = None,
    judge: Choice | Judges = None,
    levels: int | None = None,
    probe: PathLike | None = None,
    seed: int = 0,
    device: str | None = None,
    precision: str = "fp32",
) -> dict[str, Any]:
    """Score `target` on `data`. `out` gets the result, a row per item and the audio, and lets the work resume.

    A model's `task` is one of `TASKS`, by default the first that it can do. A tokenizer is scored on its first `levels`
    codebooks, by default all, and with `probe` by a recogniser that is trained on the tokens of that data.
    `judge` is a Whisper, "none", or names by role, as in `{"speaker": "none"}`.
    """
    folder, data, task = EvaluationFolder(out, data), Path(data), task and task.lower()

    def judges(tokenizer: Tokenizer) -> Judges:
        return judge if isinstance(judge, Judges) else Judges(judge, tokenizer.device)

    if isinstance(target, Tokenizer) or (isinstance(target, str | os.PathLike) and is_tokenizer(target)):
        if task is not None:
            raise VocableError("A tokenizer has no tasks. Leave out --task.")
        tokenizer = target if isinstance(target, Tokenizer) else load_tokenizer(target, device, precision, precision)
        return evaluate_tokenizer(tokenizer, data, folder, language, judges(tokenizer), levels, probe, seed)

    # Only models need transformers, which is slow to import.
    from vocable.pipelines.evaluate import answers, continuations, pairs, speech, transcripts
    from vocable.pipelines.model import Model, load

    if task not in (None, *TASKS):
        raise unknown("task", task, TASKS)
    if levels is not None or probe:
        raise VocableError(f"Only a tokenizer takes --{'probe' if probe else 'levels'}. Leave it out.")
    model = target if isinstance(target, Model) else load(target, device, precision)
    task = task or next(iter(model.tasks), "tts")
    model.check_task("continue" if task in READERS else task)
    folder.note(task, seed, folder.path and model.fingerprint())
    if task in READERS:
        return pairs.evaluate_pairs(model, task, data, folder)
    if task == "asr":
        return transcripts.evaluate_transcripts(model, data, folder, language)
    judged = {
        "tts": speech.evaluate_speech,
        "qa": answers.evaluate_answers,
        "continue": continuations.evaluate_continuations,
    }
    return judged[task](model, data, folder, language, judges(model.tokenizer), seed)
