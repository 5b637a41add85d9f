"""`eval`: score a model or a tokenizer on held-out data."""

import os
from typing import TYPE_CHECKING, Any

from vocable.errors import VocableError, unknown
from vocable.files import PathLike
from vocable.pipelines.evaluate_folder import EvaluationFolder
from vocable.pipelines.evaluate_tokenizer import evaluate_tokenizer
from vocable.pipelines.names import is_tokenizer
from vocable.pipelines.tokenizer_scores import NO_JUDGE
from vocable.tokenizers import Tokenizer, load_tokenizer

if TYPE_CHECKING:
    from vocable.pipelines.model import Model

TASKS = ("tts", "asr", "qa")


def evaluate(
    target: "PathLike | Model | Tokenizer",
    data: PathLike,
    task: str | None = None,
    out: PathLike | None = None,
    *,
    language: str | None = None,
    judge: str | None = None,
    levels: int | None = None,
    seed: int = 0,
    device: str | None = None,
    precision: str = "fp32",
) -> dict[str, Any]:
    """Score `target` on a manifest or store. `out` gets the result, a row per utterance, and the audio.

    A model's `task` is "tts", where `judge` listens to it, "asr" or "qa". It defaults to the first that it can do.
    A tokenizer is scored on its first `levels` codebooks, by default all. With `judge="none"` it gets no error rate.
    """
    folder = EvaluationFolder(out, data)
    if isinstance(target, Tokenizer) or (isinstance(target, str | os.PathLike) and is_tokenizer(target)):
        if task is not None:
            raise VocableError("A tokenizer has no tasks. Leave out --task.")
        tokenizer = target if isinstance(target, Tokenizer) else load_tokenizer(target, device, precision, precision)
        return evaluate_tokenizer(tokenizer, data, folder, language, judge, levels, seed)

    # Only models need transformers, which is slow to import.
    from vocable.pipelines.evaluate_answers import evaluate_answers
    from vocable.pipelines.evaluate_model import evaluate_model
    from vocable.pipelines.model import Model, load

    if task not in (None, *TASKS):
        raise unknown("task", task, TASKS)
    model = target if isinstance(target, Model) else load(target, device, precision)
    task = task or next((each for each in model.tasks if each in TASKS), "tts")
    if levels is not None:
        raise VocableError("Only a tokenizer can be scored on some of its codebooks. Leave out --levels.")
    if task == "qa":
        return evaluate_answers(model, data, folder, language, judge, seed)
    if task == "tts" and judge == NO_JUDGE:
        raise VocableError(f"A model's speech is scored by the judge alone. Leave out --judge {NO_JUDGE}.")
    return evaluate_model(model, data, task, folder, language, judge, seed)
