"""What stands before every route: who may ask, how much, and for as long as they stay."""

import hmac
import ipaddress
import re
from collections import deque
from contextlib import suppress

import anyio
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vocable.serve.errors import Refusal, error_response
from vocable.serve.limits import Limits

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:]+))(?::\d+)?")


def is_loopback(address: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(address).is_loopback
    return address == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, api_key: str | None, limits: Limits, public: set[str]) -> None:
        """The paths in `public` need no key."""
        self._app, self._key, self._limits, self._public = app, api_key, limits, public
        self._taken = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            if not self._key:
                _check_local(headers)
            elif scope["path"] not in self._public:
                _check_key(headers, self._key)
            if scope["method"] == "POST":
                await self._admit(scope, headers, receive, send)
            else:
                await self._app(scope, receive, send)
        except Refusal as refusal:
            await error_response(refusal)(scope, receive, send)

    async def _admit(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        """A request has its place before its body is read, so that the queue also bounds the memory of uploads."""
        if self._taken >= self._limits.running + self._limits.queue:
            raise Refusal("The server's queue is full. Try again shortly.", status=429, code="queue_full")
        self._taken += 1
        try:
            if body := await self._body(headers, receive):
                await self._run(scope, body, receive, send)
        finally:
            self._taken -= 1

    async def _body(self, headers: Headers, receive: Receive) -> deque[Message] | None:
        """All its messages, or None if the client leaves."""
        most = self._limits.upload_bytes if is_form(headers) else self._limits.json_bytes
        size, messages = 0, deque[Message]()
        while max(size, int(headers.get("content-length", 0))) <= most:
            if messages and not messages[-1].get("more_body"):
                return messages
            try:
                with anyio.fail_after(self._limits.patience_seconds):
                    message = await receive()
            except TimeoutError:
                raise Refusal("The rest of the request did not arrive. Send it again.", status=408) from None
            if message["type"] == "http.disconnect":
                return None
            messages.append(message)
            size += len(message["body"])
        raise Refusal(f"The request is larger than {most / 2**20:g} MB. Send less.", status=413, code="too_large")

    async def _run(self, scope: Scope, body: deque[Message], receive: Receive, send: Send) -> None:
        """Cancel the route as soon as its client hangs up, be it waiting, generating or sending."""

        async def replay() -> Message:
            if not body:
                await anyio.sleep_forever()
            return body.popleft()

        async def watch() -> None:
            await receive()
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            await self._app(scope, replay, send)
            group.cancel_scope.cancel()


def is_form(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/form-data")


def _check_key(headers: Headers, key: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if not (hmac.compare_digest(given.strip().encode("latin-1"), key.encode()) and scheme.lower() == "bearer"):
        message = "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
        raise Refusal(message, status=401, code="invalid_api_key")


def _check_local(headers: Headers) -> None:
    """Any web page can have a browser post to loopback, or point a name of its own at it."""
    host = headers.get("host", "").lower()
    found = _HOST.fullmatch(host)
    if not (found and is_loopback(found[1] or found[2])):
        raise Refusal("Without an API key, this server answers only as localhost or a loopback address.", status=403)
    if headers.get("origin", f"http://{host}").lower() != f"http://{host}":
        raise Refusal("Without an API key, this server answers no page but its own.", status=403)
