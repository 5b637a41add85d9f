"""Checking a store's examples for a language model, and reading their text."""

from collections import Counter
from dataclasses import replace

import numpy as np
import torch

from vocable.data.sampling import Subset
from vocable.data.store import Example
from vocable.errors import VocableError
from vocable.lm.layouts import SPEAKING, Material, steps_per_word, teach
from vocable.lm.saved import CorpusFacts
from vocable.pipelines.config import RunConfig
from vocable.progress import log
from vocable.text import Vocabulary, split_words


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
    kept, skipped = [], {}
    for index, example in zip(subset.indices, subset, strict=True):
        try:
            problem = _too_long(example, config, vocabulary, max_positions, voice_steps)
            if problem and config.data.too_long == "refuse":
                raise VocableError(f"{problem}, or leave such examples out with data.too_long=skip.")
        except VocableError as error:
            if example.copy:  # A change of speed took it past a limit. Its recording is checked on its own.
                continue
            raise VocableError(f"Example '{example.id}': {error}") from error
        if not problem:
            kept.append(index)
        elif not example.copy:
            skipped[subset.store.keys[index]] = example.id
    if skipped:
        log.warning("Leaving out %d over-long examples: %s", len(skipped), ", ".join(skipped.values()))
    indices = np.array(kept, dtype=np.int64)
    return Subset(subset.store, indices[~np.isin(subset.store.keys[indices], list(skipped))])


def _too_long(
    example: Example, config: RunConfig, vocabulary: Vocabulary, max_positions: int, voice_steps: int
) -> str | None:
    layouts, blank = usable_layouts(example, config), torch.empty(example.tokens.steps, 0)
    material = text_material(example, vocabulary, config, frame_rate=1.0)
    material = replace(material, speech=blank, voice=blank.new_empty(voice_steps, 0))
    positions = max(len(teach(layout, material)) for layout in layouts)
    if positions > max_positions:
        return f"It takes {positions} positions, and the backbone has {max_positions}. Split the recording"
    if example.seconds > config.max_seconds:
        return f"It lasts {example.seconds:.1f} s, over max_seconds={config.max_seconds:g}. Raise that"
    return None


def readable(subset: Subset, config: RunConfig, vocabulary: Vocabulary) -> Subset:
    """The validation examples whose letters and sounds all occur in training."""
    kept = []
    for example in subset:
        try:
            text_material(example, vocabulary, config, frame_rate=1.0)
            kept.append(True)
        except VocableError as error:
            log.warning("Validating without '%s'. %s", example.id, error)
            kept.append(False)
    return Subset(subset.store, subset.indices[np.array(kept, dtype=bool)])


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
