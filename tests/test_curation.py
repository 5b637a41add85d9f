"""What `prepare` does about bad rows, long recordings, and transcripts that are missing or wrong."""

import json

import numpy as np
import pytest
import torch
from corpus import RATE, hum, make_corpus, read_rows, train_taste, write_manifest

import vocable
from vocable import Audio, VocableError
from vocable.metrics.error_rate import count_errors


def test_skipped_rows_are_listed_and_finished_work_is_kept(tmp_path, toy_store, monkeypatch, cli):
    monkeypatch.setattr("vocable.pipelines.prepare.groups._SHARD_ROWS", 2)
    data, out = make_corpus(tmp_path, clips=8), tmp_path / "store"
    rows, whole = read_rows(data), (tmp_path / "2.wav").read_bytes()
    for name in ("2.wav", "3.wav"):  # all of one shard
        (tmp_path / name).write_text("not audio")
    command = "prepare", data, "--tokenizer", toy_store.index.tokenizer, "--out", out, "--json"
    status, _, errors = cli(*command)
    assert status == 2 and "line 3" in errors and "--skip-bad" in errors
    made = (first := next(out.glob("shard-*"))).stat().st_mtime_ns

    write_manifest(data, [*rows[:5], rows[5] | {"audio": "gone.wav"}, {"text": "red"}, rows[7]])
    for _ in range(2):
        facts = json.loads(cli(*command, "--skip-bad")[1])
        assert (facts["left_out"], facts["languages"]) == ({"bad": 4}, {"en": 4})
        assert [row["where"][-1] for row in read_rows(out / "left-out.jsonl")] == ["3", "4", "6", "7"]
    assert [example.id for example in vocable.Store(out)] == [rows[n]["id"] for n in (0, 1, 4, 7)]

    write_manifest(data, rows)
    assert "line 3" in cli(*command)[2]
    for name in ("2.wav", "3.wav"):
        (tmp_path / name).write_bytes(whole)
    write_manifest(data, [row | {"words": None, "text": None} if n in (2, 3) else row for n, row in enumerate(rows)])
    assert json.loads(cli(*command)[1])["utterances"] == 8
    assert first.stat().st_mtime_ns == made and not vocable.Store(out).left_out


def test_a_corpus_of_only_bad_rows_makes_no_store(tmp_path):
    with pytest.raises(VocableError, match=r"Every row.*gone\.wav"):
        data = write_manifest(tmp_path / "m.jsonl", [{"audio": "gone.wav"}])
        vocable.prepare(data, "waveform", tmp_path / "store", skip_bad=True)


@pytest.mark.parametrize("seed", range(4))
def test_splitting_cuts_in_pauses_and_keeps_every_word_with_its_time(seed, tmp_path, toy_store):
    rng, wave, words = np.random.default_rng(seed), torch.zeros(0), []
    for number in range(24):
        sound = hum([number % 4, 1])[0].samples[0]
        words.append([len(wave) / RATE, (len(wave) + len(sound)) / RATE, "red"])
        wave = torch.cat([wave, sound, torch.zeros(RATE * 9 if number == 5 else rng.integers(4000, 9000))])
    Audio(wave, RATE).save(tmp_path / "long.wav")
    data = write_manifest(tmp_path / "m.jsonl", [{"audio": "long.wav", "text": "red, " * 24, "words": words}])
    store = vocable.prepare(data, toy_store.index.tokenizer, tmp_path / "store", split=4, device="cpu")
    lengths = torch.cat([example.tokens.word_times.diff()[:, 0] for example in store])
    assert lengths.tolist() == pytest.approx([end - start for start, end, _ in words], abs=1e-3)
    assert store.seconds.max() <= 4 and {row.cause for row in store.left_out} == {"no speech"}
    lost = 3600 * vocable.info(store.folder)["hours_lost"]["no speech"]
    assert store.seconds.sum() + lost == pytest.approx(len(wave) / RATE)


def test_real_speech_is_split_transcribed_and_rid_of_wrong_transcripts(speech, toy_store, tmp_path):
    rows = read_rows(speech / "arctic_slt" / "train.jsonl")[2:4]
    waves = [Audio.load(speech / "arctic_slt" / row["audio"]).samples[0] for row in rows]
    for name, wave in {"a": torch.cat(waves), "b": waves[0], "c": waves[1], "d": torch.zeros(RATE)}.items():
        Audio(wave, RATE).save(tmp_path / "in" / f"{name}.wav")
    (tmp_path / "in" / "a.txt").write_text(f"{rows[0]['text']}\n{rows[1]['text']}")
    (tmp_path / "in" / "b.txt").write_text(rows[1]["text"])
    options = {"split": 4.5, "recogniser": "openai/whisper-base", "drop_misaligned": True, "language": "en"}
    store = vocable.prepare(tmp_path / "in", toy_store.index.tokenizer, tmp_path / "store", **options, device="cpu")
    assert [(each.id, each.text) for each in store][:2] == [("a#1", rows[0]["text"]), ("a#2", rows[1]["text"])]
    assert count_errors(rows[1]["text"], store[2].text, "en").errors <= 1 and store[2].tokens.words
    assert [(row.id, row.cause) for row in store.left_out] == [("b", "misaligned"), ("d", "no speech")]


@pytest.mark.parametrize(("options", "message"), [({"split": 1}, "at least 4"), ({"transcribe": True}, "--language")])
def test_curation_that_cannot_work_is_refused(options, message, manifest, tmp_path):
    with pytest.raises(VocableError, match=message):
        vocable.prepare(manifest, "waveform", tmp_path, **options)


def test_validation_on_training_clips_is_refused_whatever_they_are_called(train_toy, manifest, tmp_path):
    row = read_rows(manifest)[1]
    audio = Audio.load(manifest.parent / row["audio"])
    for name, change in {"copy.flac": {"id": "other"}, "lossy.ogg": {}}.items():
        audio.save(tmp_path / name)
        valid = write_manifest(tmp_path / "valid.jsonl", [row | {"audio": name} | change])
        with pytest.raises(VocableError, match=r"1 of the 1 recordings .* also in the training data"):
            train_toy(tmp_path / f"run-{name}", valid=valid)


def test_a_held_out_share_leaves_out_twins_of_training_clips(train_toy, manifest, tmp_path):
    row = read_rows(manifest)[1]
    twins = [row | {"id": str(number), "audio": str(manifest.parent / row["audio"])} for number in range(20)]
    result = train_toy(tmp_path / "run", data=write_manifest(tmp_path / "m.jsonl", twins))
    assert result["utterances"] < 20 and "valid_loss" not in result


def test_a_taste_trains_on_a_store_that_left_rows_out(spoken, toy_store, tmp_path):
    data = write_manifest(tmp_path / "m.jsonl", [*read_rows(spoken)[:2], {"audio": "gone.wav"}])
    store = vocable.prepare(data, toy_store.index.tokenizer, tmp_path / "store", skip_bad=True, device="cpu")
    assert train_taste(store.folder, tmp_path / "run")["utterances"] == 2
