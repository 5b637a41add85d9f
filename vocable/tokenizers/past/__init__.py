"""PAST (Har-Tuv, Tal and Adi, 2025): a 16 kHz codec whose first codebook is trained to be phonetic."""

from vocable.tokenizers.past.checkpoint import load_past
from vocable.tokenizers.past.saved import load_trained_past

__all__ = ["load_past", "load_trained_past"]
