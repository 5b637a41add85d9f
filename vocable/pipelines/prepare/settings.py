"""How a corpus's recordings become a store's examples."""

from dataclasses import asdict, dataclass, field
from typing import Any

from vocable.data.augment import AugmentConfig
from vocable.data.manifest import Utterance
from vocable.tokenizers import Tokenizer

_OPTIONAL = ("tempo", "semitones")  # At 0, these are no part of a shard's name.


@dataclass(frozen=True)
class Curation:
    """What is done to a corpus that is not ready to train on."""

    split: float | None = None  # the seconds that a piece may last
    recogniser: str | None = None  # the Whisper that transcribes rows without text
    drop_misaligned: bool = False


@dataclass(frozen=True)
class Preparation:
    """`align` asks for times where the corpus has none."""

    tokenizer: Tokenizer
    language: str | None = None
    align: bool = True
    aligner: str | None = None
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    realign: bool = False  # whether to ignore the corpus's word times
    answers: bool = True  # whether to keep the corpus's answers
    curation: Curation = field(default_factory=Curation)
    skip_bad: bool = False

    @property
    def by_word(self) -> bool:
        """Whether the tokenizer times its own words."""
        return self.tokenizer.spec.alignment == "word"

    @property
    def aligns(self) -> bool:
        return self.align and not self.by_word

    def spoken_answer(self, utterance: Utterance) -> Utterance | None:
        """A store of samples trains a tokenizer, which has no use for answers."""
        return None if self.tokenizer.spec.raw else utterance.spoken_answer

    @property
    def options(self) -> dict[str, Any]:
        augment = {key: value for key, value in asdict(self.augment).items() if value or key not in _OPTIONAL}
        curation = {key: value for key, value in asdict(self.curation).items() if value}
        return {"align": self.align, "aligner": self.aligner} | (augment if self.augment.copies else {}) | curation
