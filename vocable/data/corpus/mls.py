"""A split of Multilingual LibriSpeech: `transcripts.txt`, and each recording in `audio/SPEAKER/BOOK`."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from vocable.audio_files.reading import Source
from vocable.data.corpus.fields import Entry, Fields, attempt
from vocable.data.corpus.kaldi import read_keyed
from vocable.errors import VocableError

TRANSCRIPTS = "transcripts.txt"
_LOOKED_AT = 100  # lines
_ID = re.compile(r"(?P<speaker>\d{1,9})_(?P<book>\d{1,9})_\d{1,9}")


def is_mls(path: Path) -> bool:
    """Other corpora have a list of this name too."""
    if path.name != TRANSCRIPTS:
        return False
    named = filter(None, (_ID.fullmatch(key) for _, key, _ in islice(read_keyed(path), _LOOKED_AT)))
    return any((path.parent / "audio" / each["speaker"] / each["book"]).is_dir() for each in named)


def read_mls(path: Path) -> Iterator[Entry]:
    # Only the download's name, such as mls_german_opus, tells the language.
    language = re.match("mls_([a-z]+)", path.resolve().parent.parent.name)

    def fields(key: str, text: str) -> Fields:
        if not (named := _ID.fullmatch(key)):
            raise VocableError(f"The id {key[:60]!r} is not of the form SPEAKER_BOOK_NUMBER.")
        opus = path.parent / "audio" / named["speaker"] / named["book"] / f"{key}.opus"
        audio = opus if opus.is_file() else opus.with_suffix(".flac")
        row = {"id": key, "audio": Source(audio), "text": text, "speaker": named["speaker"]}
        return row | {"language": language and language[1]}

    for where, key, text in read_keyed(path):
        yield where, attempt(fields, key, text)
