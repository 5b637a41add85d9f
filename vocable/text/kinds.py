"""Choosing, building and loading a vocabulary."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from vocable.errors import VocableError
from vocable.files import PathLike, versioned_json
from vocable.settings import bounded, choice
from vocable.text.backbone import FOLDER, BackboneVocabulary
from vocable.text.phones import PhoneVocabulary
from vocable.text.pieces import PieceVocabulary, written_chunks
from vocable.text.vocabulary import FILE, FORMAT, Vocabulary, as_read
from vocable.text.words import split_words


@dataclass
class TextConfig:
    kind: str = choice("sentencepiece", "letters", "phones", "backbone")
    size: int = bounded(1000, 1)  # the most ids for sentencepiece, unless the corpus has more letters than that
    numbers: str = choice("spell", "keep")  # whether the model reads "twenty-one" or "21"
    source: str | None = None  # the model whose tokens a backbone from scratch takes, with kind=backbone


def build_vocabulary(config: TextConfig, texts: Iterable[tuple[str, str]], backbone: str | None = None) -> Vocabulary:
    """The vocabulary for a corpus of `(text, language)` pairs. Their order does not matter."""
    if config.kind == "backbone":
        assert backbone
        return BackboneVocabulary(config.numbers, backbone)
    chunks: Counter[str] = Counter()
    words: Counter[tuple[str, str]] = Counter()
    for text, language in texts:
        chunks.update(written_chunks(text, language))
        words.update((word, language) for word in split_words(text, language))
    spoken: Counter[tuple[str, str]] = Counter()
    for (word, language), count in words.items():
        spoken[as_read(word, language, config.numbers), language] += count
    if config.kind == "phones":
        return PhoneVocabulary.learn(config.numbers, chunks, spoken)
    size = config.size if config.kind == "sentencepiece" else 0
    return PieceVocabulary.learn(config.kind, config.numbers, chunks, spoken, size)


def load_vocabulary(folder: PathLike) -> Vocabulary:
    """The vocabulary that was saved into `folder`."""
    path = Path(folder) / FILE
    with versioned_json(path, FORMAT) as saved:
        if saved["kind"] != "backbone":
            return (PhoneVocabulary if saved["kind"] == "phones" else PieceVocabulary)(**saved)
        numbers = saved["numbers"]
    # A path that is not there would be looked up on the Hub.
    if not (path.parent / FOLDER).is_dir():
        raise VocableError(f"{path.parent / FOLDER} is missing. Copy the whole model folder.")
    return BackboneVocabulary(numbers, str(path.parent / FOLDER))
