"""The two halves of editing speech that need no model: which words change, and joining new sound to the old."""
