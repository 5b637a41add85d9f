"""The bridge between spoken words and a language model's own tokens, for any vocabulary."""

from collections.abc import Sequence

from vocable.text.backbone import BackboneVocabulary
from vocable.text.languages import is_spaced
from vocable.text.words import SPOKEN, split_words

_PART_OF_A_CHARACTER = "\ufffd"


class Bridge:
    """Known words are tokenized one by one. Generated tokens are gathered into words as they come."""

    def __init__(self, vocabulary: BackboneVocabulary, language: str) -> None:
        self.vocabulary, self.language, self._spaced = vocabulary, language, is_spaced(language)

    def spell(self, words: Sequence[str], after_space: bool = False) -> list[list[int]]:
        """Each word's ids, as in running text: the first has no space before it unless it comes `after_space`."""
        spaces = [after_space, *[self._spaced] * len(words)]
        return [self.vocabulary.exact_ids(" " * space + word) for space, word in zip(spaces, words, strict=False)]

    def letters(self, word: Sequence[int]) -> int:
        return len(SPOKEN.findall(self.vocabulary.exact_text(word)))

    def starts_word(self, word: Sequence[int], next_id: int) -> bool:
        """Whether `next_id` ends the `word` so far. Signs that come before any letter stay with the word after them."""
        before, after = self.vocabulary.exact_text(word), self.vocabulary.exact_text([next_id])
        if not SPOKEN.search(before) or before.endswith(_PART_OF_A_CHARACTER):
            return False
        if before[-1].isspace() or after[:1].isspace():
            return True
        return not self._spaced and (
            after.startswith(_PART_OF_A_CHARACTER)
            or len(split_words(before + after, self.language)) > len(split_words(before, self.language))
        )
