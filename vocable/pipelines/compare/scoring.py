"""Evaluating every run of a comparison, and each tokenizer's resynthesis. The ranks share the evaluations out."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from vocable.data.corpus import read_corpus
from vocable.data.manifest import blame
from vocable.data.store import is_store
from vocable.errors import VocableError
from vocable.lm.saved import Description, find_model
from vocable.pipelines.compare.systems import System, folder_name
from vocable.pipelines.evaluate import evaluate
from vocable.pipelines.evaluate.judges import Judges
from vocable.pipelines.model import load
from vocable.pipelines.model.tasks import tasks_of
from vocable.progress import log
from vocable.ranks import Ranks

_TASKS = ("tts", "asr", "continue")


@dataclass(frozen=True)
class Evaluation:
    folder: Path
    result: dict[str, Any]


@dataclass(frozen=True)
class Scored:
    name: str
    runs: list[Description]
    tasks: dict[str, list[Evaluation]]  # one for each run
    ceiling: Evaluation  # of its tokenizer


def check_test(test: Path, systems: Sequence[System], judges: Judges, training: Path | None = None) -> None:
    """Meet now what would otherwise stop the comparison after its training."""
    if is_store(test):
        raise VocableError(f"{test} holds one tokenizer's tokens. Give its manifest.")
    language, files, languages = systems[0].language, set(), set()
    for row in read_corpus(test, language):
        with blame(row.where):
            row.audio.check_exists()
            if not row.text and (training or not systems[0].preset):
                raise VocableError("There is no text to score against. Give every row a 'text'.")
        files.add(row.audio.identity)
        languages.add(row.language)
    taught = set()
    for row in read_corpus(training, language) if training else ():
        taught.add(row.language)
        if row.audio.identity in files:
            raise VocableError(f"{row.where}: {row.audio} is in {test} too. Take it out of one of them.")
    if training and (new := languages - taught):
        raise VocableError(f"{test} has the language {min(new)}, and {training} does not. Take those rows out.")
    judges.check_named()
    judges.require("words", "A comparison")
    judges.check_languages(languages)
    if "continue" in _tasks(systems, judges):
        judges.check_text(languages)


def _tasks(systems: Sequence[System], judges: Judges) -> list[str]:
    """A TASLM can do everything, and is asked only what the others were taught."""
    layouts = {layout for system in systems for layout in system.layouts}
    taught = tasks_of(layouts - {"aligned"} or layouts)
    return [task for task in _TASKS if task in taught and not (task == "continue" and judges.is_off("text"))]


def score_systems(systems: Sequence[System], test: Path, folder: Path, judges: Judges, ranks: Ranks) -> list[Scored]:
    runs = {run: find_model(run) for system in systems for run in system.runs}
    able = {run: tasks_of(saved.corpus.taught(saved.config)) for run, saved in runs.items()}
    language = systems[0].language

    def model(run: str) -> dict[str, Evaluation]:
        loaded, found = load(run, str(ranks.device)), {}
        own = (
            folder / "scores" / (Path(run).name if systems[0].preset else folder_name(run, runs[run].folder.resolve()))
        )
        for task in (task for task in _tasks(systems, judges) if task in able[run]):
            log.info("Evaluating %s on %s.", run, task)
            found[task] = Evaluation(own / task, evaluate(loaded, test, task, own / task, judge=judges))
        return found

    def ceiling(saved: Description) -> Evaluation:
        log.info("Evaluating the resynthesis of %s.", saved.config.tokenizer)
        own = folder / "scores" / folder_name(saved.config.tokenizer, saved.fingerprint)
        tokenizer = saved.load_tokenizer(ranks.device)
        return Evaluation(own, evaluate(tokenizer, test, out=own, language=language, judge=judges))

    jobs: dict[str, Callable[[], Any]] = {run: partial(model, run) for run in runs}
    jobs |= {saved.fingerprint: partial(ceiling, saved) for saved in runs.values()}
    done = ChainMap(
        *ranks.gather(ranks.each(lambda: {key: jobs[key]() for key in [*jobs][ranks.number :: ranks.size]}))
    )
    return [
        Scored(
            system.name,
            [runs[run] for run in system.runs],
            {task: [done[run][task] for run in system.runs] for task in done[system.runs[0]]},
            done[runs[system.runs[0]].fingerprint],
        )
        for system in systems
    ]
