"""What is particular to HoliTok. `test_tokenizers.py` has what it shares with the others."""

import hashlib
import json
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pytest
import torch
from corpus import hum, read_rows, train_micro
from holitok_files import reference_weights, save_holitok, small_holitok

import vocable
from vocable import Audio, Tokens, VocableError
from vocable.tokenizers.holitok import checkpoint
from vocable.tokenizers.holitok.checkpoint import read_semantic

HOP = 1920


def reference(speech, case):
    stem = speech.parent / "reference" / "holitok" / case
    return reference_weights(json.loads(stem.with_suffix(".layout.json").read_text())["tensors"]), stem.with_suffix(
        ".npz"
    )


def noise(samples, seed=0):
    return 0.1 * torch.randn(samples, generator=torch.Generator().manual_seed(seed))


def assert_near(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("case", ["narrow", "full"])
def test_it_gives_what_the_authors_code_gives(case, speech, tmp_path):
    weights, path = reference(speech, case)
    tokenizer, vectors = (
        vocable.load_tokenizer(save_holitok(tmp_path / "model.pt", weights), "cpu", keep_tail=False),
        np.load(path),
    )
    (tmp_path / "model.pt").unlink()
    tokens = tokenizer.encode(Audio(vectors["audio"] / 32768, 48000))
    assert_near(torch.cat([tokens.latents, tokens.deviation.log()], 1).T, vectors["posterior"])
    draw = np.random.RandomState(0).standard_normal(vectors["sample"].shape).astype(np.float32)
    assert_near(tokens.latents.T.numpy() + tokens.deviation.T.numpy() * draw, vectors["sample"])
    assert_near(tokenizer.decode(replace(tokens, num_samples=48000)).samples[0], vectors["decoded"].ravel())


def test_the_semantic_encoder_gives_what_the_authors_code_gives_whole_and_streamed(speech, tmp_path):
    weights, path = reference(speech, "semantic-narrow")
    save_holitok(tmp_path / "semantic.pt", weights | {"supervise_net.encoder.speaker_token": torch.zeros(1)})
    tokenizer, vectors = (
        vocable.load_tokenizer(save_holitok(tmp_path / "model.pt", small_holitok()), "cpu"),
        np.load(path),
    )
    encoder, latents, state = tokenizer.semantic_encoder(), torch.from_numpy(vectors["latents"])[None], {}
    assert tokenizer.spec.semantic
    assert_near(encoder(latents)[0], vectors["features"])
    assert_near(torch.cat([encoder(piece, state) for piece in latents.split(7, 1)], 1)[0], vectors["features"])


def test_the_released_semantic_layout_has_the_papers_size(speech, tmp_path):
    layout = json.loads((speech.parent / "reference/holitok/semantic-full.layout.json").read_text())["tensors"]
    two_layers = [each for each in layout if ".layers." not in each["key"] or each["key"].split(".")[3] in "01"]
    weights = {each["key"]: torch.zeros(()).expand(each["shape"]) for each in two_layers}
    encoder = read_semantic(save_holitok(tmp_path / "semantic.pt", weights))
    sizes = [sum(weight.numel() for weight in part.parameters()) for part in (encoder.inputs, encoder.blocks[0])]
    assert sizes[0] + 24 * sizes[1] == 680_044_032


def test_the_tail_keeps_the_last_sound_and_changes_only_the_last_frames(holitok):
    released, wave = vocable.load_tokenizer(holitok.name, "cpu", keep_tail=False), noise(6 * HOP)
    clips = [Audio(each, 48000) for each in (wave, torch.cat([wave[:-1000], -wave[-1000:]]))]
    (ours, our_other), (theirs, their_other) = holitok.encode(clips), released.encode(clips)
    assert (ours.steps, theirs.steps, ours.fingerprint) == (7, 6, theirs.fingerprint)
    torch.testing.assert_close(ours.latents[:4], theirs.latents[:4])
    assert torch.allclose(theirs.latents, their_other.latents)
    sounds = [holitok.decode(each).samples[0] for each in (ours, our_other)]
    assert len(sounds[0]) == len(wave) and not torch.allclose(sounds[0][-1000:], sounds[1][-1000:])


def test_a_stream_is_160_ms_late_at_most(holitok):
    encoder, decoder, heard, said = holitok.encoder_stream(), holitok.decoder_stream(), 0, 0
    waits = []
    for chunk in noise(8 * HOP).split([1, HOP - 2, 1] * 8):
        heard, sound = heard + len(chunk), decoder.push(encoder.push(chunk)).samples.shape[1]
        waits += [heard - 1 - said] if sound else []
        said += sound
    assert waits == [7680] * 4


@pytest.mark.parametrize("keep_tail", [True, False])
@pytest.mark.parametrize("samples", [1, HOP, HOP + 1, 3 * HOP + 2])
def test_short_streams_equal_the_whole(holitok, samples, keep_tail, monkeypatch):
    monkeypatch.setattr(holitok, "keep_tail", keep_tail)
    wave, encoder, decoder = noise(samples), holitok.encoder_stream(), holitok.decoder_stream()
    whole, parts = holitok.encode(Audio(wave, 48000)), [encoder.push(wave), encoder.finish(), encoder.finish()]
    assert_near(torch.cat([part.deviation for part in parts]), whole.deviation)
    sounds = [*map(decoder.push, parts), decoder.finish(), decoder.finish()]
    assert_near(torch.cat([sound.samples for sound in sounds], 1), holitok.decode(whole).samples)


def test_long_clips_go_in_pieces_with_the_same_result(holitok, monkeypatch):
    clips = [Audio(noise(samples), 48000) for samples in (25 * HOP + 7, 22 * HOP)]
    whole = holitok.encode(clips)
    sounds = holitok.decode(whole)
    monkeypatch.setattr("vocable.tokenizers.holitok.model._PIECE_FRAMES", 2)
    for tokens, pieced, sound, other in zip(whole, holitok.encode(clips), sounds, holitok.decode(whole), strict=True):
        assert_near(pieced.latents, tokens.latents)
        assert_near(other.samples, sound.samples)


def test_a_store_keeps_the_deviation_and_a_model_trains_on_samples(holitok, manifest, tmp_path):
    store = vocable.prepare(manifest, holitok, tmp_path / "store")
    example, direct = store[0], holitok.encode(manifest.parent / "0.wav")
    torch.testing.assert_close(example.tokens.deviation, direct.deviation, rtol=0.01, atol=0)
    draws = torch.stack([example.sampled(np.random.default_rng(seed)).tokens.latents for seed in range(200)])
    assert float(((draws - direct.latents) / direct.deviation).square().mean()) == pytest.approx(1, abs=0.1)

    settings, losses = {"tokenizer": holitok.name, "speech.width": 4, "train.steps": 1, "layouts.speech": 1}, set()
    for sample in (True, False):
        losses.add(train_micro(store.folder, tmp_path / str(sample), settings | {"speech.sample": sample})["loss"])
    assert len(losses) == 2
    model = vocable.load(tmp_path / "True", "cpu")
    assert_near(torch.cat([chunk.samples for chunk in model.stream("red")], 1), model.speak("red").samples)
    more, whole = (model.continue_speech(hum([3])[0], seconds=0.1, with_prompt=each) for each in (False, True))
    assert whole.audio.seconds - more.audio.seconds == pytest.approx(0.48)  # without the tail
    seen = torch.cat(
        [model.lm.space.steps(each.sampled(np.random.default_rng(n)).tokens) for n, each in enumerate(store)]
    )
    assert float(seen.var()) == pytest.approx(1, abs=0.15)
    with pytest.raises(VocableError, match="no codes"):
        train_micro(store.folder, tmp_path / "codes", settings | {"head": "codes"})


def test_other_wrappings_of_the_weights_load_alike(holitok, tmp_path):
    weights = {f"module.{key}": each for key, each in (small_holitok() | {"flow.0.weight": torch.ones(1)}).items()}
    torch.save(weights, tmp_path / "model.pt")
    assert vocable.load_tokenizer(tmp_path, "cpu").fingerprint == holitok.fingerprint
    with pytest.raises(VocableError, match=r"no semantic encoder.*semantic\.pt"):
        holitok.semantic_encoder()


def test_a_checkpoint_in_the_hubs_cache_loads_by_its_path(holitok, tmp_path):
    save_holitok(tmp_path / "blob", small_holitok())
    (tmp_path / "model.pt").symlink_to("blob")
    (tmp_path / "semantic.pt").symlink_to("blob")
    found = vocable.load_tokenizer(tmp_path / "model.pt", "cpu")
    assert (found.fingerprint, found.spec.semantic) == (holitok.fingerprint, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("decoder.conv_post.weight_g"), "conv_post.weight_g' is missing"),
        (lambda weights: weights.update({"decoder.more": torch.ones(1)}), "left over"),
        (lambda weights: weights.update({"pre_proj.weight": torch.ones(8, 5, 1)}), "shapes differ"),
        (lambda weights: weights["decoder.resblocks.0.activations.0.upsample.filter"].zero_(), "other filters"),
        (lambda weights: weights.update({"made": date(2026, 1, 1)}), "plain weights"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(tmp_path, change, message):
    change(weights := small_holitok())
    with pytest.raises(VocableError, match=message):
        vocable.load_tokenizer(save_holitok(tmp_path / "model.pt", weights))


def test_published_files_are_checked_against_their_hashes(holitok, monkeypatch):
    asked, path = [], Path(holitok.name)
    monkeypatch.setattr(checkpoint, "fetch", lambda *names: asked.append(names) or path)
    with pytest.raises(VocableError, match="SHA-256"):
        vocable.load_tokenizer("holitok-base")
    monkeypatch.setitem(checkpoint.HASHES, "HoliTok-Unite/model.pt", hashlib.sha256(path.read_bytes()).hexdigest())
    unite = vocable.load_tokenizer("holitok-unite", "cpu")
    assert (unite.name, unite.fingerprint) == ("holitok-unite", holitok.fingerprint)
    with pytest.raises(VocableError, match=r"semantic\.pt.*SHA-256"):
        unite.semantic_encoder()
    files = ["HoliTok-Base/model.pt", "HoliTok-Unite/model.pt", "HoliTok-Unite/semantic.pt"]
    assert asked == [("bovod-sjtu/HoliTok", name) for name in files]


def test_from_the_command_line(cli, holitok, manifest):
    hum([0])[0].save("a.wav")
    for settings, steps in (([], 7), (["keep_tail=false"], 6)):
        status, _, errors = cli("encode", "a.wav", "--tokenizer", holitok.name, "--out", "a.safetensors", *settings)
        assert not status, errors
        assert Tokens.load("a.safetensors").deviation.shape == (steps, 4)
    assert not cli("decode", "a.safetensors", "--tokenizer", holitok.name, "--out", "b.wav")[0]
    assert Audio.load("b.wav").seconds == pytest.approx(0.24)
    assert json.loads(cli("info", holitok.name, "--json")[1])["frame_rate"] == 25
    assert not cli("eval", holitok.name, "--data", manifest, "--judge", "none", "--out", "scores")[0]
    assert len(read_rows(Path("scores/utterances.jsonl"))) == 12
