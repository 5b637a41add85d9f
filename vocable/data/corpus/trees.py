"""The recordings of one folder, with the transcripts beside them: LibriSpeech, LibriTTS, TIMIT, VCTK or a file each."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from vocable.audio_files.reading import Source
from vocable.data.corpus.fields import MAX_TEXT_CHARACTERS, Entry, Fields, attempt
from vocable.data.corpus.kaldi import read_keyed
from vocable.data.corpus.paths import is_audio
from vocable.data.manifest import Timed
from vocable.data.tables import read_lines
from vocable.errors import VocableError
from vocable.text import split_words, time_words

CHAPTERS = (".trans.txt", ".trans.tsv")
_TIMIT_RATE = 16000
_MARK = re.compile(r"\s*(?P<start>\d{1,12})\s+(?P<end>\d{1,12})\s+(?P<label>\S.*)")
_VCTK = re.compile(r"(?P<sentence>(?P<speaker>[ps]\d+)_\d+)(_mic[12])?")
_LABEL_FIRST = re.compile(r'"?(?P<label>.)"{0,2},(?P<start>\d{1,12}),(?P<end>\d{1,12})\s*')


def read_recordings(folder: Path, names: Sequence[str], prefix: str, only: Collection[str] = ()) -> Iterator[Entry]:
    """`names` are those of the folder's files. All of its recordings are read, or `only` some."""
    beside = {_folded(name): name for name in names}
    exact, chapter, texts = {*names}, dict[str, tuple[str, str]](), _vctk_texts(folder)
    for name in (name for name in names if name.lower().endswith(CHAPTERS)):
        for where, key, rest in read_keyed(folder / name):
            # LibriTTS has the text as written, and then normalised.
            text = rest.rpartition("\t")[2] if name.lower().endswith(".tsv") else rest
            if chapter.setdefault(key, (where, text))[0] != where:
                yield where, VocableError(f"The id '{key}' is also at {chapter[key][0]}. Rename or delete one.")

    def find(stem: str, *suffixes: str) -> Path | None:
        found = (stem + s if stem + s in exact else beside.get(_folded(stem + s)) for s in suffixes)
        return next((folder / name for name in found if name), None)

    def fields(name: str, stem: str, listed: tuple[str, str] | None) -> Fields:
        row: Fields = {"id": prefix + stem, "audio": Source(folder / name)}
        if listed or find(stem, ".normalized.txt"):
            text = listed[1] if listed else _text(find(stem, ".normalized.txt"))
            return row | {"id": stem, "speaker": re.split("[-_]", stem)[0], "text": text}
        if vctk := texts and _VCTK.fullmatch(stem):
            file = texts / f"{vctk['sentence']}.txt"
            row |= {"id": vctk["sentence"], "speaker": vctk["speaker"]}
            return row | {"text": _text(file) if file.is_file() else None}
        row["text"] = _text(find(stem, ".txt", ".lab") or find(name, ".txt"))
        phones, words = find(stem, ".phn"), find(stem, ".wrd")
        if (phones or words) and (timed := _MARK.fullmatch(row["text"] or "")):
            row |= _timit(folder.resolve().name, stem, timed["label"], words, phones)
        return row

    for name in filter(is_audio, sorted(only) or names):
        stem = name.rpartition(".")[0]
        # One edition of TIMIT has each SA1.WAV again as SA1.WAV.wav, and VCTK each take from a second microphone.
        first = name.replace("_mic2.", "_mic1.") if texts and "_mic2." in name else stem
        if not (is_audio(first) and first in (only or exact)):
            stem = stem.rpartition(".")[0] if is_audio(stem) else stem
            listed = chapter.pop(stem, None)
            yield listed[0] if listed else str(folder / name), attempt(fields, name, stem, listed)
    for key, (where, _) in chapter.items():
        # LibriTTS lists a few sentences that it has no audio of.
        if not only and ".trans.tsv, line" not in where.lower():
            yield where, VocableError(f"There is no recording of '{key}' in {folder}. Restore it, or delete the line.")


def read_marks(path: Path, rate: int, label_first: bool = False) -> list[Timed]:
    """Labels that are timed in samples, a line each: TIMIT's `start end label`, or PAST's `label,start,end`."""
    marks = []
    for number, line in islice(read_lines(path), 4 * MAX_TEXT_CHARACTERS):
        if found := (_LABEL_FIRST if label_first else _MARK).fullmatch(line):
            label = found["label"] if label_first else found["label"].strip()
            marks.append((int(found["start"]) / rate, int(found["end"]) / rate, label))
        elif line.strip():
            form = "character,start,end" if label_first else "start end label"
            raise VocableError(f"{path}, line {number} is not '{form}', with its times in samples.")
    return marks


def _vctk_texts(folder: Path) -> Path | None:
    """VCTK has a speaker's recordings in wav48*/SPEAKER, and their transcripts in txt/SPEAKER."""
    for each in (folder.absolute(), folder.resolve()):  # Either it or the one above may be a link.
        if each.parent.name.startswith("wav") and (texts := each.parent.parent / "txt").is_dir():
            return texts / each.name
    return None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _timit(speaker: str, sentence: str, text: str, words: Path | None, phones: Path | None) -> Fields:
    timed = words and sorted(read_marks(words, _TIMIT_RATE))
    # A few of its word files differ from their sentences, which are then aligned.
    fits = timed and not isinstance(attempt(time_words, split_words(text, "en"), timed, "en"), VocableError)
    marks = {"words": timed if fits else None, "phones": phones and read_marks(phones, _TIMIT_RATE)}
    return {"id": f"{speaker}_{sentence}", "speaker": speaker, "text": text, **marks}


def _text(path: Path | None) -> str | None:
    words, size = [], 0
    for _, line in read_lines(path) if path else ():
        words += line.split()
        if (size := size + len(line)) > 2 * MAX_TEXT_CHARACTERS:
            raise VocableError(f"{path} is over {MAX_TEXT_CHARACTERS:,} characters long. Cut the recording and it.")
    return " ".join(words) or None
