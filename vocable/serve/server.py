"""A server's life: its socket, its two threads, and its end."""

import asyncio
import math
import signal
import socket
import threading

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from vocable.errors import VocableError
from vocable.progress import log
from vocable.serve.app import build_app
from vocable.serve.call import Shared
from vocable.serve.guard import is_loopback
from vocable.serve.limits import Limits
from vocable.serve.served import Served
from vocable.serve.worker import Worker

# OpenAI's clients keep a connection for 5 s, as uvicorn would, and may then send just as it closes.
_IDLE_SECONDS = 75


class Server:
    """It takes its address at once, so that a wrong one is met before the slow loading of a model."""

    def __init__(
        self, host: str = "127.0.0.1", port: int = 8000, api_key: str | None = None, limits: Limits | None = None
    ) -> None:
        self._key, self._limits = (api_key or "").strip(), limits or Limits()
        self._socket = _bound(host, port, anywhere=bool(self._key))
        address, port = self._socket.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self._stopping = threading.Event()
        self._http: uvicorn.Server | None = None

    def run(self, served: Served) -> None:
        """Serve until `stop`, SIGTERM or Ctrl-C. The model runs on the calling thread, and HTTP on another."""
        worker = Worker(self._limits.running)
        app = build_app(Shared(served, worker, self._limits), self._key)
        protocol = _impatient(self._limits.patience_seconds)
        config = uvicorn.Config(app, http=protocol, ws="none", lifespan="off", log_config=None, access_log=False)
        config.timeout_keep_alive = _IDLE_SECONDS
        self._http = http = uvicorn.Server(config)
        http.should_exit = self._stopping.is_set()

        def answer() -> None:
            try:
                http.run([self._socket])
            finally:
                worker.stop()

        on_main = threading.current_thread() is threading.main_thread()
        stops = (signal.SIGTERM, signal.SIGINT) if on_main else ()
        before = {number: signal.signal(number, http.handle_exit) for number in stops}
        self._socket.listen()
        thread = threading.Thread(target=answer, name="http", daemon=True)
        thread.start()
        log.info("Serving %s at %s", served.name, self.url)
        try:
            worker.run()
            thread.join()
        finally:
            self._socket.close()
            for number, handler in before.items():
                signal.signal(number, handler)

    def stop(self) -> None:
        """Take no more requests, and let `run` return when those already taken are finished."""
        self._stopping.set()
        if self._http:
            self._http.should_exit = True


def _bound(host: str, port: int, anywhere: bool) -> socket.socket:
    try:
        # IPv4 first, since "localhost" is both, and more clients try that one.
        family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if not (anywhere or is_loopback(str(address[0]))):
            raise VocableError(f"Other machines can reach {host}, so it needs a key. Set VOCABLE_API_KEY or --api-key.")
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise VocableError(f"Cannot listen on {host}, port {port}: {cause}. Give another --host or --port.") from error
    return listener


def _impatient(seconds: float) -> type[H11Protocol]:
    class Protocol(H11Protocol):
        """Drops a client that stops reading. It would hold its row of the batch, and keep the server from stopping."""

        _stall: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            transport.set_write_buffer_limits(0)  # Otherwise a reply's last few bytes could wait unwatched.

        def pause_writing(self) -> None:
            super().pause_writing()
            self._watch(math.inf)

        def resume_writing(self) -> None:
            super().resume_writing()
            if self._stall:
                self._stall.cancel()

        def _watch(self, unsent_before: float) -> None:
            """A slow client may take as long as it likes over a large reply."""
            if (unsent := self.transport.get_write_buffer_size()) >= unsent_before:
                self.transport.abort()
            elif unsent:
                self._stall = self.loop.call_later(seconds, self._watch, unsent)

    return Protocol
