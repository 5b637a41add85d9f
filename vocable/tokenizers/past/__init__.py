"""PAST (Har-Tuv, Tal and Adi, 2025): a 16 kHz codec whose first codebook is trained to be phonetic."""

from vocable.tokenizers.past.checkpoint import load_past

__all__ = ["load_past"]
