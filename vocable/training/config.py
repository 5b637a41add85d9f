"""The trainer's settings."""

from dataclasses import dataclass

from vocable.devices import PRECISIONS
from vocable.errors import VocableError
from vocable.settings import bounded, choice

SINGLE = "single"


@dataclass
class TrainConfig:
    # What is learnt.
    steps: int = bounded(10_000, 1)
    batch_seconds: float = bounded(200.0, 0.01)
    optimizer: str = choice("adamw", "muon")
    lr: float = bounded(3e-4, 0)
    beta1: float = bounded(0.9, 0, 0.9999)
    beta2: float = bounded(0.95, 0, 0.99999)
    weight_decay: float = bounded(0.01, 0)
    warmup_steps: int = bounded(200, 0)
    decay_share: float = bounded(0.4, 0, 1)
    decay_shape: str = choice("linear", "cosine", "exponential")
    clip: float = bounded(1.0, 0)
    average: float = bounded(0.0, 0, 0.99999)
    precision: str = choice(*PRECISIONS)
    seed: int = bounded(0, 0)
    # How the work is laid out.
    strategy: str = choice(SINGLE, "zero1", "zero2", "zero3")
    accumulation: int = bounded(1, 1, 10_000)
    activation_checkpointing: bool = False
    offload: str = choice("none", "optimizer", "all")
    deepspeed: str | None = None
    compile: bool = False
    workers: int | None = bounded(None, 0, 256)
    # What is recorded.
    log_every: int = bounded(20, 1)
    valid_every: int = bounded(500, 1)
    save_every: int = bounded(500, 1)
    keep: int = bounded(2, 1)
    tensorboard: bool = True
    samples: int = bounded(2, 0, 100)

    def check(self, ranks: int) -> None:
        """Refuse settings that contradict each other or the launcher."""
        if self.strategy == SINGLE and (ranks > 1 or self.deepspeed or self.offload != "none"):
            asked = f"{ranks} ranks" if ranks > 1 else "train.deepspeed" if self.deepspeed else "train.offload"
            raise VocableError(f"train.strategy=single cannot use {asked}. Set train.strategy=zero1, zero2 or zero3.")
        if self.offload == "all" and self.strategy != "zero3":
            raise VocableError("Only train.strategy=zero3 can offload weights. Set that, or train.offload=optimizer.")


# What a run under way may take on: its length, and whatever leaves the sums that it computes as they are.
MAY_CHANGE = (
    *("steps", "strategy", "accumulation", "activation_checkpointing", "offload", "deepspeed", "compile", "workers"),
    *("log_every", "valid_every", "save_every", "keep", "tensorboard", "samples"),
)
