"""Reading a store's examples for a language model, and checking them before it trains."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from vocable.data.example import Example
from vocable.data.sampling import Subset, Voices
from vocable.errors import VocableError
from vocable.lm.layouts import SPEAKING, Material, teach
from vocable.lm.model import voice_steps
from vocable.lm.saved import CorpusFacts
from vocable.pipelines.config import RunConfig
from vocable.progress import log
from vocable.text import Vocabulary
from vocable.text.styles import plain_style
from vocable.tokenizers import Tokenizer

SURVEY = 2000  # examples of a larger store that are read before training, beside its witnesses and its longest

_LISTED = 20
_STYLES = 200  # that a model remembers


class Reader(ABC):
    def __init__(self, config: RunConfig, vocabulary: Vocabulary, tokenizer: Tokenizer, max_positions: int) -> None:
        self.config, self.vocabulary, self.tokenizer, self.max_positions = config, vocabulary, tokenizer, max_positions
        self.voice_steps, self._layouts = voice_steps(config, tokenizer), config.layouts.trained
        self.patch = config.patch(tokenizer)
        self._speaks = any(layout in self._layouts for layout in SPEAKING)

    @abstractmethod
    def material(self, example: Example, rng: np.random.Generator | None = None) -> Material:
        """Its speech is as the store has it. It becomes steps on the model's device, a batch at a time.

        Where an example has several forms, `rng` draws one. Without it, this is the longest.
        """

    @abstractmethod
    def layouts(self, example: Example) -> dict[str, float]:
        """The trained layouts, by weight, that an example can teach."""

    def style(self, example: Example) -> str:
        """How an example is spoken. In a question, that says nothing of the answer."""
        labels = example.labels if self._speaks and not (example.answer and "qa" in self._layouts) else {}
        return labels.get("style") or labels.get("emotion") or ""

    def voices(self, subset: Subset) -> Voices:
        """The speakers of a corpus of questions are the askers, whose voices are not to be learnt."""
        asks = "qa" in self._layouts and any(example.answer for example in Subset.whole(subset.store).witnesses)
        return (subset.at([]) if asks else subset).voices

    def screen(self, subset: Subset, leave_unreadable: bool) -> Subset:
        """Check examples before training starts. One that is too long is refused or left out, and never cut."""
        store, survey = subset.store, subset.survey(SURVEY)
        unreadable, too_long = np.zeros_like(subset.mask), subset.mask & (store.seconds > self.config.max_seconds)
        for row, example in zip(survey.indices, survey, strict=True):
            material = None
            try:
                material = self.material(example)
                if problem := self._too_long(example, material):
                    too_long[row] = True
                    if self.config.data.too_long == "refuse":
                        raise VocableError(f"{problem}, or leave such examples out with data.too_long=skip.")
            except VocableError as error:
                # A change of speed may have taken a copy past a limit. Its recording is checked on its own.
                if not (example.copy or (leave_unreadable and material is None)):
                    raise VocableError(f"Example '{example.id}': {error}") from error
                unreadable[row] = True
                if not example.copy:
                    log.warning("Going without '%s'. %s", example.id, error)
        if len(recordings := subset.where(too_long).originals):
            ids = [store[row].id for row in recordings.indices[:_LISTED]] + ["..."] * (len(recordings) > _LISTED)
            log.warning("Leaving out %d over-long examples: %s", len(recordings), ", ".join(ids))
            too_long[store.copies > 0] |= np.isin(store.keys[store.copies > 0], store.keys[recordings.mask])
        return subset.where(~(too_long | unreadable))

    def report_lacking(self, subsets: Sequence[Subset]) -> None:
        """Name what an inherited vocabulary has no ids for."""
        lacking: set[str] = set()
        for example in (example for subset in subsets for example in subset.originals.survey(SURVEY)):
            with suppress(VocableError):  # Screening names such an example.
                lacking |= self.vocabulary.lacks(" ".join(example.texts), example.language)
        if lacking:
            log.warning("The vocabulary of %s lacks: %s", self.config.init, " ".join(map(repr, sorted(lacking))))

    def corpus_facts(self, subsets: Sequence[Subset], voices: Sequence[Voices]) -> CorpusFacts:
        languages: Counter[str] = Counter()
        styles: Counter[str] = Counter()
        steps, ids, speaks_answers = 0, 0, False
        untaught = set(self._layouts)
        for example in (example for subset in subsets for example in subset.originals.survey(SURVEY)):
            languages[example.language] += 1
            styles[plain_style(self.style(example))] += 1
            with suppress(VocableError):
                untaught -= self.layouts(example).keys()
                if (material := self.material(example)).words and material.speech is not None:
                    steps, ids = steps + len(material.speech), ids + sum(map(len, material.words))
                    speaks_answers |= "qa" in self._layouts and bool(example.answer)
        takes_voice = self._speaks and self.config.voice.share > 0 and Voices.can_teach(voices)
        commonest = [language for language, _ in languages.most_common()]
        lengths = np.sort(np.concatenate([each.store.seconds[each.survey(SURVEY).indices] for each in subsets]))
        return CorpusFacts(
            commonest,
            steps / max(ids, 1),
            takes_voice,
            sorted(untaught),
            speaks_answers,
            longest_seconds=float(lengths[-1]),
            usual_seconds=float(lengths[lengths.cumsum().searchsorted(lengths.sum() / 2)]),
            styles=[style for style, _ in styles.most_common(_STYLES) if style],
        )

    def _too_long(self, example: Example, material: Material) -> str | None:
        prompted = replace(material, voice=example.tokens.values.new_empty(self.voice_steps, 0))
        positions = max(len(teach(layout, prompted)) for layout in self.layouts(example))
        if positions > self.max_positions:
            return f"It takes {positions} positions, and the backbone has {self.max_positions}. Split the recording"
        seconds = example.seconds + (example.answer.seconds if example.answer else 0)
        if np.float32(seconds) > self.config.max_seconds:
            return f"It lasts {seconds:.1f} s, over max_seconds={self.config.max_seconds:g}. Raise that"
        return None
