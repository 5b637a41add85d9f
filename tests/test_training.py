import json
import shutil
from itertools import permutations

import pytest
import torch
from corpus import ENGLISH, hum, make_corpus, read_rows, train_micro, write_manifest
from filelock import FileLock

import vocable
from vocable import VocableError
from vocable.pipelines.lm_recipe import LanguageModelRecipe


@pytest.mark.parametrize("head", ["flow", "gaussian", "codes"])
def test_a_model_learns_to_speak_each_word_at_its_pitch_and_length(head, mimi, tmp_path_factory, store):
    out = tmp_path_factory.mktemp("run")
    settings = {"head": head, "train.steps": 120, "speech.width": 32, "speech.noise": 0.2, "codes.levels": 8}
    train_micro(store.folder, out, settings | {"data.valid_share": 0, "voice.share": 0})
    model = vocable.load(out, "cpu")
    for number in (0, 3):
        speech, (truth, _) = model.speak(ENGLISH[number], temperature=0), hum([number])
        assert speech.seconds == pytest.approx(truth.seconds, abs=0.1)
        pitches = [torch.fft.rfft(audio.mono(8000), 8000).abs().argmax() for audio in (speech, truth)]
        assert float(pitches[0]) == pytest.approx(float(pitches[1]), rel=0.15)


def test_a_run_validates_and_leaves_its_files(run):
    rows = read_rows(run / "metrics.jsonl")
    assert [row["step"] for row in rows] == [1, 2, 3, 4]
    assert rows[-1]["loss"] == pytest.approx(rows[-1]["flow"] + rows[-1]["stop"] + rows[-1]["text"])
    assert rows[-1]["valid_loss"] > 0
    assert {"config.yaml", "model.safetensors", "checkpoints"} <= {path.name for path in run.iterdir()}


def test_a_run_from_a_manifest_can_be_moved_and_extended(manifest, tmp_path):
    (tmp_path / "valid").mkdir()
    valid = make_corpus(tmp_path / "valid", clips=2, seed=1)
    first = train_micro(manifest, tmp_path / "here", {"train.steps": 2}, valid=valid)
    assert first["utterances"] == 12
    moved = (tmp_path / "here").rename(tmp_path / "there")
    assert vocable.load(moved, "cpu").speak("red").seconds > 0
    assert vocable.train(moved / "config.yaml", manifest, moved, valid=valid, overrides={"train.steps": 3})["step"] == 3
    with pytest.raises(VocableError, match="other data"):
        train_micro(valid, moved, valid=valid)
    assert len(vocable.Store(moved / "train-store")) == 12

    shutil.rmtree(moved / "train-store")
    with pytest.raises(VocableError, match="other data"):
        train_micro(valid, moved, valid=valid)
    assert train_micro(manifest, moved, valid=valid)["step"] == 4


def test_a_run_under_way_refuses_changes_by_name(run, store, tmp_path):
    folder, same = shutil.copytree(run, tmp_path / "run"), {"layouts.asr": 1, "layouts.tts": 1}
    before = (folder / "config.yaml").read_text()
    for change, message in [({"train.lr": 0.5}, r"train\.lr=0\.01, not 0\.5"), ({"train.steps": 2}, "at step 4")]:
        with pytest.raises(VocableError, match=message):
            train_micro(store.folder, folder, same | change)
    with pytest.raises(VocableError, match="other data"):
        train_micro(store.folder, folder, same, valid=store.folder)
    with FileLock(folder / ".vocable-run" / "lock"), pytest.raises(VocableError, match="Another process"):
        train_micro(store.folder, folder, same)
    assert (folder / "config.yaml").read_text() == before


def test_a_model_without_its_checkpoints_is_not_trained_over(run, store, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.raises(VocableError, match="no checkpoint"):
        train_micro(store.folder, folder)


def test_training_keeps_out_of_another_tools_run(store, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    for name in ("config.yaml", "checkpoints/step-100.safetensors"):
        (tmp_path / name).touch()
    with pytest.raises(VocableError, match="not made by this command"):
        train_micro(store.folder, tmp_path)


def test_held_out_examples_are_never_trained_on_nor_lent_as_voices(mimi, tmp_path, monkeypatch):
    rows = []
    for clip, numbers in enumerate(list(permutations(range(4)))[::2]):  # No two alike, so that each can be told.
        hum(numbers)[0].save(tmp_path / f"{clip}.wav")
        rows.append({"audio": f"{clip}.wav", "text": " ".join(ENGLISH[n] for n in numbers), "speaker": clip % 2})
    store = vocable.prepare(write_manifest(tmp_path / "m.jsonl", rows), mimi, tmp_path / "store", align=False)
    seen = {True: [], False: []}
    make = LanguageModelRecipe._sequence

    def watch(*arguments):
        sequence, clips = make(*arguments), {example.id: example.tokens.codes for example in store}
        training = bool(arguments[-1])  # Validation has no step.
        *voice, speech = sequence.speech
        names = [{name for name, codes in clips.items() if torch.equal(codes[: len(v)], v)} for v in voice]
        seen[training].append((next(name for name, codes in clips.items() if torch.equal(codes, speech)), names))
        return sequence

    monkeypatch.setattr(LanguageModelRecipe, "_sequence", watch)
    settings = {
        "layouts.interleaved": 0,
        "layouts.tts": 1,
        "data.valid_share": 0.4,
        "voice.seconds": 3,
        "train.steps": 8,
    }
    result = train_micro(store.folder, tmp_path / "run", settings)
    trained, validated = ({name for name, _ in seen[training]} for training in (True, False))
    assert len(trained) == result["utterances"] == 12 - len(validated) < 12
    assert not trained & validated
    speakers = {example.id: example.speaker for example in store}
    prompts = [(name, voices[0]) for name, voices in seen[True] if voices]
    assert 0.5 < len(prompts) / len(seen[True]) < 1
    for name, candidates in prompts:
        assert any(other != name and speakers[other] == speakers[name] for other in candidates & trained)


def test_validation_text_stays_out_of_the_vocabulary(store, tmp_path, caplog):
    valid = make_corpus(tmp_path, ("red", "quax"), clips=2, longest=1, seed=1)
    assert train_micro(store.folder, tmp_path / "run", valid=valid)["valid_loss"] > 0
    assert "Going without 'clip-1-1'" in caplog.text
    with pytest.raises(VocableError, match="never had 'q'"):
        vocable.load(tmp_path / "run").speak("quax")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"language": "ja", "text.kind": "phones"}, "text.kind=letters"),
        ({"backbone": "/nowhere/backbone"}, "Cannot load the backbone"),
        ({"speech.width": 513}, "has 512"),
        ({"head": "codes", "codes.levels": 9}, "has 8"),
    ],
)
def test_what_cannot_work_is_refused_before_tokenizing(manifest, tmp_path, settings, message):
    with pytest.raises(VocableError, match=message):
        train_micro(manifest, tmp_path, settings)
    assert not (tmp_path / "train-store").exists()


def test_augmentation_is_never_silently_ignored(store, tmp_path):
    with pytest.raises(VocableError, match="has no copies"):
        train_micro(store.folder, tmp_path, {"data.augment.copies": 1})


def test_a_copy_that_outgrows_a_limit_does_not_stop_the_run(tmp_path):
    settings = {"max_seconds": 0.25, "data.augment.copies": 4}
    assert train_micro(make_corpus(tmp_path, clips=1, longest=1), tmp_path / "run", settings)["utterances"] == 1
    assert vocable.Store(tmp_path / "run" / "train-store").seconds.max() > 0.25


def test_an_over_long_example_is_refused_or_reported(store, tmp_path, caplog):
    long = [example.id for example in store if example.seconds > 0.9]
    settings = {"max_seconds": 0.9, "data.valid_share": 0}
    with pytest.raises(VocableError, match=f"'{long[0]}'.*data.too_long=skip"):
        train_micro(store.folder, tmp_path, settings)
    assert train_micro(store.folder, tmp_path, settings | {"data.too_long": "skip"})["utterances"] == 12 - len(long)
    assert ", ".join(long) in caplog.text


def test_rows_must_have_what_the_layouts_need(manifest, mimi, tmp_path):
    rows = [{"audio": str(manifest.parent / row["audio"]), "text": row["text"]} for row in read_rows(manifest)[:3]]
    rows[2].pop("text")
    bare = vocable.prepare(write_manifest(tmp_path / "m.jsonl", rows), mimi, tmp_path / "store", align=False).folder
    with pytest.raises(VocableError, match=r"no word times.*layouts\.tts=1"):
        train_micro(bare, tmp_path / "run", {"data.valid_share": 0})
    tts = {"layouts.interleaved": 0, "layouts.tts": 1, "data.valid_share": 0}
    with pytest.raises(VocableError, match=r"no text.*layouts\.speech=1"):
        train_micro(bare, tmp_path / "run", tts)
    assert train_micro(bare, tmp_path / "run", tts | {"layouts.speech": 1})["utterances"] == 3


def test_a_store_of_another_tokenizer_is_refused(store, tmp_path):
    index = shutil.copytree(store.folder, tmp_path / "store") / "store.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"fingerprint": "other"}))
    with pytest.raises(VocableError, match=r"settings differ .* Give the store's manifest"):
        train_micro(index.parent, tmp_path / "run")


def test_divergence_stops_the_run_before_it_is_saved(store, tmp_path):
    with pytest.raises(VocableError, match="diverged"):
        train_micro(store.folder, tmp_path, {"train.lr": 1e30})
    assert not list(tmp_path.glob("**/*.safetensors"))


def test_training_and_speaking_leave_global_state_alone(store, tmp_path):
    before = torch.get_rng_state(), torch.get_num_threads(), torch.is_grad_enabled()
    train_micro(store.folder, tmp_path, {"train.steps": 1})
    vocable.load(tmp_path, "cpu").speak("red")
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1:] == (torch.get_num_threads(), torch.is_grad_enabled())
