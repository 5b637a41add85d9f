"""One tokenized recording, as a store gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from vocable.data.manifest import Timed
from vocable.tokens import Tokens


@dataclass(frozen=True)
class Reply:
    """The answer to an example. The first of `texts` is taught, and is what `tokens` say if it was recorded."""

    texts: Sequence[str]
    tokens: Tokens | None = None
    seconds: float = 0.0


@dataclass(frozen=True)
class Example:
    """One tokenized recording. `copy` is 0 for the recording itself and counts its augmented copies from 1.

    Only a store of samples keeps `characters` and `phones`, which supervise a tokenizer.
    """

    id: str
    text: str | None
    speaker: str | None
    language: str
    tokens: Tokens
    seconds: float
    copy: int = 0
    characters: Sequence[Timed] = ()
    phones: Sequence[Timed] = ()
    answer: Reply | None = None
    labels: Mapping[str, str] = field(default_factory=dict)  # its emotion, caption and style
    sound: int = 0  # a hash of its samples, or 0 if that is unknown

    @property
    def texts(self) -> list[str]:
        """All that a model may have to read or write of it."""
        return [text for text in (self.text, self.answer and self.answer.texts[0]) if text]

    @property
    def recordings(self) -> list[Tokens]:
        return [self.tokens, *([self.answer.tokens] if self.answer and self.answer.tokens else [])]

    def sampled(self, rng: np.random.Generator) -> "Example":
        """With latents drawn from their posterior, if they have one."""

        def draw(tokens: Tokens) -> Tokens:
            if tokens.deviation is None:
                return tokens
            noise = torch.from_numpy(rng.standard_normal(tokens.deviation.shape, np.float32))
            return replace(tokens, latents=tokens.values + tokens.deviation * noise)

        answer = self.answer and replace(self.answer, tokens=self.answer.tokens and draw(self.answer.tokens))
        return replace(self, tokens=draw(self.tokens), answer=answer)
