import json
import shutil
import sys

import pytest
import torch
from corpus import hum, read_rows, train_micro, write_manifest

import vocable
from vocable import VocableError


@pytest.fixture(scope="module")
def model(run):
    return vocable.load(run, "cpu")


def test_the_package_exports_what_it_lists():
    assert all(callable(getattr(vocable, name)) for name in vocable.__all__)


def test_a_list_gives_what_its_items_give(model):
    texts, clips = ["red", "one café 21"], [hum([0])[0], hum([2, 1, 3])[0]]
    for text, clip, together in zip(texts, clips, model.speak(texts, clips, seed=2), strict=True):
        torch.testing.assert_close(together.samples, model.speak(text, clip, seed=2).samples, atol=1e-4, rtol=0)
    assert model.transcribe(clips) == [model.transcribe(clip) for clip in clips]
    assert model.speak([]) == model.transcribe([]) == []


def test_the_voice_prompt_reaches_the_model(model):
    low, high = (model.speak("red", hum([number])[0]).samples[:, :1920] for number in (0, 3))
    assert not torch.equal(low, high)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nothing to speak"),
        (" ?! ", "nothing to speak"),
        ("жук", "'ж'"),
        ("red " * 200 + "жук", "'ж'"),
        ("a" * 10**6, "characters"),
        ("red" * 200, "too long for one word"),
    ],
    ids=range(6),
)
def test_text_that_cannot_be_spoken_is_refused_at_once(model, text, message):
    for method in (model.speak, model.stream):
        with pytest.raises(VocableError, match=message):
            method(text)


def test_a_recording_that_is_too_long_to_score_is_refused(model):
    with pytest.raises(VocableError, match=r"lasts 4\.8 s"):
        model.score(hum([3] * 10)[0])


def test_a_model_refuses_what_it_was_not_trained_for(store, tmp_path):
    train_micro(store.folder, tmp_path / "speaks", {"voice.share": 0})
    train_micro(store.folder, tmp_path / "listens", {"layouts.interleaved": 0, "layouts.asr": 1})
    speaks, listens, clip = vocable.load(tmp_path / "speaks"), vocable.load(tmp_path / "listens"), hum([0])[0]
    with pytest.raises(VocableError, match=r"layouts\.asr=1"):
        speaks.transcribe(clip)
    with pytest.raises(VocableError, match="without voice prompts"):
        speaks.speak("red", voice=clip)
    with pytest.raises(VocableError, match="without voice prompts"):
        speaks.voice(store[0].tokens)
    with pytest.raises(VocableError, match="interleaved"):
        speaks.speak("red", layout="tts")
    with pytest.raises(VocableError, match="not trained to speak"):
        listens.speak("red")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "Upgrade"),
        ({"fingerprint": "other"}, "other weights"),
        ({"settings": {"tokenizer": "${oc.env:HOME}"}}, "literally"),
        ({"backbone": {"model_type": "qwen99"}}, "Upgrade"),
        ({"corpus": None}, "damaged"),
        (None, "missing or damaged"),
    ],
)
def test_a_model_that_cannot_be_trusted_is_refused(run, tmp_path, change, message):
    description = shutil.copytree(run, tmp_path / "run") / "model.json"
    if change:
        description.write_text(json.dumps(json.loads(description.read_text()) | change))
    else:
        description.with_suffix(".safetensors").write_bytes(b"cut")
    with pytest.raises(VocableError, match=message):
        vocable.load(description.parent)


def test_text_that_a_model_refuses_counts_against_it(model, manifest, tmp_path):
    rows = [{"audio": str(manifest.parent / "0.wav"), "text": "quixotic jazz"}]
    result = vocable.evaluate(model, write_manifest(tmp_path / "m.jsonl", rows), out=tmp_path / "scores")
    assert (result["wer"], result["refused"]) == (1, 1)
    assert "never had" in read_rows(tmp_path / "scores" / "utterances.jsonl")[0]["refused"]


def test_evaluation_keeps_its_input_and_its_last_result(model, manifest, tmp_path):
    vocable.evaluate(model, manifest, "asr", tmp_path / "scores")
    before = {path: path.read_bytes() for path in (tmp_path / "scores").iterdir()}
    with pytest.raises(VocableError, match="is an input"):
        vocable.evaluate(model, tmp_path / "scores" / "utterances.jsonl", "asr", tmp_path / "scores")
    broken = write_manifest(tmp_path / "m.jsonl", [{"id": "lost", "audio": "gone.wav", "text": "red"}])
    with pytest.raises(VocableError, match=r"'lost'.*gone\.wav"):
        vocable.evaluate(model, broken, "asr", tmp_path / "scores")
    assert {path: path.read_bytes() for path in before} == before


def test_evaluation_prompts_with_another_clip_of_the_speaker(model, manifest, monkeypatch):
    asked = []
    monkeypatch.setattr(model, "speak", lambda texts, voices, *_, **__: asked.extend(voices) or sys.exit())
    monkeypatch.setattr(model, "voice", lambda recording, *_: recording)
    with pytest.raises(SystemExit):
        vocable.evaluate(model, manifest, "tts")
    numbers = [int(voice.path.stem) for voice in asked]
    assert len(numbers) == 12
    assert all(other != clip and other % 2 == clip % 2 for clip, other in enumerate(numbers))


def test_a_transcript_that_is_cut_short_says_so(model, monkeypatch, caplog):
    endless = torch.eye(model.vocabulary.size)[model.vocabulary.write("red", "en")[-1]]
    monkeypatch.setattr(model.lm.backbone, "logits", lambda hidden: endless.expand(len(hidden), -1))
    assert set(model.transcribe(hum([0])[0])) == {"d"}
    assert "cut short" in caplog.text


def test_a_store_scores_as_its_manifest_does(model, manifest, store):
    assert vocable.evaluate(model, store.folder, "asr") == vocable.evaluate(model, manifest, "asr")
