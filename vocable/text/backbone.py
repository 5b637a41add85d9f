"""The vocabulary of a pretrained language model."""

import json
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from vocable.errors import VocableError
from vocable.files import PathLike
from vocable.hub import fetching
from vocable.text.languages import is_spaced
from vocable.text.vocabulary import Vocabulary
from vocable.text.words import tidy

FOLDER = "text_tokenizer"


class BackboneVocabulary(Vocabulary):
    """Reads and writes with the tokenizer at `source`, a Hub id or a folder."""

    def __init__(self, numbers: str, source: str) -> None:
        from transformers import AutoTokenizer  # takes seconds, and the other kinds do without it

        super().__init__("backbone", numbers)
        with fetching("backbone's tokenizer", source):
            self.tokenizer: Any = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        if self.tokenizer.eos_token_id is None or not hasattr(self.tokenizer, "backend_tokenizer"):
            raise VocableError(f"'{source}' has no tokenizer.json with an end token. Set text.kind=sentencepiece.")
        self.size, self.end_id = len(self.tokenizer), self.tokenizer.eos_token_id
        # Some tokenizers also add plain text, such as runs of spaces.
        added = self.tokenizer.added_tokens_decoder.items()
        self._control = {index for index, token in added if token.special or token.content.startswith(("<", "["))}
        self.writable = [index for index in range(self.size) if index == self.end_id or index not in self._control]
        # A twin that knows no control tokens takes "<|endoftext|>" for text, and never pads or truncates.
        description = json.loads(self.tokenizer.backend_tokenizer.to_str())
        plain = [token for token in description["added_tokens"] if token["id"] not in self._control]
        self._plain = Tokenizer.from_str(
            json.dumps(description | {"added_tokens": plain, "padding": None, "truncation": None})
        )
        self._anchor = self._plain.encode("\n", add_special_tokens=False).ids
        self._anchor_length = len(self._plain.decode(self._anchor))

    @property
    def start_ids(self) -> list[int]:
        """The control tokens with which the backbone expects a text to begin."""
        return list(takewhile(self._control.__contains__, self.tokenizer.encode("a")))

    @property
    def control_ids(self) -> list[int]:
        return sorted(self._control)

    def is_text(self, index: int) -> bool:
        return index < self.size and index not in self._control

    def exact_ids(self, text: str) -> list[int]:
        """The ids of a piece from the middle of a text, with its spaces as they are."""
        ids = self._plain.encode(text, add_special_tokens=False).ids
        if self.exact_text(ids) != text:  # Some tokenizers put a space before whatever they are given.
            ids = self._plain.encode(f"\n{text}", add_special_tokens=False).ids[len(self._anchor) :]
        return self._checked(ids, text)

    def exact_text(self, ids: Sequence[int]) -> str:
        """The inverse of `exact_ids`."""
        return self._plain.decode([*self._anchor, *ids])[self._anchor_length :]

    def write(self, text: str, language: str) -> list[int]:
        return self._encode(tidy(text))

    def decode(self, ids: Iterable[int]) -> str:
        return tidy(self._plain.decode([index for index in ids if index not in self._control]))

    def save(self, folder: PathLike) -> None:
        super().save(folder)
        self.tokenizer.save_pretrained(Path(folder) / FOLDER)

    def _read_word(self, word: str, language: str) -> list[int]:
        return self._encode(" " * is_spaced(language) + word)

    def _encode(self, text: str) -> list[int]:
        return self._checked(self._plain.encode(text, add_special_tokens=False).ids, text)

    def _checked(self, ids: list[int], text: str) -> list[int]:
        if self.decode(ids) != tidy(text) or not self._control.isdisjoint(ids):
            raise VocableError(
                f"The backbone's tokenizer loses part of {text.strip()!r}. Correct the text, or set text.kind=letters."
            )
        return ids

    def _tables(self) -> dict[str, Any]:
        return {}
