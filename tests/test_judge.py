import json

import pytest
import torch
from transformers.modeling_outputs import BaseModelOutput

from vocable.audio import Audio
from vocable.errors import VocableError
from vocable.metrics.error_rate import Errors, count_errors
from vocable.pretrained.recogniser import Recogniser
from vocable.pretrained.whisper import Whisper


@pytest.fixture(scope="module")
def judge():
    return Recogniser(device="cpu")


@pytest.fixture(scope="module")
def clips(speech):
    folder = speech / "arctic_slt"
    rows = [json.loads(line) for line in (folder / "test.jsonl").read_text().splitlines()[:2]]
    return [Audio.load(folder / row["audio"]) for row in rows], [row["text"] for row in rows]


@pytest.mark.parametrize(
    ("reference", "hypothesis", "language"),
    [
        ("Twenty-one, SEVEN!", "21 7", "en"),
        ("A hundred and five dollars in nineteen oh eight", "$105 in 1908", "en"),
        ("Mr. Smith won’t colour it (ever).", "mister smith will not color it ever", "en-GB"),
        ("three plus four equals seven", "3 + 4 = 7", "en"),
        ("Ещё двадцать один!", "еще 21", "ru"),
        ("我有二十一个。", "我有 21 个", "zh"),
        ("इक्कीस दिन।", "21 दिन", "hi"),
        ("L’ÉTÉ", "l'e\u0301te\u0301", "fr"),
        ("IŞIK İYİ", "ışık iyi", "tr"),
        ("21 urte.", "21 Urte", "eu"),
    ],
)
def test_the_same_speech_written_differently_has_no_errors(reference, hypothesis, language):
    assert count_errors(reference, hypothesis, language).errors == 0


@pytest.mark.parametrize(
    ("reference", "hypothesis", "language", "errors"),
    [
        ("the cat sat down", "a cat down here now", "en", Errors(4, 4, "word")),
        ("one two", "twelve", "en", Errors(2, 2, "word")),
        ("go", "go [loud music]", "en", Errors(2, 1, "word")),
        ("two words", "", "en", Errors(2, 2, "word")),
        ("...", "word", "en", Errors(1, 0, "word")),
        ("", "", "en", Errors(0, 0, "word")),
        ("um sieben", "seven", "de", Errors(2, 2, "word")),
        ("il a dû", "il a du", "fr", Errors(1, 3, "word")),
        ("काम किया", "कम किया", "hi", Errors(1, 2, "word")),
        ("你好，世界", "你好世间", "zh", Errors(1, 4, "character")),
        ("ไม่", "ไม้", "th", Errors(1, 3, "character")),
    ],
)
def test_errors_are_counted(reference, hypothesis, language, errors):
    assert count_errors(reference, hypothesis, language) == errors


def test_a_batch_is_heard_as_its_clips_are_alone(judge, clips, capfd):
    audios, texts = clips
    state = torch.get_rng_state()
    heard = judge.transcribe([audios[0], Audio(torch.zeros(0), 16000), audios[1]], "en")
    assert heard[1] == "" and heard[2:] == judge.transcribe(audios[1:], "en")
    assert all(count_errors(text, guess, "en").errors <= 2 for text, guess in zip(texts, heard[::2], strict=True))
    assert torch.equal(torch.get_rng_state(), state)
    assert capfd.readouterr() == ("", "")


def test_whisper_hears_and_writes_as_transformers_does(clips):
    """Eight clips take the fused encoder, and a long text outlasts the decoder's direct attention."""
    whisper = Whisper("openai/whisper-tiny", "judge", torch.device("cpu"))
    waves = [each.mono(16000) for each in clips[0]]
    waves.append(torch.cat([*waves, waves[0][:20000], waves[1][9000:], waves[0][9000:]]))
    with torch.no_grad():
        mel = whisper.extractor([wave.numpy() for wave in waves], sampling_rate=16000, return_tensors="pt")
        heard = whisper.model.model.encoder(mel.input_features).last_hidden_state
        torch.testing.assert_close(whisper.encode([*waves, *waves, *waves[:2]])[:3], heard, atol=5e-3, rtol=1e-3)
        ids = whisper.model.generate(encoder_outputs=BaseModelOutput(heard), language="en", num_beams=1)
        expected = whisper.tokenizer.batch_decode(ids, skip_special_tokens=True)
        assert ids.shape[1] > 32 and whisper.write(heard, [30] * 3, "en") == [text.strip() for text in expected]


def test_a_long_clip_is_heard_to_its_end(judge, clips):
    (first, second), texts = clips
    long = Audio(torch.cat([first.mono(16000), torch.zeros(25 * 16000), second.mono(16000)]), 16000)
    assert count_errors(" ".join(texts), judge.transcribe([long], "en")[0], "en").errors <= 4


def test_the_language_is_forced(judge, clips):
    (heard,) = judge.transcribe(clips[0][1:], "ru")
    assert any("а" <= letter <= "я" for letter in heard)


def test_an_unknown_language_is_refused(judge):
    judge.check("nb")
    judge.check("zh-Hant")
    with pytest.raises(VocableError, match="--judge"):
        judge.transcribe([], "zu")
    assert judge.transcribe([], "en") == []
