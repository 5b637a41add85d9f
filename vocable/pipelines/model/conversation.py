"""What a caller says around a question."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from vocable.errors import VocableError
from vocable.pipelines.model.results import Answer

Context = str | Callable[[str], str | None] | None
History = Sequence[Answer | tuple[str, str]] | None

MAX_TEXT_CHARACTERS = 20_000


@dataclass(frozen=True)
class Conversation:
    system: str | None = None
    history: History = ()
    context: Context = None

    def __bool__(self) -> bool:
        return bool(self.system or self.history or self.context)

    def texts(self, transcript: str) -> tuple[str | None, list[tuple[str, str]], str | None]:
        """The system prompt, the earlier turns and the context, once the question is known."""
        history: Any = self.history if isinstance(self.history, list | tuple) else [self.history] * bool(self.history)
        turns = [(turn.question, turn.text) if isinstance(turn, Answer) else turn for turn in history]
        if not all(isinstance(turn, tuple | list) and len(turn) == 2 for turn in turns):
            raise VocableError("The history must be a list of earlier answers, or of (question, answer) pairs.")
        context = self.context(transcript) if callable(self.context) else self.context
        return (
            self.system and checked_text(self.system, "the system prompt"),
            [(checked_text(question, "a turn"), checked_text(answer, "a turn")) for question, answer in turns],
            context and checked_text(context, "the context"),
        )


def checked_text(text: object, role: str, most: int = MAX_TEXT_CHARACTERS) -> str:
    if not isinstance(text, str):
        raise VocableError(f"Expected text as {role}, not {type(text).__name__}.")
    if len(text) > most:
        raise VocableError(f"There are over {most:,} characters in {role}. Shorten it, or give it in parts.")
    return text
