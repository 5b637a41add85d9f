"""Ways to stretch a small corpus, so that a model cannot learn it by heart."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vocable.audio import Audio
from vocable.settings import bounded

_MAX_DELAY_SECONDS = 0.08  # a whole frame of any tokenizer, so that frames can fall anywhere on the speech


@dataclass
class AugmentConfig:
    copies: int = bounded(0, 0, 100)
    speed: float = bounded(0.05, 0, 0.5)
    gain_db: float = bounded(3.0, 0, 60)


def shuffled_phrases(words: int, chance: float, rng: np.random.Generator) -> list[int]:
    """An order for `words` words: the sentence is cut at each gap with `chance`, and the pieces are shuffled."""
    pieces = np.split(np.arange(words), np.flatnonzero(rng.random(words - 1) < chance) + 1)
    return [int(word) for piece in rng.permutation(len(pieces)) for word in pieces[piece]]


def perturb(
    audio: Audio, times: Tensor | None, config: AugmentConfig, rng: np.random.Generator
) -> tuple[Audio, Tensor | None]:
    """A copy of `audio` at another speed, level and delay, and its word `times` moved to match."""
    rate = round(audio.sample_rate * (1 + rng.uniform(-config.speed, config.speed)))
    delay = round(rng.uniform(0, _MAX_DELAY_SECONDS) * rate)
    samples = audio.samples * 10 ** (rng.uniform(-config.gain_db, config.gain_db) / 20)
    samples = samples / torch.clamp(samples.abs().max(), min=1)
    moved = None if times is None else (times * audio.sample_rate + delay) / rate
    return Audio(F.pad(samples, (delay, 0)), rate), moved
