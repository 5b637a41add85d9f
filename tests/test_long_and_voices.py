"""Texts and recordings of any length, text that arrives as a stream, word times, saved voices and styles."""

import io
import json
from dataclasses import replace
from itertools import groupby, pairwise

import pytest
import regex
import torch
from corpus import RATE, hum, read_rows, write_manifest

import vocable
from vocable.lm.sequence import Marker
from vocable.noise import keyed
from vocable.text import split_words
from vocable.text.sentences import BREAK, Word, arriving_words, sentences

PASSAGE = "One red café. Red, red one 21! Café one red one"
FRAGMENTS = [
    "one",
    "Dr.",
    "$5",
    "million",
    "12",
    "500",
    ".",
    ",",
    "(",
    ")",
    "—",
    " ",
    " ",
    " ",
    "\n",
    "e",
    "\u0301",
    "好",
    "。",
]


@pytest.fixture(scope="module")
def folder(train_toy, manifest, tmp_path_factory):
    rows = [row | {"style": ["Slow.", "very fast", None][n % 3]} for n, row in enumerate(read_rows(manifest))]
    styled = write_manifest(manifest.with_name("styled.jsonl"), rows)
    train_toy(folder := tmp_path_factory.mktemp("run"), {"layouts.tts": 1, "layouts.asr": 1}, styled)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return vocable.load(folder, "cpu")


@pytest.fixture
def scripts(model, monkeypatch):
    """The parts of each request that the model is given."""
    seen, generate = [], model.generate

    def watch(requests, *rest):
        requests = [list(parts) for parts in requests]
        seen.extend(requests)
        return generate(requests, *rest)

    monkeypatch.setattr(model, "generate", watch)
    return seen


def given(script, *markers):
    return [part.content for part in script if getattr(part, "marker", None) in markers]


def samples(chunks):
    return torch.cat([chunk.samples for chunk in chunks], 1)


@pytest.mark.parametrize("language", ["en", "de", "zh"])
def test_words_are_the_same_wherever_the_text_is_cut(language):
    rng = keyed(language)
    for _ in range(500):
        text = "".join(rng.choice(FRAGMENTS, rng.integers(14)))
        cuts = [0, *sorted(rng.integers(len(text) + 1, size=rng.integers(12))), len(text)]
        found = arriving_words((text[a:b] for a, b in pairwise(cuts)), language)
        expected = [split_words(paragraph, language) for paragraph in regex.split(r"\n\s*\n", text)]
        assert [list(words) for real, words in groupby(found, BREAK.__ne__) if real] == [*filter(None, expected)], text


def test_every_word_is_in_one_piece_and_no_piece_is_too_long():
    rng = keyed(0)
    for _ in range(200):
        words = [Word(f"w{n}{rng.choice(['', '', '', ',', '.'])}", [0] * rng.integers(1, 9)) for n in range(40)]
        most = rng.integers(8, 60)
        pieces = [list(piece) for piece in sentences(words, most // 2, most)]
        assert [word for piece in pieces for word in piece] == words
        assert all(sum(len(word.ids) for word in piece) <= most for piece in pieces)


def test_a_text_is_cut_after_paragraphs_and_sentences_but_not_after_titles_or_single_words():
    expected = ["Chapter One", "Yes. We met Prof. Lee at 5 p.m. on Monday.", "It rained, so we left."]
    words = [Word(word, [0]) for word in arriving_words(["{}\r\n \r\n{} {}".format(*expected)], "en")]
    assert [" ".join(word.text for word in piece) for piece in sentences(words, 60, 100)] == expected


@pytest.mark.parametrize("layout", ["interleaved", "tts"])
def test_all_of_a_long_text_is_spoken_in_the_voice_of_its_beginning(model, scripts, layout):
    text = " ".join([PASSAGE] * 12)
    speech = model.speak(text, layout=layout)
    assert speech.seconds > model.config.max_seconds
    assert [word for script in scripts for word in given(script, Marker.FIRST_WORD, Marker.WORD)] == model.read(text)
    first, *others = (given(script, Marker.VOICE) for script in scripts)
    assert not first
    assert all(torch.equal(voice, others[0][0]) for (voice,) in others)


@pytest.mark.parametrize("layout", ["interleaved", "tts"])
@pytest.mark.parametrize("voice", [None, hum([1, 2])[0]], ids=["free", "prompted"])
def test_a_long_text_sounds_the_same_however_it_is_asked_for(model, layout, voice):
    options = {"voice": voice, "seed": 2, "layout": layout}
    whole = model.speak(PASSAGE, **options)
    for chunks in (
        list(model.stream(PASSAGE, **options)),
        list(model.stream(iter(PASSAGE), **options)),
        list(model.speak_pieces(PASSAGE, **options)),
        model.speak(["red one. 21 red café. one", PASSAGE], **options)[1:],
    ):
        torch.testing.assert_close(samples(chunks), whole.samples, atol=1e-4, rtol=0)
        assert [word for chunk in chunks for word in chunk.words or ()] == (whole.words or [])
        assert chunks[-1].stop_reason == whole.stop_reason


def test_word_times_cover_the_speech_in_order(model):
    speech = model.speak(PASSAGE)
    starts, ends, words = zip(*speech.words, strict=True)
    assert list(words) == PASSAGE.split()
    assert [*starts, speech.seconds] == pytest.approx([0, *ends])
    assert model.speak(PASSAGE, layout="tts").words is None


def test_speech_begins_before_the_text_has_ended(model):
    pulled = []
    next(model.stream(pulled.append(word) or word for word in ["21 ", "red "] * 50))
    assert len(pulled) <= 5


@pytest.mark.parametrize(
    ("text", "message"),
    [([], "nothing to speak"), ([" ", "."], "nothing"), ([b"red"], "bytes"), (["r"] * 3000, "break")],
)
def test_a_stream_that_cannot_be_spoken_says_why(model, text, message):
    with pytest.raises(vocable.VocableError, match=message):
        list(model.stream(iter(text)))


@pytest.mark.parametrize("text", [iter(["red", "one"]), b"red", None])
def test_only_a_stream_takes_text_in_chunks(model, text):
    with pytest.raises(vocable.VocableError, match="Expected text"):
        model.speak(text)


def test_pieces_fit_in_the_backbone_beside_their_voice(model, scripts, monkeypatch):
    monkeypatch.setattr(model.lm.backbone, "max_positions", 60)
    model.speak("red one " * 10, layout="tts")
    assert max(len(given(script, Marker.WORD)) for script in scripts) < 3
    with pytest.raises(vocable.VocableError, match="shorter voice or style"):
        model.speak("red", style="slow " * 20)


def test_a_long_recording_is_transcribed_in_pieces_cut_at_its_pauses(model, monkeypatch):
    phrase, pause = hum([1, 2, 3, 0, 1])[0].samples, torch.zeros(1, RATE // 2)
    long = vocable.Audio(torch.cat([phrase, pause] * 6 + [torch.zeros(1, 12 * RATE), phrase], 1), RATE)
    heard, encode = [], model.tokenizer.encode
    monkeypatch.setattr(model.tokenizer, "encode", lambda clips: heard.extend(clips) or encode(clips))
    short, text = model.transcribe([hum([1])[0], long])
    pieces = heard[1:]
    assert all(
        piece.seconds <= 4 and piece.samples[0, [0, -1]].abs().max() < 1e-3 < piece.samples.max() for piece in pieces
    )
    energy = sum(piece.samples.square().sum() / piece.sample_rate for piece in pieces)
    assert float(energy) == pytest.approx(float(long.samples.square().sum()) / RATE, rel=0.01)
    assert text == " ".join(filter(None, model.transcribe(pieces)))
    assert short == model.transcribe(hum([1])[0])


def test_a_saved_voice_speaks_like_its_recording(cli, folder, tmp_path):
    hum([1, 2])[0].save(tmp_path / "me.wav")
    assert cli("voice", folder, "me.wav", "--out", "me.safetensors")[0] == 0
    for voice, out in (("me.wav", "a.wav"), ("me.safetensors", "b.wav")):
        assert cli("speak", folder, "red one", "--voice", voice, "--out", out)[0] == 0
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes()
    status, _, errors = cli("speak", folder, "red", "--voice-text", "red", "--out", "c.wav")
    assert status == 2 and "--voice" in errors


def test_silence_before_a_voice_is_left_out(model):
    voice = hum([1, 2, 3])[0].samples
    late, later = (vocable.Audio(torch.cat([torch.zeros(1, n * RATE), voice], 1), RATE) for n in (1, 9))
    assert torch.equal(model.voice(late).codes, model.voice(later).codes)
    assert model.voice(later).steps <= model.voice(hum([1, 2, 3])[0]).steps + 5
    with pytest.raises(vocable.VocableError, match="silen"):
        model.voice(vocable.Audio(torch.zeros(1, RATE), RATE))


@pytest.mark.parametrize("layout", ["interleaved", "tts"])
def test_a_voice_with_its_transcript_begins_each_sentence_unheard(model, scripts, layout):
    audio, times = hum([1, 2])
    voice = replace(model.tokenizer.encode(audio), words=("café", "red"), word_times=torch.tensor(times))
    speech = model.speak("one", voice, layout=layout)
    assert given(scripts[0], Marker.FIRST_WORD, Marker.WORD) == model.read("café red one")
    known = [part.steps for part in scripts[0] if torch.is_tensor(getattr(part, "steps", None))]
    assert torch.equal(torch.cat(known), model.lm.space.steps(voice))
    assert speech.words in (None, [(0, pytest.approx(speech.seconds), "one")])


def test_a_transcript_is_aligned_and_saved_with_the_voice(model, speech, tmp_path):
    clip = vocable.Audio.load(speech / "arctic_slt" / "audio" / "slt_a0005.opus")
    padded = vocable.Audio(torch.nn.functional.pad(clip.samples, (3 * RATE, 3 * RATE)), RATE)
    model.voice(padded, "one red café").save(tmp_path / "me.safetensors")
    voice = model.voice(tmp_path / "me.safetensors")
    assert (voice.words, voice.word_times.shape) == (("one", "red", "café"), (3, 2))
    assert voice.steps / 12.5 < clip.seconds + 0.7
    with pytest.raises(vocable.VocableError, match="one sentence"):
        model.voice(hum([3] * 12)[0], "21")


def test_a_style_reaches_the_model_in_any_spelling(model, run):
    slow = model.speak("red one", style="slow").samples
    assert torch.equal(model.speak("red one", style=" SLOW. ").samples, slow)
    assert not torch.equal(model.speak("red one", style="fast").samples, slow)
    assert sorted(model.corpus.styles) == ["slow", "very fast"]
    with pytest.raises(vocable.VocableError, match="slow"):
        model.speak("red", style="slwo")
    with pytest.raises(vocable.VocableError, match="without styles"):
        vocable.load(run, "cpu").speak("red", style="slow")


def test_the_command_reads_standard_input_and_gives_word_times(cli, folder, model, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PASSAGE.encode("utf-8-sig"))))
    status, output, _ = cli("speak", folder, "-", "--style", "slow", "--out", "long.wav", "--json")
    assert status == 0
    assert json.loads(output)["words"] == [*map(list, model.speak(PASSAGE, style="slow").words)]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PASSAGE.encode("cp1252"))))
    status, _, errors = cli("speak", folder, "-", "--out", "long.wav")
    assert status == 2 and "UTF-8" in errors
