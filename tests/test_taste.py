"""TASTE as a tokenizer, its training, and editing with it. The models are barely trained: these check no quality."""

import json
import shutil
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import torch
from corpus import assert_same_weights, hum, make_corpus, read_rows, train_taste, write_manifest
from safetensors.torch import load_file

import vocable
from vocable import Audio, Tokens, VocableError
from vocable.cli import main
from vocable.tokenizers import fingerprint
from vocable.tokenizers.base import WITHHELD
from vocable.tokenizers.taste.script import Script, Speech


@pytest.fixture(scope="module")
def rows(spoken):
    return read_rows(spoken)


@pytest.fixture(scope="module")
def train(spoken_store, tmp_path_factory):
    """Runs after the first reuse its features."""
    made = []

    def train(settings=None, out=None):
        out = out or tmp_path_factory.mktemp("taste")
        if made and not (out / "features-1").exists():
            (out / ".vocable-run").mkdir(parents=True)
            shutil.copytree(made[0] / "features-1", out / "features-1")
        train_taste(spoken_store, out, settings)
        made.append(out)
        return out

    return train


@pytest.fixture(scope="module")
def parallel(train):
    return vocable.load_tokenizer(train(), "cpu")


@pytest.fixture(scope="module")
def units(train):
    settings = {"taste.decoder": "units", "taste.aggregator": {"timed": False, "depth": 2, "frozen_depth": 1}}
    return vocable.load_tokenizer(train(settings | {"train.tensorboard": True, "train.samples": 1}), "cpu")


@pytest.fixture(scope="module", params=["parallel", "units"])
def taste(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def tokens(taste, rows):
    return taste.encode([row["audio"] for row in rows[:2]], [row["text"] for row in rows[:2]])


def test_each_word_gets_a_code_and_a_time(taste, tokens, rows, tmp_path):
    tokens[0].save(tmp_path / "tokens.safetensors")
    loaded = Tokens.load(tmp_path / "tokens.safetensors")
    assert list(loaded.words) == rows[0]["text"].split() and loaded.codes.shape == (len(loaded.words), 2)
    torch.testing.assert_close(loaded.latents, taste.dequantize(loaded.codes))
    assert loaded.word_times.tolist() == pytest.approx(np.array([word[:2] for word in rows[0]["words"]]), abs=0.15)
    assert torch.equal(taste.decode(loaded).samples, taste.decode(tokens[0]).samples)


def test_a_folder_from_before_later_settings_keeps_its_fingerprint(parallel, tmp_path):
    folder = shutil.copytree(parallel.name, tmp_path / "old")
    saved = json.loads((folder / "config.json").read_text())
    taste = saved["settings"]["taste"]
    del taste["aggregator"]["unit_length"], taste["units"]["positions"], taste["units"]["input_width"]
    (folder / "config.json").write_text(json.dumps(saved))
    described = saved["settings"] | {"taste": taste | {"whisper": None, "vocoder": None}, "aligner": None}
    expected = fingerprint({"model": "taste", **described}, load_file(folder / "model.safetensors"))
    assert vocable.load_tokenizer(folder, "cpu").fingerprint == parallel.fingerprint == expected


def test_batch_equals_alone(taste, tokens):
    for each, sound in zip(tokens, taste._decode_batch(tokens, None), strict=True):
        torch.testing.assert_close(sound, taste.decode(each).samples[0], atol=1e-4, rtol=0)


def test_codes_can_be_withheld_or_cut_to_leading_levels(taste, tokens):
    own = tokens[0]
    bare = replace(own, codes=torch.full_like(own.codes, WITHHELD))
    assert torch.equal(
        taste.decode(bare).samples, taste.decode(replace(own, codes=None, latents=0 * own.latents)).samples
    )
    assert taste.decode(replace(own, codes=own.codes[:, :1])).seconds > 0
    with pytest.raises(VocableError, match="integers from 0"):
        taste.decode(replace(own, codes=torch.cat([own.codes[:, :1], bare.codes[:, 1:]], 1)))


def test_a_code_changes_the_duration_of_its_word_alone(parallel, rows):
    own = parallel.encode(rows[0]["audio"], rows[0]["text"])
    latents = own.latents.index_fill(0, torch.tensor([2]), 3.0)
    before, after = (parallel.decode_timed(each)[1].diff() for each in (own, replace(own, codes=None, latents=latents)))
    assert ((before - after).abs() > 1e-5).nonzero()[:, 0].tolist() == [2]


def test_a_voice_stands_in_for_the_speaker(taste, tokens, rows):
    nameless = replace(tokens[0], speaker=None)
    torch.testing.assert_close(
        taste.decode(nameless, rows[0]["audio"]).samples, taste.decode(tokens[0]).samples, atol=1e-3, rtol=0
    )
    with pytest.raises(VocableError, match="whose voice"):
        taste.decode(nameless)


def test_the_unit_decoder_speaks_as_it_was_taught(units, monkeypatch):
    decoder, drawn = units.network.decoder, []
    script, vectors, speakers = Script.of([[[1, 2], [3]]], units.vocabulary.size), torch.ones(1, 2, 4), torch.ones(1, 4)

    def likeliest(logits, *_):
        drawn.append(-logits.log_softmax(1).max())
        return logits.argmax(1)

    monkeypatch.setattr("vocable.tokenizers.taste.units.sample_classes", likeliest)
    ((codes, _),) = decoder.speak(script, vectors, speakers, 0)
    losses = []
    cross_entropy = torch.nn.functional.cross_entropy
    monkeypatch.setattr(
        "torch.nn.functional.cross_entropy",
        lambda logits, *a, **k: losses.append(logits) or cross_entropy(logits, *a, **k),
    )
    decoder.losses(script, vectors, speakers, Speech(codes[None], torch.tensor([len(codes)]), None))
    taught = -losses[0][: len(codes), :-1, 1:].log_softmax(1).amax(1)
    torch.testing.assert_close(torch.stack(drawn)[: codes.numel()].view_as(codes)[:, 1:], taught, atol=1e-5, rtol=0)


def test_without_a_transcript_it_listens_once(parallel, rows):
    parallel.encode(rows[0]["audio"])
    passes = []
    hook = parallel.listener.model.model.encoder.conv1.register_forward_hook(lambda *_: passes.append(1))
    words = parallel.encode(rows[1]["audio"]).words
    hook.remove()
    assert passes == [1] and [word.lower().strip(".,?") for word in words] == [word[2] for word in rows[1]["words"]]


@pytest.mark.parametrize("known", [True, False])
def test_long_audio_keeps_every_word(parallel, rows, known, monkeypatch):
    monkeypatch.setattr("vocable.pretrained.aligner.CtcAligner.longest_seconds", 30)
    first, second = (Audio.load(row["audio"]).samples for row in rows[:2])
    audio = Audio(torch.cat([first, torch.zeros(1, 27 * 16000), second], 1), 16000)
    tokens = parallel.encode(audio, f"{rows[0]['text']} {rows[1]['text']}" if known else None)
    late = tokens.word_times[tokens.word_times[:, 0] > 20] - 27 - first.shape[1] / 16000
    assert tokens.steps == len(rows[0]["words"]) + len(late)
    assert late.tolist() == pytest.approx(np.array([word[:2] for word in rows[1]["words"]]), abs=0.15)


def test_a_store_of_its_tokens_decodes_and_a_wrong_row_is_named(parallel, rows, tmp_path):
    (example,) = vocable.prepare(write_manifest(tmp_path / "one.jsonl", rows[:1]), parallel, tmp_path / "store")
    expected = parallel.decode(parallel.encode(rows[0]["audio"], rows[0]["text"]))
    assert torch.equal(parallel.decode(example.tokens).samples, expected.samples)
    wrong = write_manifest(tmp_path / "wrong.jsonl", [{"audio": rows[1]["audio"], "text": "God bless them all"}])
    with pytest.raises(VocableError, match="line 1: The transcript does not match"):
        vocable.prepare(wrong, parallel, tmp_path / "other")


def test_a_script_without_spaces_has_a_code_for_each_character(toy_store, tmp_path, monkeypatch):
    manifest = make_corpus(tmp_path, "你好", clips=2, separator="", language="zh")
    store = vocable.prepare(manifest, toy_store.index.tokenizer, tmp_path / "store", device="cpu")
    train_taste(store.folder, tmp_path / "run", {"data.aligner": "openai/whisper-tiny", "data.valid_share": 0})
    taste = vocable.load_tokenizer(tmp_path / "run", "cpu")
    monkeypatch.setattr(taste._aligner, "rough_text", lambda audio: "你好你")  # Whisper hears no words in a hum.
    edited = vocable.edit(taste, hum([0, 1, 0])[0], "你好，你。", to="你好，好。")
    assert [word for *_, word in edited.words] == ["你", "好，", "你。"]
    assert [(span["old"], span["new"]) for span in edited.spans] == [("你。", "好。")]


def test_each_stage_trains_its_own_parts(train):
    run = train({"train.save_every": 1, "train.keep": 9, "train.weight_decay": 0})
    steps = list(map(load_file, sorted(run.glob("checkpoints/*"))))

    def changes(name):
        return [not torch.equal(a[f"weight/{name}"], b[f"weight/{name}"]) for a, b in pairwise(steps)]

    assert changes("decoder.merge.weight") == [True] * 4
    assert changes("aggregator.output.weight") == [False, True, True, True]
    assert changes("quantizer.codebooks") == [False, False, True, True]
    assert ["commitment" in row for row in read_rows(run / "metrics.jsonl")] == [False] * 3 + [True] * 2


def test_a_run_cannot_encode_before_it_has_codebooks(parallel, rows, monkeypatch):
    monkeypatch.setitem(parallel.network.quantizer._buffers, "codebooks", 0 * parallel.network.quantizer.codebooks)
    with pytest.raises(VocableError, match="before the third stage"):
        parallel.encode(rows[0]["audio"], rows[0]["text"])


def test_a_run_keeps_a_vocoder_that_was_trained_here(trained_past, rows, tmp_path):
    vocoder = shutil.copytree(trained_past.name, tmp_path / "vocoder")
    store = vocable.prepare(write_manifest(tmp_path / "one.jsonl", rows[:1]), vocoder, tmp_path / "store", device="cpu")
    train_taste(store.folder, tmp_path / "run", {"train.steps": 4})
    shutil.rmtree(vocoder)
    train_taste(store.folder, moved := (tmp_path / "run").rename(tmp_path / "moved"))
    assert vocable.load_tokenizer(moved, "cpu").spec.sample_rate == 16000
    with pytest.raises(VocableError, match=r"began with taste\.vocoder="):
        train_taste(store.folder, moved, {"taste.vocoder": trained_past.name})


def test_a_resumed_run_ends_as_a_whole_one(train):
    settings = {"train.decay_share": 0, "taste.parallel.dropout": 0.1}
    whole, resumed = train(settings), train(settings | {"train.steps": 4})
    assert_same_weights(whole, train(settings, resumed), 0)


def test_the_command_line_edits_and_keeps_the_other_samples(parallel, rows, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["vocable", "edit", parallel.name, str(source), *arguments, "--text", text])
        with pytest.raises(SystemExit, match="0"):
            main()
        return capsys.readouterr().out

    source, out, text = tmp_path / "in.wav", tmp_path / "out.flac", rows[0]["text"]
    soundfile.write(source, Audio.load(rows[0]["audio"]).mono(44100).numpy()[:, None] * [1, 0.1], 44100, "PCM_24")
    words = text.split()
    assert [line.split()[::3] for line in run().splitlines()] == [[str(n), word] for n, word in enumerate(words, 1)]
    new = ["Well", *words[1:2], "the", *words[2:4], *words[5:], "then"]
    spans = json.loads(run("--to", " ".join(new), "--out", str(out), "--json"))["spans"]
    assert [(span["old"], span["new"]) for span in spans] == [
        (words[0], "Well"),
        ("", "the"),
        (words[4], ""),
        ("", "then"),
    ]
    assert (soundfile.info(out).subtype, soundfile.info(out).samplerate) == ("PCM_24", 44100)
    kept = {}
    for side, path in {"input": source, "output": out}.items():
        parts = np.split(soundfile.read(path, dtype="int32")[0], [round(t * 44100) for s in spans for t in s[side]])
        kept[side] = np.concatenate(parts[::2])
    assert np.array_equal(kept["input"], kept["output"]) and len(kept["input"]) > 44100
    left, right = parts[1].std(0)
    assert right / left == pytest.approx(0.1, rel=0.01) and 0.2 < left / kept["input"][:, 0].std() < 5


@pytest.mark.parametrize("resynthesize", [False, True])
def test_a_donor_gives_the_chosen_words_their_codes(parallel, rows, monkeypatch, resynthesize):
    audio, text, spoken, decode = Audio.load(rows[0]["audio"]), rows[0]["text"], [], parallel.decode_timed
    donor = Audio(audio.samples, 13000)
    own, theirs = parallel.encode([audio, donor], [text] * 2)
    monkeypatch.setattr(parallel, "decode_timed", lambda given, *rest: spoken.append(given) or decode(given, *rest))
    edited = vocable.edit(parallel, audio, text, donor=donor, words="2", resynthesize=resynthesize)
    assert [span["new"] for span in edited.spans] == [own.words[1]] and edited.audio.sample_rate == 16000
    assert torch.equal(spoken[0].latents[:3], torch.stack([own.latents[0], theirs.latents[1], own.latents[2]]))


def test_mistaken_edits_are_refused(parallel, rows, past):
    audio, text = rows[0]["audio"], rows[0]["text"]
    for options, message in [
        ({"text": rows[1]["text"]}, "does not match the audio, which sounds like"),
        ({"donor": rows[1]["audio"], "words": "1"}, "donor must say the same words"),
        ({"donor": audio, "words": "99"}, "no word 99"),
        ({"donor": audio}, "go together"),
        ({"to": "a", "replace": ("a", "b")}, "one kind"),
        ({"to": "..."}, "no words"),
        ({"text": " ".join(text.split()[:-3])}, "lacks speech"),
        ({"replace": (text, "")}, "leaves no word"),
        ({"replace": ("turned", "???")}, "nothing to speak"),
        ({"audio": Audio(0.05 * np.random.default_rng(0).normal(size=32000), 16000), "text": None}, "No words were"),
        ({"editor": past}, "editing needs words"),
        ({"audio": Audio(torch.zeros(16000), 16000), "text": None}, "No words were heard"),
    ]:
        with pytest.raises(VocableError, match=message):
            vocable.edit(**{"editor": parallel, "audio": audio, "text": text} | options)


def test_evaluation_scores_timing_and_not_samples(parallel, rows, tmp_path):
    result = vocable.evaluate(parallel, write_manifest(tmp_path / "one.jsonl", rows[:1]), judge="openai/whisper-tiny")
    assert result["bit_rate"] == pytest.approx(len(rows[0]["words"]) * 2 * 3 / result["seconds"])
    assert "keeps its own time" in result["left_out"]["stoi"] and result["duration_error"] > 0
    exact = vocable.evaluate("waveform", tmp_path / "one.jsonl", judge="openai/whisper-tiny", device="cpu")
    assert (exact["duration_error"], exact["duration_consistency"]) == (0, 1) and exact["pitch_correlation"] > 0.99
