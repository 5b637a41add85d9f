"""One request's way to its fields, its recordings and the worker. All that it takes is given back when it ends."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool

from vocable.audio import Audio, Recording
from vocable.pipelines.model import Clip, Model
from vocable.serve.encoding import Encoder
from vocable.serve.errors import Refusal
from vocable.serve.fields import Fields, Voiced, parse
from vocable.serve.guard import is_form
from vocable.serve.limits import Limits
from vocable.serve.served import Served
from vocable.serve.uploads import TooLong, Upload
from vocable.serve.worker import Worker

_LONG_AT_ONCE = 2  # Half an hour of stereo takes 700 MB once decoded.


@dataclass(frozen=True)
class Shared:
    """What all requests of a server have in common."""

    served: Served
    worker: Worker
    limits: Limits
    long_turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_LONG_AT_ONCE))


class Call:
    def __init__(self, request: Request, cleanup: ExitStack) -> None:
        self.request, self._cleanup = request, cleanup
        self._shared: Shared = request.app.state.shared
        self.served, self._limits = self._shared.served, self._shared.limits

    async def fields[F: Fields](self, kind: type[F]) -> F:
        return parse(kind, await (self._form() if is_form(self.request.headers) else self._json()), self._limits)

    async def recording(self, upload: Upload, long: bool = False) -> Recording:
        try:
            return await run_in_threadpool(upload.decode, self._limits.clip_seconds)
        except TooLong:
            if not long:
                raise
        await self._shared.long_turns.acquire()
        self._cleanup.callback(self._shared.long_turns.release)
        return await run_in_threadpool(upload.decode, self._limits.transcription_seconds)

    async def audio(self, upload: Upload, long: bool = False) -> Audio:
        return (await self.recording(upload, long)).audio

    async def voice(self, model: Model, fields: Voiced, language: str | None = None) -> Clip | None:
        if isinstance(fields.voice, str):
            if fields.voice_text is not None:
                raise Refusal("'voice_text' is the transcript of a recording. Upload that as 'voice'.", "voice_text")
            return self.served.voice(fields.voice)
        audio = await self.audio(fields.voice)
        if fields.voice_text is None:
            return audio
        return await self.run(lambda: model.voice(audio, fields.voice_text, language))

    def encoder(self, kind: str, streamed: bool, speed: float = 1) -> Encoder:
        rate = self.served.tokenizer.spec.sample_rate
        return self._cleanup.enter_context(closing(Encoder(kind, rate, streamed, speed)))

    async def run[T](self, work: Callable[[], T]) -> T:
        """Call `work` on the worker."""
        (result,) = [each async for each in await self.stream(lambda: [work()])]
        return result

    async def stream(self, start: Callable[[], Any]) -> AsyncIterator[Any]:
        """Iterate over `start()` on the worker. The first item is awaited here, while a refusal can still be sent."""

        def items() -> Generator[Any, None, None]:
            yield from start()

        job = self._shared.worker.submit(items())
        self._cleanup.callback(job.drop)
        first = await anext(job, None)

        async def received() -> AsyncIterator[Any]:
            if first is not None:
                yield first
                async for item in job:
                    yield item

        return received()

    async def _form(self) -> dict[str, Any]:
        given: dict[str, Any] = {}
        async with self.request.form(max_files=4, max_fields=64) as form:
            for name, part in form.multi_items():
                value = part if isinstance(part, str) else Upload(name, await part.read())
                if name.endswith("[]"):  # as OpenAI's clients send a list
                    earlier = given.get(name[:-2])
                    given[name[:-2]] = [*earlier, value] if isinstance(earlier, list) else [value]
                else:
                    given[name] = value
        return given

    async def _json(self) -> dict[str, Any]:
        try:
            given = json.loads(await self.request.body())
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict):
            raise Refusal("Cannot read the request's body. Send a JSON object or a multipart form.")
        return given


async def _begin(request: Request) -> AsyncIterator[Call]:
    with ExitStack() as cleanup:
        yield Call(request, cleanup)


Current = Annotated[Call, Depends(_begin)]
