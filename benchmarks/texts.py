"""Sentences to speak, from a file with one on each line."""

from itertools import accumulate, takewhile


def shuffled_sentences(path, rng):
    """Each begins with a capital and ends with a stop."""
    lines = rng.permutation(path.read_text().splitlines()).tolist()
    return [line[0].upper() + line[1:] + "." * line[-1].isalnum() for line in lines]


def count_for(words, sentences):
    """How many of the first `sentences` it takes to have that many words."""
    return len([*takewhile(words.__gt__, accumulate(len(each.split()) for each in sentences))]) + 1
