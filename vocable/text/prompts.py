"""The text around a spoken question: the backbone's chat template, or worked examples for a base model."""

from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import TemplateError

from vocable.errors import VocableError
from vocable.text.backbone import BackboneVocabulary

_SLOT = "\ue000"  # Stands for each message, so that no user's text is ever read as a control token.
_EXAMPLES = (
    ("How many days are in a week?", "There are seven days in a week."),
    ("Which animal gives us wool?", "Wool comes from sheep."),
    ("Who wrote The Old Man and the Sea?", "Ernest Hemingway wrote it."),
)


@dataclass(frozen=True)
class Opening:
    """The ids before some spoken words, and whether the first of those takes a space."""

    ids: list[int]
    spaced: bool = False


class Prompter:
    def __init__(self, vocabulary: BackboneVocabulary, use_template: bool, leading_space: bool = False) -> None:
        self._vocabulary = vocabulary
        self.chats = use_template and bool(vocabulary.tokenizer.chat_template)
        self._start = vocabulary.start_ids
        # The first word needs something to be predicted from.
        self.plain = Opening(self._start or vocabulary.exact_ids("\n"), leading_space)

    def around_question(
        self, system: str | None = None, history: Sequence[tuple[str, str]] = (), context: str | None = None
    ) -> tuple[Opening, Opening]:
        """What comes before the question, and between it and the answer. `context` opens the question's turn."""
        turns = [*(() if self.chats else _EXAMPLES), *history]
        contents = [*([system] if system else []), *(text for turn in turns for text in turn)]
        *pieces, last = self._layout(bool(system), len(turns)).split(_SLOT)
        if len(pieces) != len(contents) + 1:
            raise VocableError("The backbone's chat template leaves messages out. Ask without those.")
        ids = [] if self.chats else list(self._start)
        for piece, content in zip(pieces, contents, strict=False):
            ids += self._join(piece, content)
        if context:
            return Opening(ids + self._join(pieces[-1], f"{context}\n\n")), self._opening(last)
        first = self._opening(pieces[-1])
        return Opening(ids + first.ids, first.spaced), self._opening(last)

    def _layout(self, system: bool, turns: int) -> str:
        if not self.chats:
            return f"{_SLOT}\n\n" * system + f"Q: {_SLOT}\nA: {_SLOT}\n\n" * turns + f"Q: {_SLOT}\nA: "
        messages = [{"role": role, "content": _SLOT} for role in ["system"] * system + ["user", "assistant"] * turns]
        try:
            return self._vocabulary.tokenizer.apply_chat_template(
                [*messages, {"role": "user", "content": _SLOT}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
        except TemplateError as error:
            raise VocableError(f"The backbone's chat template refuses this conversation: {error}") from error

    def _opening(self, piece: str) -> Opening:
        """A space at the end belongs to the token after it."""
        ids = self._vocabulary.tokenizer.encode(piece.removesuffix(" "), add_special_tokens=False)
        return Opening(ids, piece.endswith(" "))

    def _join(self, piece: str, content: str) -> list[int]:
        opening = self._opening(piece)
        return opening.ids + self._vocabulary.exact_ids(" " * opening.spaced + content)
