"""Lhotse's cuts. Each supervision is a row, and a cut without any is an untranscribed one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vocable.audio_files.reading import Source
from vocable.data.corpus.fields import Entry, Fields, attempt, seconds, stretch
from vocable.data.corpus.ledger import Ledger
from vocable.data.corpus.paths import command_source, locate, recipe_folders
from vocable.errors import VocableError

_ROUNDING = 1e-4


def is_lhotse(row: dict[str, Any]) -> bool:
    return "audio" not in row and (str(row.get("type")).endswith("Cut") or "sources" in row)


def cut_entries(where: str, cut: dict[str, Any], folder: Path, seen: Ledger) -> Iterator[Entry]:
    """A supervision that reaches into several cuts is in each of them, and is given once."""
    whole = [{"id": cut.get("id"), "start": 0, "duration": cut.get("duration")}]
    given = cut.get("supervisions")
    for supervision in given if given and isinstance(given, list) else whole:
        row = attempt(_fields, cut, supervision, folder)
        if isinstance(row, VocableError) or seen.add(
            ascii((row["id"], str(row["audio"]), round(row["audio"].start, 2))), ""
        ):
            yield where, row


def _fields(cut: dict[str, Any], supervision: Any, folder: Path) -> Fields:
    if not (recording := cut.get("recording")):
        raise VocableError("This is not a Lhotse cut of one recording. Give cuts that are not mixed or padded.")
    try:
        if changes := {each["name"] for each in recording.get("transforms") or ()} - {"Resample"}:
            raise VocableError(f"Lhotse would change this audio by {min(changes)}. Save it, or give the plain cuts.")
        start = seconds(round(cut["start"] + supervision["start"], 9), "start")
        end = start + seconds(supervision["duration"], "duration")
        source = _source(recording, supervision.get("channel", cut["channel"]), folder)
        fields = {key: supervision.get(key) for key in ("id", "text", "speaker", "language")}
        fields["audio"] = stretch(source, start, None if abs(end - recording["duration"]) < _ROUNDING else end)
        for kind, items in (supervision.get("alignment") or {}).items():
            if kind in ("word", "phone"):  # They are timed from the start of the recording, and not of the cut.
                items = [(i["symbol"], i["start"], i["duration"]) if isinstance(i, dict) else i[:3] for i in items]
                fields[f"{kind}s"] = [(max(0, at - start), max(0, at + span - start), name) for name, at, span in items]
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise VocableError(f"This is not a cut as Lhotse writes it ({error!r}).") from error
    return fields


def _source(recording: dict[str, Any], wanted: int | list[int], folder: Path) -> Source:
    channels, others = wanted if isinstance(wanted, list) else [wanted], recipe_folders(folder)
    for source in recording["sources"]:
        own = source["channels"]
        if {*channels} == {*own} or (len(channels) == 1 and channels[0] in own):
            if source["type"] not in ("file", "command"):
                raise VocableError(f"The cut's audio is of the type '{source['type']}'. Save it as files.")
            found = (
                Source(locate(source["source"], folder, others))
                if source["type"] == "file"
                else command_source(source["source"], folder, others)
            )
            return found if len(channels) == len(own) else Source(found.path, channel=own.index(channels[0]))
    raise VocableError(f"The channels {channels} are neither one file nor one channel of it. Give mono cuts.")
