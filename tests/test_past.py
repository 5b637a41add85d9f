"""What is particular to PAST. `test_tokenizers.py` has what it shares with the others."""

import json
import sys
from datetime import date

import numpy as np
import pytest
import soundfile
import torch
from corpus import hum, train_micro
from past_files import make_past, save_past, small_past, weights_of_layout

import vocable
from vocable import Audio, Tokens, VocableError
from vocable.cli import main
from vocable.layers.streaming import Tiled


@pytest.fixture(scope="module", params=["narrow", "narrow-causal", "full"])
def case(request, speech, tmp_path_factory):
    """A checkpoint, and what the authors' code made with it."""
    stem = speech.parent / "reference" / "past" / request.param
    layout = json.loads(stem.with_suffix(".layout.json").read_text())
    path = tmp_path_factory.mktemp("past") / "PAST.th"
    yield save_past(path, layout["config"], weights_of_layout(layout["tensors"])), np.load(stem.with_suffix(".npz"))
    path.unlink()


def assert_same_codes(codes, vectors, clip):
    """A frame may part from the reference only at a level where two entries were all but equally near."""
    differs = vectors[f"{clip}_codes"] != codes.numpy().T
    first = differs & (differs.cumsum(0) == 1)
    assert (vectors[f"{clip}_margin"][first] < 1e-3).all()
    assert differs.mean() < 0.02


def assert_same_audio(wave, vectors, clip):
    expected = vectors[f"{clip}_audio"]
    np.testing.assert_allclose(wave[:: {"short": 3, "long": 21}[clip]], expected, atol=2e-5, rtol=0)
    np.testing.assert_allclose(wave[:640], vectors[f"{clip}_audio_head"], atol=2e-5, rtol=0)
    np.testing.assert_allclose(wave[-640:], vectors[f"{clip}_audio_tail"], atol=2e-5, rtol=0)


def stored_tokens(vectors, clip, fingerprint):
    codes = torch.from_numpy(vectors[f"{clip}_codes"]).T.long()
    return Tokens(codes, None, 320 * len(codes), fingerprint)


def test_one_batch_gives_what_the_authors_code_gives_for_each_clip(case):
    path, vectors = case
    past, pcm = vocable.load_tokenizer(path, "cpu"), {name: vectors[f"{name}_pcm"] for name in ("short", "long")}
    pcm |= {"w150": pcm["long"][:48_000], "w215": pcm["long"][:68_700]}
    waves, seen = [torch.from_numpy(samples / 32768).float() for samples in pcm.values()], []
    past.encoder.register_forward_hook(lambda _, __, features: seen.append(features))
    with torch.no_grad():
        padded = torch.nn.utils.rnn.pad_sequence(waves, batch_first=True)
        codes, latents, steps = past(padded, torch.tensor([len(wave) for wave in waves]))
    for row, clip in enumerate(pcm):
        assert_same_codes(codes[row, : steps[row]], vectors, clip)
        expected, features = vectors[f"{clip}_latent"], seen[0][row, : steps[row]].T
        np.testing.assert_allclose(features[:: len(features) // len(expected)], expected, atol=1e-4, rtol=0)
        latents[row, : steps[row]] = past.dequantize(stored_tokens(vectors, clip, "").codes)
    with torch.no_grad():
        for wave, count, clip in zip(past.decode_padded(latents, steps), steps, ("short", "long"), strict=False):
            assert_same_audio(wave[: 320 * count], vectors, clip)


def test_the_command_line_gives_what_the_authors_code_gives(case, tmp_path, monkeypatch):
    path, vectors = case

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["vocable", *map(str, arguments), "--tokenizer", str(path), "--device", "cpu"])
        with pytest.raises(SystemExit, match="0"):
            main()

    soundfile.write(tmp_path / "clip.wav", vectors["long_pcm"], 16000)
    run("encode", tmp_path / "clip.wav", "--out", tmp_path / "tokens.safetensors")
    tokens = Tokens.load(tmp_path / "tokens.safetensors")
    assert_same_codes(tokens.codes, vectors, "long")
    stored_tokens(vectors, "long", tokens.fingerprint).save(tmp_path / "stored.safetensors")
    run("decode", tmp_path / "stored.safetensors", "--out", tmp_path / "back.wav")
    wave, expected = Audio.load(tmp_path / "back.wav").samples[0, ::21], vectors["long_audio"].clip(-1, 1)
    np.testing.assert_allclose(wave, expected, atol=2e-5 + 2**-15, rtol=0)  # The file has 16 bits.


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_tiles_and_chunks_of_any_size_give_the_whole_result(causal, seed, tmp_path, monkeypatch):
    whole, tiled = (vocable.load_tokenizer(make_past(tmp_path / f"{name}.th", causal), "cpu") for name in "ab")
    rng = np.random.default_rng(seed)
    clips = [Audio(0.3 * rng.standard_normal(rng.integers(8000, 9000), np.float32), 16000) for _ in range(2)]
    for one, other in zip(whole.modules(), tiled.modules(), strict=True):
        if isinstance(one, Tiled):
            one.steps, other.steps = 10**9, int(rng.integers(1, 9)) * other.stride * (9 if other.for_cache else 1)
    expected = whole.encode(clips)
    sounds = whole.decode(expected)
    monkeypatch.setattr("vocable.layers.lstm._CHUNK_STEPS", 7)
    for tokens, twin in zip(expected, tiled.encode(clips), strict=True):
        assert torch.equal(tokens.codes, twin.codes)
    for sound, twin in zip(sounds, tiled.decode(expected), strict=True):
        torch.testing.assert_close(sound.samples, twin.samples, atol=1e-4, rtol=0)


def test_streaming_is_refused_with_the_reason(past, causal_past):
    for tokenizer, reason in [(past, "both ends"), (causal_past, "attention is not causal")]:
        for start in tokenizer.encoder_stream, tokenizer.decoder_stream:
            with pytest.raises(VocableError, match=reason):
                start()


@pytest.mark.parametrize(
    ("name", "file"), [("past", "PAST.th"), ("slprl/PAST", "PAST.th"), ("past-streamable", "PAST_streamable.th")]
)
def test_a_name_fetches_the_authors_file(past, name, file, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *asked: {("slprl/PAST", file): past.name}[asked])
    assert vocable.load_tokenizer(name, "cpu").fingerprint == past.fingerprint


def test_the_rest_of_a_training_checkpoint_is_ignored(past, tmp_path):
    config, weights = small_past()
    others = {"model": {key: 2 * tensor for key, tensor in weights.items()}, "history": [{"loss": 1.0}], "xp.sig": "a"}
    weights["auxiliary_tasks_models.0.linar_prob_models.0.bias"] = torch.ones(63)
    assert vocable.info(save_past(tmp_path / "all.th", config, weights, **others))["fingerprint"] == past.fingerprint


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda config, weights: config["seanet"].update(pad_mode="reflect"), "pad_mode to 'reflect'"),
        (lambda config, weights: config["seanet"]["decoder"].update(causal=True), "decoder.causal to True"),
        (lambda config, weights: config.update(rate="${oc.env:HOME}"), "cannot follow"),
        (lambda config, weights: config.update(rate="${encodec.sample_rate}"), "cannot follow"),
        (lambda config, weights: config.pop("rvq"), "rvq.n_q"),
        (lambda config, weights: config["rvq"].update(n_q=3), "left over"),
        (lambda config, weights: config["rvq"].update(bins=64), "shapes differ"),
        (lambda config, weights: weights.pop("decoder.model.1.projection.bias"), "missing"),
        (lambda config, weights: weights.update(made=date(2025, 1, 1)), "holds a datetime.date"),
    ],
)
def test_a_checkpoint_that_would_run_wrongly_is_refused(tmp_path, damage, message):
    damage(*(parts := small_past()))
    with pytest.raises(VocableError, match=message):
        vocable.load_tokenizer(save_past(tmp_path / "PAST.th", *parts))


def test_other_files_are_refused(tmp_path):
    hum([0])[0].save(tmp_path / "clip.wav")
    torch.save(torch.ones(2), tmp_path / "tensor.th")
    (tmp_path / "short.th").write_bytes(make_past(tmp_path / "whole.th").read_bytes()[:-99])
    for name in "clip.wav", "tensor.th", "short.th":
        with pytest.raises(VocableError, match=f"{name} is not a PAST checkpoint"):
            vocable.load_tokenizer(tmp_path / name)
    with pytest.raises(VocableError, match="no tokenizer folder or file PAST"):
        vocable.load_tokenizer("PAST.th")


@pytest.mark.parametrize("head", ["codes", "flow"])
def test_a_language_model_trains_and_speaks_on_it(past, manifest, tmp_path, head):
    train_micro(manifest, tmp_path, {"tokenizer": past.name, "head": head, "speech.width": 8})
    model = vocable.load(tmp_path, "cpu")
    whole, (chunk,) = model.speak("red one"), model.stream("red one")  # This PAST cannot stream within a sentence.
    assert whole.sample_rate == 16000
    assert torch.equal(chunk.samples, whole.samples)
