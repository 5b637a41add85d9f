"""Train and run speech language models on any speech tokenizer."""

__version__ = "0.1.0"
