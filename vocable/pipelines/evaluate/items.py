"""What a model is tested on: the rows of a manifest, a store or a Seed-TTS-Eval list, checked before any work."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vocable.audio_files.reading import Source
from vocable.data import seed_tts
from vocable.data.corpus import read_corpus
from vocable.data.manifest import blame
from vocable.data.store import Store, is_store
from vocable.errors import VocableError
from vocable.pipelines.evaluate.folder import EvaluationFolder
from vocable.pipelines.model import Model
from vocable.text import language_tag
from vocable.tokens import Tokens

CHUNK = 32  # items in a batch


@dataclass(frozen=True)
class Item:
    id: str
    text: str
    speaker: str | None
    language: str
    recording: Source | Tokens
    prompt_text: str | None = None  # If there is one, the recording is a prompt that says this.


def read_items(data: Path, language: str | None, model: Model, folder: EvaluationFolder, task: str) -> list[Item]:
    rows: list[tuple[Any, Source | Tokens]]
    if data.suffix.lower() == seed_tts.SUFFIX:
        if task != "tts":
            raise VocableError(f"{data} lists texts to speak. Give a manifest, or --task tts.")
        spoken = model.known_language(language)
        items = [
            Item(r.id, r.text, None, spoken, Source(r.prompt), r.prompt_text) for r in seed_tts.read_seed_list(data)
        ]
    else:
        if not is_store(data):
            rows = [(row, row.audio) for row in read_corpus(data, language or model.config.language)]
        elif task == "continue" or (task == "asr" and model.config.by_word):
            raise VocableError(f"This task starts from recordings, and {data} is a store. Give its manifest.")
        else:
            store = Store(data)
            if language:
                store.check_language(language_tag(language))
            folder.note(store.index.digest)
            rows = [(example, example.tokens) for example in map(store.__getitem__, store.originals)]
        items = [Item(row.id, row.text or "", row.speaker, row.language, recording) for row, recording in rows]
    for item in items:
        with blame(f"{data}, '{item.id}'"):
            model.known_language(item.language)
            if not item.text and task != "continue":
                raise VocableError("There is no text to score against. Give every row a 'text'.")
            folder.note(item.id, item.text, item.speaker, item.language, item.prompt_text)
            if isinstance(item.recording, Source):
                folder.note_recording(item.recording)
    return items
