"""What a launcher such as `torchrun` or `deepspeed` tells a process, readable without importing torch."""

import os


def launched() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def is_first_rank() -> bool:
    return not launched() or os.environ["RANK"] == "0"
