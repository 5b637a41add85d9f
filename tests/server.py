"""Starting a real server on loopback, and talking to it."""

import base64
import io
import json
import socket
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import httpx2
import numpy as np
import openai
import soundfile
from corpus import RATE

from vocable import Audio
from vocable.audio_files.reading import Source
from vocable.serve import Limits, Server

TEXT = "one red. café one."
SPEECH, TRANSCRIPTIONS = "/v1/audio/speech", "/v1/audio/transcriptions"
ANSWERS, CONTINUATIONS = "/v1/audio/answers", "/v1/audio/continuations"


@contextmanager
def serving(served, key=None, **limits):
    """Gives a plain client of the server."""
    server = Server(port=0, api_key=key, limits=Limits(**limits))
    thread = threading.Thread(target=server.run, args=[served], daemon=True)
    thread.start()
    try:
        with closing(connect(server)) as http:
            yield http
    finally:
        server.stop()
        thread.join(60)
    assert not thread.is_alive()


def connect(server):
    http = httpx2.Client(base_url=server.url, timeout=120, trust_env=False, verify=False)  # Loading roots is slow.
    until(lambda: answers(http))
    return http


def answers(http):
    try:
        return http.get("/health").is_success
    except httpx2.TransportError:
        return False


def official(http, key="unused"):
    return openai.OpenAI(base_url=str(http.base_url.join("/v1")), api_key=key, max_retries=0, http_client=http)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def file_of(samples, rate=RATE, kind="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind)
    return file.getvalue()


def sound_of(data, kind="wav"):
    if kind == "pcm":
        return Audio(np.frombuffer(data, "<i2") / 32768, 24000)
    return Audio.load(Source(Path(kind), contents=lambda: data))


def assert_same_sound(sound, expected):
    """To within 16 bits and the rounding of a batch."""
    assert sound.sample_rate == expected.sample_rate and expected.samples.abs().max() > 0.01
    np.testing.assert_allclose(sound.samples, expected.samples.clip(-1, 1), atol=2e-4)


def events_of(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    return [json.loads(block.removeprefix("data: ")) for block in response.text.split("\n\n") if block]


def audio_in(*replies):
    return b"".join(base64.b64decode(reply.get("audio", "")) for reply in replies)


def post(http, path, file, **fields):
    return http.post(path, files={"file": file}, data=fields)


def refusal(response, status=400):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def load_of(http):
    health = http.get("/health").json()
    return health["running"], health["waiting"]


@contextmanager
def raw_request(http, body, missing=0):
    """A request for speech from a client that reads only when told to, and may leave bytes unsent."""
    with socket.create_connection((http.base_url.host, http.base_url.port), timeout=60) as link:
        data = json.dumps(body).encode()
        head = f"POST {SPEECH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data) + missing}\r\n\r\n"
        link.sendall(head.encode() + data)
        yield link
