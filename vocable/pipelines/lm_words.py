"""Examples whose steps are words, as material for the `aligned` layout."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from vocable.data.example import Example
from vocable.data.sampling import Subset, Voices
from vocable.lm.layouts import Material, spoken_turn
from vocable.lm.saved import CorpusFacts
from vocable.pipelines.lm_examples import SURVEY, Reader
from vocable.text.backbone import BackboneVocabulary
from vocable.text.bridge import Bridge
from vocable.text.prompts import Opening, Prompter
from vocable.tokens import Tokens


class WordReader(Reader):
    vocabulary: BackboneVocabulary

    def material(self, example: Example, rng: np.random.Generator | None = None) -> Material:
        """Some utterances are cut in two and set as a dialogue, since that is where the model will have to answer."""
        tokens, bridge = example.tokens, Bridge(self.vocabulary, example.language)

        def turn(tokens: Tokens, opening: Opening, part: slice = slice(None)) -> Material:
            assert tokens.words
            return spoken_turn(bridge, tokens.words[part], opening, tokens.values[part])

        plain, asking, answering = self._openings
        if example.answer and example.answer.tokens:
            return replace(turn(example.answer.tokens, answering), question=turn(tokens, asking))
        if tokens.steps < 2 or (rng.random() if rng else 0) >= self.config.aligned.dialogues:
            return turn(tokens, plain)
        cut = int(rng.integers(1, tokens.steps)) if rng else 1
        question = turn(tokens, asking, slice(cut))
        return replace(turn(tokens, answering, slice(cut, None)), question=question, labelled=False)

    def layouts(self, example: Example) -> dict[str, float]:
        return self._layouts

    def corpus_facts(self, subsets: Sequence[Subset], voices: Sequence[Voices]) -> CorpusFacts:
        """The model's own voice is that of whoever speaks most often, answers before all. Unnamed speakers may be
        many people, so it is one real recording's: the nearest to their mean."""
        vectors: dict[tuple[bool, str | None], list[Tensor]] = defaultdict(list)
        for example in (example for subset in subsets for example in subset.originals.survey(SURVEY)):
            *asked, own = example.recordings
            if own.speaker is not None:
                vectors[bool(asked), None if asked else example.speaker].append(own.speaker)
        facts = replace(super().corpus_facts(subsets, voices), takes_voice=True)
        most = torch.stack(vectors[max(vectors, key=lambda key: (key[0], len(vectors[key])))])
        return replace(facts, voice=most[(most - most.mean(0)).norm(dim=1).argmin()].tolist())

    @cached_property
    def _openings(self) -> tuple[Opening, Opening, Opening]:
        prompter = Prompter(self.vocabulary, self.config.aligned.chat_template, self.config.aligned.leading_space)
        return prompter.plain, *prompter.around_question()
