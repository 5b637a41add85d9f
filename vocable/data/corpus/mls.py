"""A split of Multilingual LibriSpeech: `transcripts.txt`, and each recording in `audio/SPEAKER/BOOK`."""

import re
from collections.abc import Iterator
from pathlib import Path

from vocable.audio_files.reading import Source
from vocable.data.corpus.fields import Entry, Fields, attempt
from vocable.data.corpus.kaldi import read_keyed
from vocable.errors import VocableError

TRANSCRIPTS = "transcripts.txt"
_ID = re.compile(r"(?P<speaker>\d{1,9})_(?P<book>\d{1,9})_\d{1,9}")
# Only the download's name, such as mls_german_opus, tells the language.
_DOWNLOAD = re.compile("mls_(dutch|english|french|german|italian|polish|portuguese|spanish)")


def is_mls(path: Path) -> bool:
    """Other corpora have a list of this name too. The recordings decide, so that a spoilt list is not passed over."""
    return path.name == TRANSCRIPTS and any(_ID.fullmatch(each.stem) for each in path.parent.glob("audio/*/*/*"))


def read_mls(path: Path) -> Iterator[Entry]:
    language = _DOWNLOAD.match(path.resolve().parent.parent.name.lower())

    def fields(key: str, text: str) -> Fields:
        if not (named := _ID.fullmatch(key)) or "\t" in text:
            raise VocableError("This is not an id of the form SPEAKER_BOOK_NUMBER, a tab and a text. Write it so.")
        opus = path.parent / "audio" / named["speaker"] / named["book"] / f"{key}.opus"
        audio = opus if opus.is_file() else opus.with_suffix(".flac")
        row = {"id": key, "audio": Source(audio), "text": text, "speaker": named["speaker"]}
        return row | {"language": language and language[1]}

    for where, key, text in read_keyed(path):
        yield where, attempt(fields, key, text)
