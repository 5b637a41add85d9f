"""Ways to stretch a small corpus, so that a model cannot learn it by heart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from vocable.audio import Audio
from vocable.settings import bounded
from vocable.stretch import Stretcher

_MAX_DELAY_SECONDS = 0.08  # a whole frame of any tokenizer, so that frames can fall anywhere on the speech


@dataclass
class AugmentConfig:
    copies: int = bounded(0, 0, 100)
    speed: float = bounded(0.05, 0, 0.5)
    gain_db: float = bounded(3.0, 0, 60)
    tempo: float = bounded(0.0, 0, 0.5)
    semitones: float = bounded(0.0, 0, 12)


def shuffled_phrases(words: int, chance: float, rng: np.random.Generator) -> list[int]:
    """An order for `words` words: the sentence is cut at each gap with `chance`, and the pieces are shuffled."""
    pieces = np.split(np.arange(words), np.flatnonzero(rng.random(words - 1) < chance) + 1)
    return [int(word) for piece in rng.permutation(len(pieces)) for word in pieces[piece]]


def perturb(audio: Audio, config: AugmentConfig, rng: np.random.Generator) -> tuple[Audio, Callable[[Any], Any]]:
    """A copy of `audio` at another speed, level, delay, tempo and pitch, and what moves times to match."""
    rate = round(audio.sample_rate * (1 + rng.uniform(-config.speed, config.speed)))
    delay = round(rng.uniform(0, _MAX_DELAY_SECONDS) * rate)
    samples = audio.samples * 10 ** (rng.uniform(-config.gain_db, config.gain_db) / 20)
    samples = samples / torch.clamp(samples.abs().max(), min=1)
    stretch = 1.0
    if config.tempo or config.semitones:  # A sound that is stretched and then played faster changes only its pitch.
        pitch = 2 ** (rng.uniform(-config.semitones, config.semitones) / 12)
        stretch, rate = pitch / (1 + rng.uniform(-config.tempo, config.tempo)), round(rate * pitch)
        samples = stretched(Audio(samples, audio.sample_rate), stretch).samples
    return Audio(F.pad(samples, (delay, 0)), rate), lambda times: (times * (stretch * audio.sample_rate) + delay) / rate


def stretched(audio: Audio, factor: float) -> Audio:
    """Mono audio `factor` times as long at the same pitch."""
    rate = audio.sample_rate
    return Audio(Stretcher(rate, factor).push(audio.mono(rate).numpy(), last=True), rate)
