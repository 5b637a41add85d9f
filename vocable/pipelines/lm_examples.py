"""Checking a store's examples for a language model, and reading their text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from vocable.data.manifest import blame
from vocable.data.sampling import Voices
from vocable.data.store import Example, Store
from vocable.errors import VocableError
from vocable.lm.layouts import SPEAKING, Material, steps_per_word, teach
from vocable.lm.saved import CorpusFacts
from vocable.pipelines.config import RunConfig
from vocable.progress import log
from vocable.text import Vocabulary, split_words


@dataclass(frozen=True)
class Subset:
    """Some of a store's examples."""

    store: Store
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Example]:
        return map(self.store.__getitem__, self.indices)

    @property
    def originals(self) -> "Subset":
        return Subset(self.store, self.indices[self.store.copies[self.indices] == 0])

    @property
    def voices(self) -> Voices:
        return Voices(self.store.speakers, self.store.keys, self.originals.indices)


def usable_layouts(example: Example, config: RunConfig) -> dict[str, float]:
    """The trained layouts, by weight, that an example can teach. Only one without text may sit a layout out."""
    layouts = config.layouts.trained
    if not split_words(example.text or "", example.language):
        if "speech" not in layouts:
            raise VocableError("It has no text. Give it a transcript, or train on speech alone with layouts.speech=1.")
        return {"speech": layouts["speech"]}
    if "interleaved" in layouts:
        words = example.tokens.words
        if words is None:
            raise VocableError(
                "It has no word times. Prepare the store with alignment, or set layouts.interleaved=0 layouts.tts=1."
            )
        if len(words) > example.tokens.steps:
            raise VocableError(f"Its {len(words)} words cannot fit in {example.seconds:.2f} s. Check the transcript.")
    return layouts


def screen(subset: Subset, config: RunConfig, vocabulary: Vocabulary, max_positions: int, voice_steps: int) -> Subset:
    """Check every example before training starts. One that is too long is refused or left out, and never cut."""
    kept, skipped = [], []
    for index, example in zip(subset.indices, subset, strict=True):
        with blame(f"Example '{example.id}'"):
            blank = torch.empty(example.tokens.steps, 0)
            material = replace(
                text_material(example, vocabulary, config, 1.0), speech=blank, voice=blank.new_empty(voice_steps, 0)
            )
            positions = max(len(teach(layout, material)) for layout in usable_layouts(example, config))
            if positions > max_positions:
                problem = f"It takes {positions} positions, and the backbone has {max_positions}. Split the recording"
            elif example.seconds > config.max_seconds and not example.copy:
                problem = f"It lasts {example.seconds:.1f} s, over max_seconds={config.max_seconds:g}. Raise that"
            else:
                kept.append(index)
                continue
            if config.data.too_long == "refuse":
                raise VocableError(f"{problem}, or leave such examples out with data.too_long=skip.")
            skipped.append(index)
    store, indices = subset.store, np.array(kept, dtype=np.int64)
    if skipped:
        ids = dict.fromkeys(store[index].id for index in skipped)
        log.warning("Leaving out %d over-long examples: %s", len(ids), ", ".join(ids))
    return Subset(store, indices[~np.isin(store.keys[indices], store.keys[skipped])])


def corpus_facts(subset: Subset, config: RunConfig, vocabulary: Vocabulary) -> CorpusFacts:
    languages: Counter[str] = Counter()
    steps = ids = 0
    for example in subset.originals:
        languages[example.language] += 1
        if words := text_material(example, vocabulary, config, 1.0).words:
            steps += example.tokens.steps
            ids += sum(map(len, words))
    speaks = any(layout in config.layouts.trained for layout in SPEAKING)
    takes_voice = speaks and config.voice.share > 0 and subset.voices.can_teach
    return CorpusFacts([language for language, _ in languages.most_common()], steps / max(ids, 1), takes_voice)


def text_material(example: Example, vocabulary: Vocabulary, config: RunConfig, frame_rate: float) -> Material:
    """An example's material, but for its speech."""
    layouts, tokens, text = config.layouts.trained, example.tokens, example.text or ""
    words = tokens.words or split_words(text, example.language)
    times = tokens.word_times
    return Material(
        vocabulary.end_id,
        words=vocabulary.read(words, example.language) if layouts.keys() & SPEAKING else [],
        transcript=vocabulary.write(text, example.language) if "asr" in layouts else None,
        word_steps=None if times is None else steps_per_word(times[:, 0].tolist(), tokens.steps, frame_rate),
    )
