"""The keyword options of a model's methods, and their checks."""

from typing import TypedDict

from vocable.errors import VocableError
from vocable.pipelines.model.conversation import Context, Conversation, History

_MOST_TOKENS = 4096


class Speaking(TypedDict, total=False):
    language: str | None  # for a model that was trained on several
    temperature: float | None  # of the speech head
    layout: str | None  # for a model that was trained on two that speak
    style: str | None  # a description such as "slow", for a model that was trained with some


class Asking(TypedDict, total=False):
    system: str | None
    history: History  # earlier answers, or (question, answer) pairs of text
    context: Context  # text to put before the question, or a function from the question's transcript to such text
    max_tokens: int | None
    temperature: float | None


class Continuing(TypedDict, total=False):
    seconds: float | None  # The speech goes on at least about this long, and to the end of its sentence.
    words: int | None  # the same, for a model of words
    with_prompt: bool  # whether the audio begins with the prompt, spoken again
    temperature: float | None
    text_temperature: float | None


def checked_asking(
    text_kind: str,
    system: str | None = None,
    history: History = (),
    context: Context = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
) -> tuple[Conversation, int, float | None]:
    if max_tokens is None:  # A corpus's own vocabulary has smaller pieces.
        max_tokens = 128 if text_kind == "backbone" else 512
    if not 1 <= max_tokens <= _MOST_TOKENS:
        raise VocableError(f"An answer may have from 1 to {_MOST_TOKENS} tokens, not {max_tokens}.")
    return Conversation(system, history, context), max_tokens, temperature


def checked_temperature(temperature: float) -> float:
    if not 0 <= temperature <= 10:
        raise VocableError(f"The temperature must be between 0 and 10, not {temperature}.")
    return temperature
