"""Replies as server-sent events, and sound inside JSON."""

import base64
import json
from collections.abc import AsyncIterator
from typing import Any

from starlette.responses import StreamingResponse

from vocable.errors import VocableError
from vocable.progress import log
from vocable.serve.errors import error_body


def as_text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def event_response(events: AsyncIterator[dict[str, Any]]) -> StreamingResponse:
    """The status has been sent by the time that a stream fails, so its last event is then the error."""

    async def lines() -> AsyncIterator[str]:
        try:
            async for event in events:
                yield _line(event)
        except Exception as error:
            if not isinstance(error, VocableError):
                log.exception("A streamed request failed.")
            yield _line({"type": "error"} | error_body(error))

    return StreamingResponse(lines(), media_type="text/event-stream", headers={"Cache-Control": "no-store"})


def _line(event: dict[str, Any]) -> str:
    return f"data: {json.dumps(event)}\n\n"
