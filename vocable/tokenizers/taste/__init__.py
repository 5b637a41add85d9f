"""TASTE (Tseng et al., 2025): one small code for each word, which says how it was spoken."""
