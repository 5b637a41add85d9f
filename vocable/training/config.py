"""The trainer's settings."""

from dataclasses import dataclass

from vocable.devices import PRECISIONS
from vocable.settings import bounded, choice


@dataclass
class TrainConfig:
    steps: int = bounded(10_000, 1)
    batch_seconds: float = bounded(200.0, 0.01)
    optimizer: str = choice("adamw", "muon")
    lr: float = bounded(3e-4, 0)
    weight_decay: float = bounded(0.01, 0)
    warmup_steps: int = bounded(200, 0)
    decay_share: float = bounded(0.4, 0, 1)
    clip: float = bounded(1.0, 0)
    precision: str = choice(*PRECISIONS)
    seed: int = bounded(0, 0)
    log_every: int = bounded(20, 1)
    valid_every: int = bounded(500, 1)
    save_every: int = bounded(500, 1)
