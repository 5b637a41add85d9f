"""What a model can do, by the layouts that it has learnt."""

from collections.abc import Set

from vocable.errors import VocableError
from vocable.lm.layouts import SPEAKING

# Each task's layouts, of which the first is the one to suggest, and what a model that lacks them cannot do.
_TASKS = {
    "tts": ((*SPEAKING, "aligned"), "speak text"),
    "asr": (("asr", "aligned"), "transcribe"),
    "qa": (("qa", "aligned"), "answer questions"),
    "continue": (("speech", "aligned"), "continue speech"),
}


def tasks_of(layouts: set[str]) -> list[str]:
    return [task for task, (needed, _) in _TASKS.items() if layouts.intersection(needed)]


def untaught(task: str, trained: Set[str]) -> VocableError:
    """Why a model cannot do `task`, whose settings asked for the layouts `trained`."""
    layouts, verb = _TASKS[task]
    if trained & {*layouts}:
        return VocableError(f"This model was not trained to {verb}: none of its data could teach that.")
    return VocableError(f"This model was not trained to {verb}. Train one with layouts.{layouts[0]}=1.")
