"""Vocabularies of a corpus's own pieces: single letters, and longer ones that sentencepiece finds.

Text is cut into the fewest pieces. That is done here and not by sentencepiece, because reading has to keep to the
pieces that the corpus was read with: the model has never heard the others.
"""

import io
import logging
import tempfile
from collections import Counter
from collections.abc import Collection, Container, Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import regex
import sentencepiece

from vocable.errors import VocableError
from vocable.text.languages import is_spaced
from vocable.text.vocabulary import Vocabulary
from vocable.text.words import SPOKEN, fold, tidy

logger = logging.getLogger(__name__)

_LONGEST_PIECE = 16
# Id 0 ends a text. The next ids are hexadecimal digits, which write a character that the corpus never had as UTF-8.
_HEX = "0123456789abcdef"
_RESERVED = 1 + len(_HEX)


class CorpusVocabulary(Vocabulary):
    """Writes with the pieces `written`. Ids for reading alone come after theirs."""

    end_id = 0

    def __init__(self, kind: str, numbers: str, written: list[str]) -> None:
        super().__init__(kind, numbers)
        self._written = written
        self._written_ids = {piece: index for index, piece in enumerate(written, _RESERVED)}
        self.writable = range(_RESERVED + len(written))

    def write(self, text: str, language: str) -> list[int]:
        ids = []
        for chunk in written_chunks(text, language):
            for piece in _cut(chunk, self._written_ids):
                if piece in self._written_ids:
                    ids.append(self._written_ids[piece])
                else:
                    ids += [1 + _HEX.index(digit) for digit in piece.encode().hex()]
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        text = ""
        for is_piece, run in groupby((i for i in ids if 0 < i < len(self.writable)), lambda i: i >= _RESERVED):
            if is_piece:
                text += "".join(self._written[i - _RESERVED] for i in run)
            else:
                digits = "".join(_HEX[i - 1] for i in run)
                text += bytes.fromhex(digits[: len(digits) // 2 * 2]).decode(errors="replace")
        return tidy(text)


class PieceVocabulary(CorpusVocabulary):
    """Reads with the pieces `heard`, which share their ids with the written ones."""

    def __init__(self, kind: str, numbers: str, written: list[str], heard: list[str]) -> None:
        super().__init__(kind, numbers, written)
        self._heard = set(heard)
        self._letters = set("".join(heard))
        further = sorted((self._heard | self._letters) - set(written))
        self._ids = self._written_ids | {piece: index for index, piece in enumerate(further, len(self.writable))}
        self.size = len(self.writable) + len(further)

    @classmethod
    def learn(
        cls, kind: str, numbers: str, chunks: Counter[str], words: Counter[tuple[str, str]], size: int
    ) -> "PieceVocabulary":
        """Fit to a corpus's written `chunks` and spoken `words`. Longer pieces fill what letters leave of `size`."""
        spoken: Counter[str] = Counter()
        for (word, language), count in words.items():
            spoken[_spoken_form(word, language)] += count
        pieces = _longer_pieces(chunks + spoken, size - _RESERVED)
        written = _used_pieces(chunks, pieces) | set("".join(chunks))
        return cls(kind, numbers, sorted(written), sorted(_used_pieces(spoken, pieces)))

    def _read_word(self, word: str, language: str) -> list[int]:
        form = _spoken_form(word, language)
        for letter in SPOKEN.findall(form):
            if letter not in self._letters:
                raise VocableError(
                    f"The model cannot speak '{word}': its training text never had '{letter}'. "
                    "Write the word another way, or train on text that has it."
                )
        pieces = _cut("".join(letter for letter in form if letter in self._letters), self._heard)
        unheard = [piece for piece in pieces if piece not in self._heard]
        if SPOKEN.search("".join(unheard)):
            logger.warning(
                f"'{word}' may be spoken badly: in training, some of its letters only came inside longer pieces. "
                "A model with text.kind=letters or a smaller text.size learns them."
            )
        return [self._ids[piece] for piece in pieces if piece in self._heard or SPOKEN.match(piece)]

    def _lacks(self, word: str, language: str) -> set[str]:
        return set(_spoken_form(word, language)) - self._letters

    def _tables(self) -> dict[str, Any]:
        return {"written": self._written, "heard": sorted(self._heard)}


def written_chunks(text: str, language: str) -> list[str]:
    """`text` cut before each space. The first word gets a space too, so that it looks as it does elsewhere."""
    return regex.findall(r" ?[^ ]+", " " * is_spaced(language) + tidy(text))


def _spoken_form(word: str, language: str) -> str:
    return " " * is_spaced(language) + fold(word, language)


def _cut(text: str, pieces: Container[str]) -> list[str]:
    """`text` as the fewest `pieces`, with as few other single characters as can be."""
    best = [(0, 0, 0)]  # for each prefix: other characters, pieces, and where its last piece starts
    for end in range(1, len(text) + 1):
        best.append(
            min(
                (best[start][0] + (text[start:end] not in pieces), best[start][1] + 1, start)
                for start in range(max(end - _LONGEST_PIECE, 0), end)
                if start == end - 1 or text[start:end] in pieces
            )
        )
    cut, end = [], len(text)
    while end:
        start = best[end][2]
        cut.append(text[start:end])
        end = start
    return cut[::-1]


def _used_pieces(texts: Collection[str], longer: set[str]) -> set[str]:
    pieces = longer | set("".join(texts))
    return {piece for text in texts for piece in _cut(text, pieces)}


def _longer_pieces(counts: Counter[str], size: int) -> set[str]:
    """The pieces of more than one character in a unigram model of at most `size` pieces."""
    room = size - len(set("".join(counts)))
    if room <= 1 or not counts:
        return set()
    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "counts.tsv"
        table.write_text("".join(f"{text}\t{count}\n" for text, count in sorted(counts.items())), encoding="utf-8")
        sentencepiece.SentencePieceTrainer.train(
            input=str(table),
            input_format="tsv",
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            max_sentencepiece_length=_LONGEST_PIECE,
            max_sentence_length=1 << 20,
            character_coverage=1.0,
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # the pieces depend on the number of threads
            minloglevel=2,
        )
    found = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = [found.id_to_piece(index).replace("▁", " ") for index in range(1, found.get_piece_size())]
    return set([piece for piece in pieces if len(piece) > 1][:room])
