"""OpenAI's route from text to speech."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response, StreamingResponse

from vocable.pipelines.model.options import Speaking
from vocable.serve.call import Current
from vocable.serve.encoding import MEDIA_TYPES, SIZED
from vocable.serve.events import as_text, event_response
from vocable.serve.fields import SpeechFields

router = APIRouter()


@router.post("/v1/audio/speech")
async def speak(call: Current) -> Response:
    model, fields = call.served.model_for("tts"), await call.fields(SpeechFields)
    voice, kind = await call.voice(model, fields, fields.language), fields.response_format
    options = Speaking(language=fields.language, temperature=fields.temperature, style=fields.instructions)
    chunks = await call.stream(lambda: model.stream(fields.input, voice, fields.seed, **options))
    # The header is how the official clients say that their caller reads the reply as it comes.
    asked = fields.stream or fields.stream_format or call.request.headers.get("x-stainless-raw-response") == "stream"
    streamed = bool(asked) or kind not in SIZED
    encoder, stop_reason = call.encoder(kind, streamed, fields.speed), "stop"

    async def pieces() -> AsyncIterator[bytes]:
        nonlocal stop_reason
        async for chunk in chunks:
            stop_reason = chunk.stop_reason
            if data := await run_in_threadpool(encoder.push, chunk):
                yield data
        if data := await run_in_threadpool(encoder.finish):
            yield data

    async def events() -> AsyncIterator[dict[str, Any]]:
        async for data in pieces():
            yield {"type": "speech.audio.delta", "audio": as_text(data)}
        yield {"type": "speech.audio.done", "stop_reason": stop_reason}

    if fields.stream_format == "sse":
        return event_response(events())
    if streamed:
        return StreamingResponse(pieces(), media_type=MEDIA_TYPES[kind])
    whole = b"".join([data async for data in pieces()])
    return Response(whole, media_type=MEDIA_TYPES[kind], headers={"X-Stop-Reason": stop_reason})
