"""The routes that list a recording's words, and change them."""

import re
from dataclasses import replace
from typing import Any

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, Response

from vocable.audio import Audio
from vocable.errors import VocableError
from vocable.pipelines.edit import Edited, edit
from vocable.serve.call import Call, Current
from vocable.serve.encoding import as_file
from vocable.serve.errors import Refusal
from vocable.serve.events import as_text
from vocable.serve.fields import EditFields, WordsFields
from vocable.serve.transcriptions import word_objects
from vocable.text import join_words

router = APIRouter()

_OPTION = re.compile(r"--(old|to|at|donor|words|text)\b")


@router.post("/v1/audio/words")
async def list_words(call: Current) -> Response:
    language, fields = _language(call), await call.fields(WordsFields)
    audio = await call.audio(fields.file)
    found = await _edited(call, audio, fields.text)
    text = join_words([word for _, _, word in found.words], language)
    return JSONResponse({"text": text, "duration": audio.seconds, "words": word_objects(found.words)})


@router.post("/v1/audio/edits")
async def edit_words(call: Current) -> Response:
    _language(call)
    fields = await call.fields(EditFields)
    if fields.new and fields.old is None:
        raise Refusal("'new' takes the place of a phrase. Give that as 'old'.", "old")
    if not (fields.resynthesize or any(each is not None for each in (fields.to, fields.old, fields.donor))):
        raise Refusal("No edit is asked for. Give 'to', 'old' and 'new', 'donor' and 'words', or 'resynthesize'.")
    recording = await call.recording(fields.file)
    options: dict[str, Any] = fields.model_dump(include={"to", "at", "words", "resynthesize", "seed"})
    options["replace"] = None if fields.old is None else (fields.old, fields.new)
    options["donor"] = fields.donor and await call.audio(fields.donor)
    edited = await _edited(call, recording.audio, fields.text, **options)
    as_uploaded = replace(edited.recording, encoding=recording.encoding)
    data = await run_in_threadpool(as_file, as_uploaded, fields.response_format)
    return JSONResponse({"words": word_objects(edited.words), "spans": edited.spans, "audio": as_text(data)})


async def _edited(call: Call, audio: Audio, text: str | None, **options: Any) -> Edited:
    try:
        return await call.run(lambda: edit(call.served.target, audio, text, **options))
    except VocableError as error:  # It names the command's options, where a client knows fields.
        raise Refusal(_OPTION.sub(r"'\1'", str(error).replace("--replace", "--old"))) from error


def _language(call: Call) -> str:
    """Only a tokenizer of words has one, and only such a one edits."""
    if not (language := call.served.tokenizer.language):
        raise Refusal("This model's steps are frames, and editing needs words. Serve a TASLM or a TASTE tokenizer.")
    return language
