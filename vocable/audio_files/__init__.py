"""Audio files as NumPy frames. Imports no torch, so that a corpus can be checked without waiting for it."""
