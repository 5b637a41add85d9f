"""OpenAI's route from speech to text, and its formats."""

import html
import zlib
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from typing import Any

from fastapi import APIRouter
from starlette.responses import JSONResponse, PlainTextResponse, Response

from vocable.data.manifest import Timed
from vocable.errors import NoWords
from vocable.pipelines.model import Clip
from vocable.serve.call import Current
from vocable.serve.errors import Refusal
from vocable.serve.events import event_response
from vocable.serve.fields import TranscriptionFields
from vocable.text import join_words

router = APIRouter()


@router.post("/v1/audio/transcriptions")
async def transcribe(call: Current) -> Response:
    model, fields = call.served.model_for("asr"), await call.fields(TranscriptionFields)
    language, kind = model.known_language(fields.language or None), fields.response_format
    by_word = "word" in fields.timestamp_granularities
    if by_word and not (kind == "verbose_json" and not fields.stream and model.tokenizer.language):
        raise Refusal("Word times need a TASLM, and 'verbose_json' without 'stream'.", "timestamp_granularities")
    audio = await call.audio(fields.file, long=True)
    words: list[dict[str, Any]] = []

    def listen() -> Iterator[Timed]:
        with suppress(NoWords):  # Silence has an empty transcript.
            heard: Clip = audio
            if by_word:
                heard = tokens = model.tokenizer.encode(audio)
                assert tokens.words and tokens.word_times is not None
                times = zip(tokens.word_times.tolist(), tokens.words, strict=True)
                words.extend(word_objects([(start, end, word) for (start, end), word in times]))
            yield from model.transcribe_pieces(heard)

    pieces = (piece async for piece in await call.stream(listen) if piece[2])
    if fields.stream:
        return event_response(_events(pieces, language))
    found = [piece async for piece in pieces]
    if kind in ("srt", "vtt"):
        return PlainTextResponse(_subtitles(found, kind), media_type="text/vtt" if kind == "vtt" else "text/plain")
    text = join_words([text for _, _, text in found], language)
    if kind == "text":
        return PlainTextResponse(text + "\n")
    result: dict[str, Any] = {"text": text, "usage": {"type": "duration", "seconds": audio.seconds}}
    if kind == "verbose_json":
        result |= {"task": "transcribe", "language": language, "duration": audio.seconds}
        result |= {"segments": [_segment(number, *piece) for number, piece in enumerate(found)]}
    return JSONResponse(result | {"words": words} if by_word else result)


def word_objects(words: Sequence[Timed]) -> list[dict[str, Any]]:
    return [{"word": word, "start": round(start, 3), "end": round(end, 3)} for start, end, word in words]


async def _events(pieces: AsyncIterator[Timed], language: str) -> AsyncIterator[dict[str, Any]]:
    texts, sent = [], ""
    async for _, _, text in pieces:
        texts.append(text)
        whole = join_words(texts, language)
        yield {"type": "transcript.text.delta", "delta": whole[len(sent) :]}
        sent = whole
    yield {"type": "transcript.text.done", "text": sent}


def _segment(number: int, start: float, end: float, text: str) -> dict[str, Any]:
    """Typed clients require Whisper's own figures, so those that we lack are there as zeros."""
    data = text.encode()
    segment = {"id": number, "start": round(start, 3), "end": round(end, 3), "text": text, "seek": round(100 * start)}
    segment["compression_ratio"] = len(data) / len(zlib.compress(data))
    return segment | {"tokens": [], "temperature": 0.0, "avg_logprob": 0.0, "no_speech_prob": 0.0}


def _subtitles(pieces: Sequence[Timed], kind: str) -> str:
    cues = []
    for number, (start, end, text) in enumerate(pieces, 1):
        times, line = f"{_clock(start)} --> {_clock(end)}", " ".join(text.split())  # An empty line would end the cue.
        if kind == "srt":
            cues.append(f"{number}\n{times.replace('.', ',')}\n{line}\n\n")
        else:
            cues.append(f"{times}\n{html.escape(line, quote=False)}\n\n")
    return "WEBVTT\n\n" * (kind == "vtt") + "".join(cues)


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
