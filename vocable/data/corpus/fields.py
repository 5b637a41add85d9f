"""A row's fields, under the names and in the forms that corpora give them."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import regex

from vocable.audio_files.reading import Source
from vocable.data.manifest import Timed, Utterance
from vocable.data.tables import heading
from vocable.errors import Unavailable, VocableError
from vocable.text import language_tag

MAX_TEXT_CHARACTERS = 100_000
LABELS = ("emotion", "caption", "style")
# Our name for a field, and after it the others', of which the first that is filled in counts.
_NAMES = [
    "id utterance_id utt_id",
    "audio audio_filepath file_name path filename file wav audio_path audio_file wav_filename file_path",
    "text question normalized_text text_normalized sentence transcript transcription",
    "speaker speaker_id client_id spk_id",
    "language lang locale source_lang",
    *("words", "characters", "phones", "answer", "answer_audio", "answer_words", *LABELS),
    *("offset", "duration", "start start_time", "end end_time", "audio_channel"),
    *("sample_rate", "phones_path", "transcriptions_alignment_path"),  # PAST's
]
KNOWN = {name: (names.split()[0], rank) for names in _NAMES for rank, name in enumerate(names.split())}

_FOREIGN_LETTER = regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)
_LATIN_LETTER = regex.compile(r"\p{Latin}")
_SURROGATE = re.compile("[\ud800-\udfff]")
_CLOCK = re.compile(r"(?:(?:(\d{1,3}):)?(\d{1,2}):)?([^:]+)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")

Fields = dict[str, Any]  # under our names, with a `Source` as the audio
Entry = tuple[str, Fields | VocableError]  # a row's place, and its fields or what is wrong with it


def attempt[T](work: Callable[..., T], *arguments: object) -> T | VocableError:
    """One bad row must not end the reading of the others."""
    try:
        return work(*arguments)
    except Unavailable:
        raise
    except VocableError as error:
        return error


def known_fields(row: Mapping[str, Any]) -> Fields:
    named = sorted(
        ((own, value) for key, value in row.items() if (own := _known(key)) and value is not None and value != ""),
        key=lambda pair: -pair[0][1],
    )
    return {name: value for (name, _), value in named}


@lru_cache(1024)
def _known(key: str) -> tuple[str, int] | None:
    return KNOWN.get(heading(key))


def audio_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if (own := _known(name)) and own[0] == "audio"]


def json_object(text: str | bytes) -> dict[str, Any]:
    try:
        row = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}, at column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise VocableError(f"This is not valid JSON ({cause}). Write one JSON object a line.") from error
    if not isinstance(row, dict):
        raise VocableError("This is not a JSON object. Write one a line, with 'audio' and 'text'.")
    return row


def as_utterance(row: Fields, language: str | None, where: str) -> Utterance:
    name, text, named = string(row, "id") or "", string(row, "text"), string(row, "language")
    language = _language(named) if named else language or _assume_english(text or "")
    labels = {key: label for key in LABELS if key in row and (label := _label(row[key], key))}
    words, characters, phones, answer_words = (
        _timed(row, key) for key in ("words", "characters", "phones", "answer_words")
    )
    answers, spoken = _answers(row.get("answer")), row.get("answer_audio")
    if spoken and not answers:
        raise VocableError("The row has 'answer_audio' but no 'answer'. Give the answer's text too.")
    about = name, row["audio"], text, string(row, "speaker"), language
    return Utterance(*about, words, characters, phones, where, answers, spoken, answer_words, labels)


def string(row: Mapping[str, Any], key: str) -> str | None:
    if (value := row.get(key)) is None:
        return None
    if isinstance(value, float) and value.is_integer() and key in ("id", "speaker"):  # as from a column with gaps
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise VocableError(f"'{key}' must be text. Put it in quotes.")
    if len(text := str(value)) > MAX_TEXT_CHARACTERS:
        raise VocableError(f"'{key}' is over {MAX_TEXT_CHARACTERS:,} characters long. Cut the recording and its text.")
    if not text.isascii() and _SURROGATE.search(text):
        raise VocableError(f"'{key}' is not valid Unicode: {text[:60]!a}. Write it in UTF-8.")
    return text.strip() or None


def seconds(value: object, key: str) -> float:
    """A time, which may have a decimal comma or be a clock's, as in 1:02:03.5."""
    text = str(value).strip()
    if _THOUSANDS.fullmatch(text):
        raise VocableError(f"'{key}' is {text}, whose comma may mark decimals or thousands. Write a point, or none.")
    try:
        hours, minutes, rest = found.groups("0") if (found := _CLOCK.fullmatch(text)) else ("", "", "")
        time = 3600 * int(hours) + 60 * int(minutes) + float(rest.replace(",", "."))
    except ValueError:
        time = math.nan
    if not 0 <= time < 1e9:
        raise VocableError(f"'{key}' is {text[:40]!r}. Give seconds, such as 1.5.")
    return time


def stretch(source: Source, start: float, end: float | None, channel: object = None) -> Source:
    if end is not None and end <= start:
        raise VocableError(f"The stretch ends at {end:g} s, and so not after its start at {start:g} s.")
    if channel is not None and not re.fullmatch("[0-9]{1,4}", str(channel)):
        raise VocableError(f"The channel is {str(channel)[:40]!r}. Give its number, counted from 0.")
    return Source(source.path, start, end, source.channel if channel is None else int(str(channel)))


@lru_cache(256)
def _language(name: str) -> str:
    if len(name) > 3 and name.isalpha():  # Lhotse writes "English".
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE  # slow to import

        name = TO_LANGUAGE_CODE.get(name.lower(), name)
    return language_tag(re.sub("-[a-z]{5,8}$", "", name))  # Common Voice names dialects, as in rm-vallader.


def _assume_english(text: str) -> str:
    if not text.isascii() and len(_FOREIGN_LETTER.findall(text)) > len(_LATIN_LETTER.findall(text)):
        raise VocableError(
            "The text is not English, and no language is given. "
            "Set --language (language= when training), or 'language' in the row."
        )
    return "en"


def _label(given: object, key: str) -> str | None:
    """Corpora also hold scores under these names, which no run has to read, and lists of captions."""
    first = next(iter(given), None) if isinstance(given, list) else given
    return string({key: first}, key) if isinstance(first, str) else None


def _answers(given: object) -> tuple[str, ...]:
    each = given if isinstance(given, list) else [given]
    return tuple(filter(None, (string({"answer": str(a) if isinstance(a, float) else a}, "answer") for a in each)))


def _timed(row: Fields, key: str) -> tuple[Timed, ...] | None:
    if not (given := row.get(key)):
        return None
    kind = key.removeprefix("answer_")[:-1]
    try:
        given = json.loads(given) if isinstance(given, str) else given  # as a table's cell has it
        given = [(each["start"], each["end"], each[kind]) if isinstance(each, dict) else each for each in given]
        marks = tuple((float(start), float(end), str(label)) for start, end, label in given)
        "".join(label for *_, label in marks).encode()
    except (TypeError, ValueError, KeyError, OverflowError, RecursionError) as error:
        raise VocableError(f"'{key}' must be a list of [start_seconds, end_seconds, {kind}].") from error
    previous = 0.0
    for start, end, label in marks:
        if not previous <= start <= end < math.inf:
            raise VocableError(f"The times of '{label}' in '{key}' are out of order. Give seconds from the start.")
        previous = start
    return marks or None
