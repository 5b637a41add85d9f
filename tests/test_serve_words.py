"""A served TASLM: answers, continuations and edits, over HTTP and on the page in Chromium."""

import io
import json
import shutil

import numpy as np
import pytest
import soundfile
from corpus import read_rows, train_taslm
from playwright.sync_api import expect, sync_playwright
from server import (
    ANSWERS,
    CONTINUATIONS,
    assert_same_sound,
    audio_in,
    events_of,
    file_of,
    official,
    post,
    refusal,
    serving,
    sound_of,
)
from test_taslm import dictate

import vocable
from vocable import Audio, VocableError
from vocable.pipelines.model.results import Answer
from vocable.serve import Served

WORDS, EDITS = "/v1/audio/words", "/v1/audio/edits"
TEXT, REPLY = "Will we ever forget it.", "It is there. Then rest."


@pytest.fixture(scope="module")
def model(word_store, chat_model, tmp_path_factory):
    train_taslm(word_store, chat_model, folder := tmp_path_factory.mktemp("taslm"), {"train.steps": 1})
    return vocable.load(folder, "cpu", compile=False)


@pytest.fixture(scope="module")
def http(model):
    with serving(Served("taslm", model)) as http:
        yield http


@pytest.fixture(scope="module")
def recording(spoken, tmp_path_factory):
    (row,) = [row for row in read_rows(spoken) if row["text"] == TEXT]
    Audio.load(row["audio"]).save(path := tmp_path_factory.mktemp("recording") / "question.wav")
    return path


@pytest.fixture(scope="module")
def clip(recording):
    return recording.read_bytes()


@pytest.fixture(scope="module")
def tokens(model, recording):
    return model.tokenizer.encode(recording, TEXT)


@pytest.fixture
def heard(model, tokens, monkeypatch):
    """The recordings that reach the encoder. All get the same tokens, since encoding is most of a request's work."""
    heard = []

    def encode(audio, text=None):
        heard.extend(audio if isinstance(audio, list) else [audio])
        return [tokens] * len(audio) if isinstance(audio, list) else tokens

    monkeypatch.setattr(model.tokenizer, "encode", encode)
    return heard


@pytest.fixture
def asked(model, monkeypatch):
    """The options of each answer, which is always REPLY."""
    asked, stream = [], model.stream_answer
    dictate(model, monkeypatch, REPLY)
    monkeypatch.setattr(
        model, "stream_answer", lambda *rest, **options: asked.append(options) or stream(*rest, **options)
    )
    return asked


@pytest.fixture(scope="module")
def browser(recording):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    microphone = ["ui-for-media-stream", "device-for-media-stream"]
    flags = [*(f"--use-fake-{name}" for name in microphone), f"--use-file-for-fake-audio-capture={recording}"]
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=chromium, args=[*flags, "--disable-gpu"])


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def page(tab, http):
    """It must raise no error, and load nothing from elsewhere."""
    faults, home = [], str(http.base_url)
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda line: "Content Security Policy" in line.text and faults.append(line.text),
        "request": lambda request: request.url.startswith((home, "blob:", "data:")) or faults.append(request.url),
    }
    for name, listener in listeners.items():
        tab.on(name, listener)
    tab.goto(home)
    yield tab
    for name, listener in listeners.items():
        tab.remove_listener(name, listener)
    assert not faults


def seconds_in(page, player):
    expect(page.locator(player)).to_have_js_property("readyState", 4)
    return page.locator(player).evaluate("player => player.duration")


def test_an_answer_is_the_models_whole_or_streamed(http, model, clip, heard, asked):
    around = {"system": "Be brief.", "history": [("Hi?", "Hello.")], "context": "It rains."}
    fields = around | {"history": json.dumps(around["history"]), "seed": 4}
    whole = post(http, ANSWERS, clip, **fields).json()
    *deltas, done = events_of(post(http, ANSWERS, clip, **fields, stream=True))
    expected = model.answer(sound_of(clip), seed=4, **around)
    assert len(asked) == 2 and all(options.items() >= around.items() for options in asked)
    for reply in (whole, done):
        assert (reply["question"], reply["text"], reply["stop_reason"]) == (TEXT, REPLY, "stop")
    assert [delta["text"] for delta in deltas] == ["It is there.", " Then rest."]
    assert audio_in(*deltas).count(b"RIFF") == 1 and audio_in(*deltas)[44:] == audio_in(whole)[44:]
    assert_same_sound(sound_of(audio_in(whole)), expected.audio)


def test_a_model_that_only_writes_answers_without_audio(http, model, clip, heard, monkeypatch):
    monkeypatch.setattr(type(model), "speaks_answers", False)
    monkeypatch.setattr(model, "stream_answer", lambda *_, **__: [Answer(None, "Eight.", None, "stop")])
    assert post(http, ANSWERS, clip).json() == {
        "question": None,
        "text": "Eight.",
        "audio": None,
        "stop_reason": "stop",
    }


def test_a_continuation_has_its_texts(http, model, clip, heard, monkeypatch):
    dictate(model, monkeypatch, " Then rest.")
    reply = post(http, CONTINUATIONS, clip, words=2, response_format="flac").json()
    assert (reply["prompt"], reply["text"]) == (TEXT, "Then rest.")
    assert audio_in(reply).startswith(b"fLaC") and sound_of(audio_in(reply)).seconds > 0


def test_a_transcript_has_word_times(http, clip):
    options = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    reply = official(http).audio.transcriptions.create(model="taslm", file=clip, **options)
    assert " ".join(word.word for word in reply.words) == reply.text and "forget" in reply.text
    times = [time for word in reply.words for time in (word.start, word.end)]
    assert times == sorted(times) and times[-1] <= reply.duration


def test_an_edit_keeps_the_format_and_all_other_samples(http, model, recording):
    wave, rate = soundfile.read(recording)
    upload = file_of(np.stack([wave, 0.7 * wave], 1), rate, "FLAC", "PCM_24")
    reply = post(http, EDITS, upload, text=TEXT, old="ever", new="then", response_format="flac").json()
    (span,), edited = reply["spans"], audio_in(reply)
    assert (span["old"], span["new"], [word["word"] for word in reply["words"]]) == ("ever", "then", TEXT.split())
    assert soundfile.info(io.BytesIO(edited)).subtype == "PCM_24"
    before, after = (
        np.delete(sound_of(data).samples.numpy(), slice(*(round(time * rate) for time in span[side])), 1)
        for data, side in ((upload, "input"), (edited, "output"))
    )
    assert np.array_equal(before, after) and len(after) == 2


def test_a_tokenizer_only_edits(model, clip, heard, recording):
    with serving(Served("taste", model.tokenizer)) as http:
        assert http.get("/v1/models").json()["data"][0]["tasks"] == ["edit"]
        assert post(http, WORDS, clip).json()["text"] == TEXT
        assert post(http, EDITS, clip, to="Will we forget it.").json()["spans"][0]["old"] == "ever"
        assert "only edits" in refusal(post(http, ANSWERS, clip))["message"]
    with pytest.raises(VocableError, match="Leave out --voice"):
        Served("taste", model.tokenizer, {"ann": recording})


@pytest.mark.parametrize(
    ("path", "fields", "message"),
    [
        (ANSWERS, {"history": "["}, "write it as JSON"),
        (ANSWERS, {"history": '[["Hi?"]]'}, "history"),
        (ANSWERS, {"history": '[["\\ud800", ""]]'}, "history"),
        (ANSWERS, {"max_tokens": 0, "stream": True}, "from 1 to"),
        (ANSWERS, {"temperature": -1}, "temperature"),
        (CONTINUATIONS, {"words": 10**30}, "from 1 to"),
        (CONTINUATIONS, {"words": 1, "seconds": 1}, "not both"),
        (EDITS, {}, "No edit"),
        (EDITS, {"new": "then"}, "'old'"),
        (EDITS, {"old": "never", "new": "then"}, "not in"),
        (EDITS, {"old": "ever", "at": 1e308}, "not spoken"),
        (EDITS, {"old": TEXT}, "no word"),
        (EDITS, {"old": "ever", "to": "Then."}, "'to'"),
        (EDITS, {"to": "Then.", "at": 1}, "'at'"),
        (EDITS, {"to": "Then.", "words": "1"}, "'donor'"),
    ],
)
def test_mistakes_are_refused_in_the_routes_own_terms(http, clip, heard, path, fields, message):
    assert message in refusal(post(http, path, clip, **fields))["message"]


def test_silence_has_an_empty_transcript_and_no_answer_or_words(http):
    silence = file_of(np.zeros(8000))
    assert official(http).audio.transcriptions.create(model="taslm", file=silence).text == ""
    for path in (ANSWERS, WORDS):
        refusal(post(http, path, silence))


def test_the_page_speaks(page, model):
    page.click("#speak")
    expect(page.locator("#tts .failed")).to_have_text("Type some text first.")
    page.fill("#text", REPLY)
    page.click("#speak")
    assert seconds_in(page, "#spoken") == pytest.approx(model.speak(REPLY).seconds, abs=0.01)


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "opus"])
def test_a_browser_reads_a_file_that_was_streamed(page, model, kind):
    script = """async (body) => {
        const reply = await fetch("v1/audio/speech", { method: "POST", body: JSON.stringify(body) });
        return (await new OfflineAudioContext(1, 1, 24000).decodeAudioData(await reply.arrayBuffer())).duration;
    }"""
    seconds = page.evaluate(script, {"input": "Rest.", "response_format": kind, "stream": True})
    assert seconds == pytest.approx(model.speak("Rest.").seconds, abs=0.15 if kind == "mp3" else 0.01)


def test_the_page_answers_an_upload_and_then_a_recording(page, recording, heard, asked):
    page.fill("#system", "Be brief.")
    page.set_input_files("#qa [type=file]", recording)
    assert seconds_in(page, "#answered") > 0
    page.click("#qa .record")
    expect(page.locator("#qa .record")).to_have_text("Stop")
    page.wait_for_timeout(2000)  # to speak into the microphone
    page.click("#qa .record")
    expect(page.locator("#turns li")).to_have_text([TEXT, REPLY] * 2)
    assert [(each["system"], each["history"]) for each in asked] == [("Be brief.", []), ("Be brief.", [(TEXT, REPLY)])]
    assert heard[1].seconds > 1 and not heard[1].silent


def test_the_page_edits(page, recording, heard):
    page.set_input_files("#edit [type=file]", recording)
    expect(page.locator(".word svg")).to_have_count(5)
    assert [word.input_value() for word in page.locator(".word input").all()] == TEXT.split()
    expect(page.locator("#apply")).to_be_disabled()
    page.get_by_label("Word 3").fill("then rest")
    page.click("#apply")
    expect(page.locator("#edit [role=status]")).to_have_text("“ever” → “then rest”")
    assert (
        seconds_in(page, "#after audio")
        != seconds_in(page, "#before audio")
        == pytest.approx(heard[0].seconds, abs=0.01)
    )


def test_the_page_transcribes_and_continues(page, model, recording, heard, monkeypatch):
    dictate(model, monkeypatch, " Then rest.")
    page.set_input_files("#asr [type=file]", {"name": "a.wav", "mimeType": "audio/wav", "buffer": b"no sound"})
    expect(page.locator("#asr .failed")).to_contain_text("damaged")
    for section in ("#asr", "#continue"):
        page.set_input_files(f"{section} [type=file]", recording)
    expect(page.locator("#heard")).to_have_text(TEXT)
    expect(page.locator("#continuation")).to_contain_text(f"{TEXT} Then rest.")
    assert seconds_in(page, "#continued") > 0


def test_the_page_asks_for_the_key_and_shows_only_what_is_served(tab, model):
    with serving(Served("taste", model.tokenizer), "sesame") as http:
        tab.goto(str(http.base_url))
        for key, shown in (("sesam", "#unlock .failed"), ("sesame", "#edit")):
            tab.fill("#key", key)
            tab.press("#key", "Enter")
            expect(tab.locator(shown)).to_be_visible()
        expect(tab.locator("section:visible")).to_have_count(1)
