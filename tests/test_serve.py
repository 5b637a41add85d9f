"""A real server on loopback with a model of frames, through OpenAI's client and plain HTTP."""

import io
import json
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx2
import numpy as np
import openai
import pytest
import soundfile
from corpus import RATE, hum
from server import (
    ANSWERS,
    CONTINUATIONS,
    SPEECH,
    TEXT,
    TRANSCRIPTIONS,
    answers,
    assert_same_sound,
    audio_in,
    connect,
    events_of,
    file_of,
    load_of,
    official,
    post,
    raw_request,
    refusal,
    serving,
    sound_of,
    until,
)

import vocable
from vocable import Audio, VocableError
from vocable.data.augment import stretched
from vocable.pipelines.model.results import Speech
from vocable.serve import Served, Server
from vocable.serve.encoding import Encoder
from vocable.serve.server import _impatient
from vocable.stretch import Stretcher

HEADERS = {"wav": b"RIFF", "flac": b"fLaC", "opus": b"OpusHead"}
ODD_VALUES = ["", " ", "-1", "0", "1e308", "1e-320", "nan", "9" * 30, "\0", "🙂", "[[1]]", "a" * 5000]


@pytest.fixture(scope="module")
def folder(train_toy, tmp_path_factory):
    train_toy(folder := tmp_path_factory.mktemp("served") / "toy", {"layouts": {"tts": 1, "asr": 1, "speech": 1}})
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return vocable.load(folder, "cpu", compile=False)


@pytest.fixture(scope="module")
def voices(manifest):
    return {"ann": manifest.with_name("0.wav"), "bob": manifest.with_name("3.wav")}


@pytest.fixture(scope="module")
def served(model, voices):
    return Served("toy", model, voices)


@pytest.fixture(scope="module")
def http(served):
    with serving(served) as http:
        yield http


@pytest.fixture(scope="module")
def client(http):
    return official(http)


@pytest.fixture(scope="module")
def said(model):
    return model.speak(TEXT)


@pytest.fixture(scope="module")
def clip():
    return file_of(hum([0, 2])[0].samples[0])


@pytest.fixture
def held(model, monkeypatch):
    """Keeps each stream running after its first chunk, until `release` is set."""
    state, stream = SimpleNamespace(release=threading.Event(), begun=[], closed=[]), model.stream

    def holding(text, *rest, **options):
        state.begun.append(text)
        try:
            yield next(chunks := stream(text, *rest, **options))
            while not state.release.wait(0.005):
                yield Speech(Audio(np.zeros(0), 24000), "stop")
            yield from chunks
        except GeneratorExit:
            state.closed.append(text)
            raise

    monkeypatch.setattr(model, "stream", holding)
    yield state
    state.release.set()


@pytest.mark.parametrize("kind", ["wav", "pcm", "flac", "mp3", "opus"])
def test_a_streamed_reply_has_one_header_and_the_samples_of_the_whole(client, said, kind):
    asked = {"model": "tts-1", "voice": "default", "input": TEXT, "response_format": kind}
    whole = client.audio.speech.create(**asked).content
    with client.audio.speech.with_streaming_response.create(**asked) as response:
        assert response.headers["transfer-encoding"] == "chunked" and response.headers["content-type"][:6] == "audio/"
        streamed = response.read()
    sound = sound_of(whole, kind)
    assert np.array_equal(sound_of(streamed, kind).samples, sound.samples)
    if kind in HEADERS:
        assert streamed.count(HEADERS[kind]) == whole.count(HEADERS[kind]) == 1
    if kind in ("mp3", "opus"):
        assert said.seconds <= sound.seconds < said.seconds + 0.15
        assert sound.samples.std() == pytest.approx(said.samples.clip(-1, 1).std(), rel=0.5)
    else:
        assert_same_sound(sound, said)
    if kind in ("wav", "flac"):
        assert soundfile.info(io.BytesIO(whole)).frames == said.samples.shape[1]


@pytest.mark.parametrize("kind", ["wav", "pcm", "flac", "mp3", "opus"])
@pytest.mark.parametrize("rate", [16000, 22050, 44100])
def test_a_format_keeps_the_tone_and_holds_little_back(kind, rate):
    tone, encoder = 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate), Encoder(kind, rate, streamed=True)
    early = b"".join(encoder.push(Audio(part, rate)) for part in np.array_split(tone, 10))
    sound = sound_of(data := early + encoder.finish(), kind)
    assert len(early) > 0.6 * len(data) and 1 <= sound.seconds < 1.15
    assert np.abs(np.fft.rfft(sound.samples[0])).argmax() / sound.seconds == pytest.approx(440, abs=2)


def test_speech_comes_as_events(http, said):
    *deltas, done = events_of(http.post(SPEECH, json={"input": TEXT, "stream_format": "sse", "response_format": "pcm"}))
    assert len(deltas) > 1 and {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    assert (done["type"], done["stop_reason"]) == ("speech.audio.done", said.stop_reason)
    assert_same_sound(sound_of(audio_in(*deltas), "pcm"), said)


@pytest.mark.parametrize("speed", [0.25, 1.5, 4])
def test_speed_sets_the_length(client, said, speed):
    reply = client.audio.speech.create(model="toy", voice="default", input=TEXT, response_format="wav", speed=speed)
    assert sound_of(reply.content).seconds == pytest.approx(said.seconds / speed, abs=1e-3)


@pytest.mark.parametrize("factor", [0.25, 0.8, 1.3, 4])
def test_stretching_in_pieces_equals_stretching_the_whole(factor):
    audio, stretcher = hum([0, 1])[0], Stretcher(RATE, factor)
    *parts, last = np.split(audio.samples[0].numpy(), [0, 1, 50, 3000, 3001, 7000])
    pieces = [*map(stretcher.push, parts), stretcher.push(last, last=True)]
    np.testing.assert_allclose(np.concatenate(pieces), stretched(audio, factor).samples[0], atol=1e-6)


def test_a_voice_is_named_or_uploaded(client, http, model, voices, said):
    expected = model.speak(TEXT, voices["ann"], seed=3)
    assert not np.array_equal(expected.samples, model.speak(TEXT, voices["bob"], seed=3).samples)
    for voice in ("ann", {"id": "ann"}):
        asked = {"model": "toy", "voice": voice, "input": TEXT, "response_format": "wav", "extra_body": {"seed": 3}}
        assert_same_sound(sound_of(client.audio.speech.create(**asked).content), expected)
    fields = {"input": TEXT, "seed": 3, "response_format": "wav"}
    uploaded = http.post(SPEECH, data=fields, files={"voice": voices["ann"].read_bytes()})
    assert_same_sound(sound_of(uploaded.content), expected)
    assert uploaded.headers["x-stop-reason"] == expected.stop_reason


def test_an_uploaded_voice_may_have_a_transcript(http, model, clip):
    fields = {"input": "one", "voice_text": "one red", "response_format": "wav"}
    expected = model.speak("one", model.voice(sound_of(clip), "one red"))
    assert_same_sound(sound_of(http.post(SPEECH, data=fields, files={"voice": clip}).content), expected)
    assert refusal(http.post(SPEECH, json=fields | {"voice": "ann"}))["param"] == "voice_text"


def test_no_field_names_a_file(http, voices):
    path = str(voices["ann"])
    assert "Unknown voice" in refusal(http.post(SPEECH, json={"input": TEXT, "voice": path}))["message"]
    for named in (path, f"file://{path}", str(http.base_url)):
        assert "upload the recording" in refusal(http.post(TRANSCRIPTIONS, json={"file": named}))["message"]


def test_concurrent_replies_equal_solo_ones(http):
    def speak(number):
        asked = {"input": TEXT[4 * (number % 2) :], "voice": ["default", "ann", "bob"][number % 3], "seed": number}
        return sound_of(http.post(SPEECH, json=asked | {"response_format": "pcm"}).content, "pcm")

    with ThreadPoolExecutor(6) as pool:
        for number, sound in enumerate(list(pool.map(speak, range(6)))):
            assert_same_sound(sound, speak(number))


def test_a_transcript_is_the_models(client, model, clip):
    reply = client.audio.transcriptions.create(model="whisper-1", file=clip, language="en", prompt="unused")
    assert reply.text == model.transcribe(sound_of(clip))


def test_each_format_of_a_transcript(client, model, clip, monkeypatch):
    pieces = [(0.0, 1.5, "one <red>"), (1.5, 2.0, ""), (59.9996, 3661.25, "café")]
    monkeypatch.setattr(model, "transcribe_pieces", lambda _: iter(pieces))
    ask = partial(client.audio.transcriptions.create, model="toy", file=clip)
    assert ask(response_format="json").text + "\n" == ask(response_format="text") == "one <red> café\n"
    assert ask(response_format="srt") == (
        "1\n00:00:00,000 --> 00:00:01,500\none <red>\n\n2\n00:01:00,000 --> 01:01:01,250\ncafé\n\n"
    )
    assert ask(response_format="vtt") == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\none &lt;red&gt;\n\n00:01:00.000 --> 01:01:01.250\ncafé\n\n"
    )
    verbose = openai.types.audio.TranscriptionVerbose.model_validate(ask(response_format="verbose_json").to_dict())
    assert [(each.start, each.end, each.text) for each in verbose.segments] == [pieces[0], (60, 3661.25, "café")]
    assert (verbose.language, verbose.duration) == ("en", 0.64)
    *deltas, done = ask(stream=True)
    assert ([each.delta for each in deltas], done.text) == (["one <red>", " café"], "one <red> café")
    with pytest.raises(openai.BadRequestError, match="need a TASLM"):
        ask(response_format="verbose_json", timestamp_granularities=["word"])


def test_a_continuation_is_the_models(http, model, clip):
    reply = post(http, CONTINUATIONS, clip, seconds=0.5, seed=2, with_prompt=True).json()
    expected = model.continue_speech(sound_of(clip), 2, seconds=0.5, with_prompt=True)
    assert (reply["text"], reply["stop_reason"]) == (None, expected.stop_reason)
    assert_same_sound(sound_of(audio_in(reply)), expected.audio)


def test_the_model_is_listed_with_what_it_can_do(client):
    (card,) = client.models.list()
    assert (card.id, card.tasks, card.voices) == ("toy", ["tts", "asr", "continue"], ["default", "ann", "bob"])
    assert client.models.retrieve("toy") == card
    with pytest.raises(openai.NotFoundError) as error:
        client.models.retrieve("other/one")
    assert error.value.code == "model_not_found"


@pytest.mark.parametrize(
    ("fields", "param", "message"),
    [
        ({"voice": "anne"}, "voice", "Did you mean 'ann'"),
        ({"speed": 5}, "speed", "less than or equal to 4"),
        ({"response_format": "aac"}, "response_format", "'mp3'"),
        ({"input": "a" * 4097}, "input", "the most is 4,096"),
        ({"input": None}, "input", "missing"),
        ({"input": " "}, None, "nothing to speak"),
        ({"instructions": "slow"}, None, "without styles"),
    ],
)
def test_a_mistake_comes_in_openais_shape(client, fields, param, message):
    with pytest.raises(openai.BadRequestError, match=message) as error:
        client.audio.speech.create(**{"model": "toy", "voice": "default", "input": TEXT} | fields)
    assert (error.value.type, error.value.param) == ("invalid_request_error", param)


def test_what_is_not_offered_is_refused(http, clip):
    refusal(http.get("/v1/nothing"), 404)
    refusal(http.get(SPEECH), 405)
    assert "not trained to answer" in refusal(post(http, ANSWERS, clip))["message"]
    assert "editing needs words" in refusal(post(http, "/v1/audio/edits", clip, to="one"))["message"]
    assert "Did you mean 'seconds'" in refusal(post(http, CONTINUATIONS, clip, second=1))["message"]


@pytest.mark.parametrize(("error", "status"), [(RuntimeError("secret"), 500), (VocableError("No room."), 400)])
def test_a_failure_ends_its_own_request_and_no_other(http, model, said, monkeypatch, error, status):
    def failing(*_, **__):
        yield said
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(model, "stream", failing)
        body = refusal(http.post(SPEECH, json={"input": TEXT, "response_format": "wav"}), status)
        assert "secret" not in body["message"]
        assert events_of(http.post(SPEECH, json={"input": TEXT, "stream_format": "sse"}))[-1]["error"] == body
        with pytest.raises(httpx2.RemoteProtocolError):  # A cut file must not pass for a whole one.
            http.post(SPEECH, json={"input": TEXT})
    assert http.post(SPEECH, json={"input": "one"}).is_success


def test_unreadable_bodies_are_refused(http):
    part = b'--b\r\nContent-Disposition: form-data; name="input"\r\n\r\n'
    bodies = [b"", b"[]", b"{", b"\xff\xfe", b"[" * 100_000, b'{"input": "\\ud800"}', b'{"\\ud800": 1}', part]
    bodies += [b"--b\r\nNo header\r\n\r\n", b"--b\r\nA: b\r\n\r\n\r\n--b--", (part + b"one\r\n") * 99 + b"--b--"]
    for kind in ("application/json", "multipart/form-data", "multipart/form-data; boundary=b; charset=undefined"):
        for body in bodies:
            for path in (SPEECH, CONTINUATIONS):
                refusal(http.post(path, content=body, headers={"Content-Type": kind}))


def test_odd_values_never_fail_the_server(http):
    for name in ("input", "voice", "voice_text", "seed", "temperature", "speed", "language", "instructions"):
        for value in [*ODD_VALUES, "\ud800", -(2**63), 2**64 - 1, [], {"id": "\ud800"}]:
            response = http.post(SPEECH, content=json.dumps({"input": "one", "response_format": "pcm", name: value}))
            assert response.status_code in (200, 400), (name, value)


def test_odd_recordings_never_fail_the_server(http, clip):
    refused = [b"", b"no sound", clip[:30], clip[:44], file_of(np.zeros(9), 100)]
    refused += [file_of(np.full(99, value), subtype="DOUBLE") for value in (np.nan, 1e30, 1e300)]
    odd = [clip[:46], file_of(np.zeros(RATE)), file_of(np.ones((2, 200)) / 2), file_of(np.ones(9) / 2, 384_000)]
    for data in refused + odd:
        as_voice = http.post(SPEECH, data={"input": "one"}, files={"voice": data})
        for response in (as_voice, post(http, TRANSCRIPTIONS, data), post(http, CONTINUATIONS, data, seconds=0.1)):
            assert response.status_code in ((400,) if data in refused else (200, 400))


def test_sizes_and_lengths_are_limited(served):
    encoder = Encoder("flac", RATE, streamed=True)
    unsized = encoder.push(Audio(np.zeros(9 * RATE), RATE)) + encoder.finish()
    two, nine = (file_of(np.zeros(seconds * RATE), kind="FLAC") for seconds in (2, 9))
    crowded = file_of(np.zeros((24000, 8)), 48000, "FLAC")
    with serving(served, upload_bytes=9000, json_bytes=99, clip_seconds=1, transcription_seconds=3) as http:
        refusal(post(http, TRANSCRIPTIONS, bytes(9000)), 413)
        refusal(http.post(SPEECH, json={"input": "one " * 30}), 413)
        refusal(http.post(SPEECH, content=iter([b" " * 60] * 2)), 413)
        for path, data in [
            (CONTINUATIONS, two),
            (CONTINUATIONS, crowded),
            (TRANSCRIPTIONS, nine),
            (TRANSCRIPTIONS, unsized),
        ]:
            assert refusal(post(http, path, data))["code"] == "audio_too_long"
        for _ in range(3):  # More than may run at once, so each has given its turn back.
            assert post(http, TRANSCRIPTIONS, two).json()["usage"]["seconds"] == 2


def test_without_a_key_only_its_own_host_and_page_are_answered(http):
    own = http.base_url.netloc.decode()
    for headers in ({"Host": "localhost:1"}, {"Host": "[::1]"}, {"Origin": f"http://{own}"}):
        assert http.get("/v1/models", headers=headers).is_success
    foreign = [{"Host": host} for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test", "")]
    for headers in foreign + [{"Origin": origin} for origin in ("http://example.test", "http://localhost:1", "null")]:
        refusal(http.get("/", headers=headers), 403)
        refusal(http.post(SPEECH, json={"input": "one"}, headers=headers), 403)


def test_a_key_guards_all_but_the_page_and_the_health_check(served):
    with serving(served, "sesame") as http:
        assert http.get("/").is_success and http.get("/health").is_success
        assert http.get("/v1/models", headers={"Authorization": "Bearer sesame", "Host": "example.test"}).is_success
        assert official(http, "sesame").audio.speech.create(model="toy", voice="default", input="one").content
        with pytest.raises(openai.AuthenticationError):
            official(http, "sesam").models.list()
        for headers in ({}, {"Authorization": "Basic sesame"}, {"Authorization": b"Bearer \xff"}):
            assert refusal(http.post(SPEECH, json={"input": "one"}, headers=headers), 401)["code"] == "invalid_api_key"


def test_a_full_queue_refuses_and_a_dropped_client_frees_its_place(served, held):
    with serving(served, running=1, queue=1) as http, raw_request(http, {"input": "one"}) as first:
        until(lambda: load_of(http) == (1, 0))
        with raw_request(http, {"input": "red"}):
            until(lambda: load_of(http) == (1, 1))
            with pytest.raises(openai.RateLimitError) as error:
                official(http).audio.speech.create(model="toy", voice="default", input="one")
            assert error.value.response.headers["retry-after"] == "1"
        until(lambda: load_of(http) == (1, 0))
        with raw_request(http, {"input": "café", "response_format": "wav"}):
            until(lambda: load_of(http) == (1, 1))
            first.close()
            until(lambda: held.begun == ["one", "café"])
        until(lambda: load_of(http) == (0, 0))
        assert held.closed == held.begun


def test_a_client_that_neither_sends_nor_reads_is_dropped(served, model, monkeypatch):
    minute, closed = Speech(Audio(np.zeros(60 * 24000), 24000), "stop"), threading.Event()

    def endless(*_, **__):
        try:
            while True:
                yield minute
        finally:
            closed.set()

    monkeypatch.setattr(model, "stream", endless)
    with serving(served, patience_seconds=0.2) as http:
        with raw_request(http, {"input": "one"}, missing=1) as link:
            assert link.recv(12) == b"HTTP/1.1 408"
        with raw_request(http, {"input": "one", "response_format": "pcm"}):
            assert closed.wait(60)


def test_a_slow_reader_is_dropped_only_if_it_makes_no_progress():
    timers, unsent, aborted = [], [9, 5, 5], []
    protocol = object.__new__(_impatient(60))
    protocol.flow = SimpleNamespace(pause_writing=lambda: None)
    protocol.loop = SimpleNamespace(call_later=lambda _, *call: timers.append(partial(*call)))
    protocol.transport = SimpleNamespace(get_write_buffer_size=lambda: unsent.pop(0), abort=lambda: aborted.append(1))
    protocol.pause_writing()
    timers.pop()()
    assert not aborted
    timers.pop()()
    assert aborted and not timers


def test_the_command_finishes_a_running_request_after_sigterm(cli, folder, model, voices, held, monkeypatch):
    Path("more").mkdir()
    for name in ("bob.wav", "notes.txt"):
        shutil.copy(voices["bob"], Path("more", name))

    def use(server):
        asked = {"input": TEXT, "voice": "eve", "response_format": "pcm"}
        try:
            with closing(connect(server)) as http, http.stream("POST", SPEECH, json=asked) as response:
                (card,) = http.get("/v1/models").json()["data"]
                signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
                until(lambda: not answers(http))
                held.release.set()
                return card, response.read()
        finally:
            server.stop()

    with ThreadPoolExecutor(1) as pool:
        used, run = [], Server.run
        monkeypatch.setattr("vocable.serve.served.load", lambda *_: model)  # It would compile its kernels.
        monkeypatch.setattr(
            Server, "run", lambda self, served: used.append(pool.submit(use, self)) or run(self, served)
        )
        assert not cli("serve", folder, "--port", 0, "--voice", f"eve={voices['ann']}", "--voice", "more")[0]
        card, data = used[0].result()
    assert (card["id"], card["voices"]) == ("toy", ["default", "eve", "bob"])
    assert_same_sound(sound_of(data, "pcm"), model.speak(TEXT, voices["ann"]))


def test_the_command_refuses_before_it_loads_a_model(cli, http, monkeypatch):
    monkeypatch.delenv("VOCABLE_API_KEY", raising=False)
    for options, message in [
        (["--host", "0.0.0.0"], "needs a key"),
        (["--port", http.base_url.port], "Cannot listen"),
        (["--voice", "ann=missing.wav"], "no voice in"),
    ]:
        status, _, errors = cli("serve", "missing", *options)
        assert status == 2 and message in errors
