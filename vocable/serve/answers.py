"""The routes that reply to speech with speech: answers and continuations."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, Response

from vocable.pipelines.model.options import Asking, Continuing
from vocable.serve.call import Current
from vocable.serve.events import as_text, event_response
from vocable.serve.fields import AnswerFields, ContinuationFields

router = APIRouter()


@router.post("/v1/audio/answers")
async def answer(call: Current) -> Response:
    model, fields = call.served.model_for("qa"), await call.fields(AnswerFields)
    question, voice = await call.audio(fields.file), await call.voice(model, fields)
    options = Asking(
        system=fields.system,
        history=fields.history,
        context=fields.context,
        max_tokens=fields.max_tokens,
        temperature=fields.temperature,
    )
    pieces = await call.stream(lambda: model.stream_answer(question, voice, fields.seed, **options))
    encoder = call.encoder(fields.response_format, fields.stream) if model.speaks_answers else None
    whole: dict[str, Any] = {"question": None, "text": "", "stop_reason": "stop"}

    async def deltas() -> AsyncIterator[dict[str, Any]]:
        async for piece in pieces:
            whole.update(question=piece.question, text=whole["text"] + piece.text, stop_reason=piece.stop_reason)
            data = await run_in_threadpool(encoder.push, piece.audio) if encoder and piece.audio else b""
            yield {"question": piece.question, "text": piece.text, "audio": as_text(data)}
        if encoder:
            yield {"question": whole["question"], "text": "", "audio": as_text(await run_in_threadpool(encoder.finish))}

    async def events() -> AsyncIterator[dict[str, Any]]:
        async for delta in deltas():
            if delta["text"] or delta["audio"]:
                yield {"type": "answer.delta"} | delta
        yield {"type": "answer.done"} | whole

    if fields.stream:
        return event_response(events())
    audio = "".join([delta["audio"] async for delta in deltas()])  # All of it is in the last.
    return JSONResponse(whole | {"audio": audio if encoder else None})


@router.post("/v1/audio/continuations")
async def continue_speech(call: Current) -> Response:
    model, fields = call.served.model_for("continue"), await call.fields(ContinuationFields)
    prompt = await call.audio(fields.file)
    options = Continuing(
        seconds=fields.seconds,
        words=fields.words,
        with_prompt=fields.with_prompt,
        temperature=fields.temperature,
        text_temperature=fields.text_temperature,
    )
    more = await call.run(lambda: model.continue_speech(prompt, fields.seed, **options))
    encoder = call.encoder(fields.response_format, streamed=False)
    data = await run_in_threadpool(lambda: encoder.push(more.audio) + encoder.finish())
    texts = {"prompt": more.prompt, "text": more.text, "stop_reason": more.stop_reason}
    return JSONResponse(texts | {"audio": as_text(data)})
