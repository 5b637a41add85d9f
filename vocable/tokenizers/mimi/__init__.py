"""Mimi, Kyutai's causal codec: 24 kHz audio as 12.5 frames a second."""

from vocable.tokenizers.mimi.checkpoint import load_mimi

__all__ = ["load_mimi"]
