"""The authors' release, on seeded weights in its layout. These check no quality."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from corpus import read_rows, train_taslm, train_taste, write_manifest
from safetensors.torch import load_file, save_file
from server import SPEECH, serving
from taste_files import LLAMA, TOWER, Sizes, make_case, results, save_release, save_whisper
from test_taslm import dictate
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoderLayer

import vocable
from vocable import Audio, VocableError
from vocable.layers.compact import load_compact
from vocable.noise import seeded
from vocable.pipelines.names import is_tokenizer
from vocable.pretrained.whisper_layers import encode
from vocable.serve import Served
from vocable.tokenizers.taste.release import RELEASE

INDEX = "model.safetensors.index.json"
TEXT = "Will we ever forget it."


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return save_release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def model(release):
    return vocable.load(release, "cpu", compile=False)


@pytest.fixture(scope="module")
def row(spoken):
    return next(row for row in read_rows(spoken) if row["text"] == TEXT)


@pytest.fixture(scope="module")
def tokens(model, row):
    return model.tokenizer.encode(row["audio"])


@pytest.fixture
def heard(model, tokens, monkeypatch):
    """Encoding is most of the work, so it is done once."""
    monkeypatch.setattr(model.tokenizer, "_encode_batch", lambda waves, _: [tokens] * len(waves))


@pytest.fixture(scope="module")
def smallest(tmp_path_factory):
    root = tmp_path_factory.mktemp("smallest")
    return save_release(root / "release", Sizes(save_whisper(root / "whisper")))


@pytest.fixture
def copy(smallest, tmp_path):
    return shutil.copytree(smallest, tmp_path / "copy")


def rewrite(folder, shard, changes):
    """A weight that is None is taken out."""
    path, index = folder / f"{shard}.safetensors", json.loads((folder / INDEX).read_text())
    weights = {key: each.clone() for key, each in (load_file(path) | changes).items() if each is not None}
    save_file(weights, path)
    others = {key: name for key, name in index["weight_map"].items() if name != path.name}
    (folder / INDEX).write_text(json.dumps({"weight_map": others | dict.fromkeys(weights, path.name)}))


def test_every_part_agrees_with_the_authors_code(model):
    """The vectors are what their code gave for these weights. They hold a part of each row of logits."""
    expected = json.loads(Path(__file__).with_name("taste_vectors.json").read_text())
    found = results(model, make_case(), "Unbelievably, the cat sat there.")
    found |= {"text_logits": found["text_logits"][:, ::34], "unit_logits": found["unit_logits"][:, ::8]}
    torch.testing.assert_close(found, {name: torch.tensor(rows) for name, rows in expected.items()}, atol=1e-4, rtol=0)


def test_it_transcribes_with_the_decoder_that_the_tokenizer_began_as(model, tokens, row):
    assert [word.lower().strip(".?") for word in tokens.words] == [word[2] for word in row["words"]]
    assert tokens.num_samples == round(Audio.load(row["audio"]).seconds * 22050)
    assert torch.equal(tokens.speaker, model.tokenizer.voice_of(Audio.load(row["audio"])))


def test_batch_equals_alone(model, tokens):
    items = [replace(tokens, codes=tokens.codes[:n], latents=None, words=tokens.words[:n]) for n in (2, 1)]
    for item, sound in zip(items, model.tokenizer.decode(items), strict=True):
        torch.testing.assert_close(sound.samples, model.tokenizer.decode(item).samples, atol=1e-4, rtol=0)


def test_it_answers_in_the_askers_voice_and_continues(model, tokens, monkeypatch):
    dictate(model, monkeypatch, " It is.")
    answer = model.answer(tokens)
    assert answer.text == "It is." and answer.audio.sample_rate == 22050
    assert torch.equal(answer.audio.samples, model.answer(tokens, voice=tokens).audio.samples)
    assert not torch.equal(
        answer.audio.samples, model.answer(tokens, replace(tokens, speaker=-tokens.speaker)).audio.samples
    )
    more = model.continue_speech(tokens, words=2, text_temperature=0)
    assert more.text == "It is." and more.audio.seconds > 1


def test_it_edits_and_is_served(model, heard, row):
    edited = vocable.edit(model, row["audio"], replace=("ever", "not"))
    (span,) = edited.spans
    kept = round(span["input"][0] * 16000)
    assert span["new"] == "not" and kept > 0
    assert torch.equal(edited.audio.samples[:, :kept], Audio.load(row["audio"]).samples[:, :kept])
    with serving(Served("taste", model)) as http:
        response = http.post(SPEECH, json={"input": "Hi.", "response_format": "pcm"})
    assert len(response.content) / 2 / 24000 == pytest.approx(model.speak("Hi.").seconds, abs=0.01)


def test_its_cascade_is_the_backbone_without_adapters(model, release, heard, row, tmp_path):
    key = "model.layers.0.mlp.up_proj"
    base = load_file(release / "lm.safetensors")[f"{LLAMA}.{key}.base_layer.weight"].float()
    assert torch.equal(model.cascade().lm.backbone.lm.get_submodule(key).weight, base)
    assert not torch.equal(model.lm.backbone.lm.get_submodule(key).weight, base)
    questions = write_manifest(tmp_path / "questions.jsonl", [{"audio": row["audio"], "answer": "never"}])
    result = vocable.evaluate(model, questions, "qa", judge="none")
    assert (result["refused"], result["cascade_accuracy_items"]) == (0, 1)


def test_by_name_the_tokenizer_fetches_only_what_it_needs(smallest, monkeypatch):
    asked = set()

    def download(repository, filename):
        assert repository == RELEASE
        return asked.add(filename) or str(smallest / filename)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    tokenizer = vocable.load_tokenizer("taste", "cpu")
    assert asked == {"config.json", INDEX, "tower.safetensors", "decoder.safetensors", "cosyvoice/voice_generator.pth"}
    model = vocable.load(RELEASE, "cpu", "bf16", compile=False)
    assert (model.tokenizer.name, model.tokenizer.fingerprint) == ("taste", tokenizer.fingerprint)
    assert {weight.dtype for weight in model.lm.backbone.parameters() if weight.ndim > 1} == {torch.bfloat16}
    assert is_tokenizer("taste") and not is_tokenizer(RELEASE) and not is_tokenizer(smallest)


def test_the_command_line_speaks(smallest, cli):
    status, out, _ = cli("speak", smallest, "Hi.", "--out", "hi.wav", "--json")
    assert status == 0 and json.loads(out)["seconds"] == pytest.approx(Audio.load("hi.wav").seconds, abs=0.01)


@pytest.mark.parametrize(
    ("shard", "changes", "message"),
    [
        ("tower", {f"{TOWER}.audio_encoder.encoder.conv1.bias": None}, "conv1.bias' is missing"),
        ("tower", {"audio_tower.more": torch.ones(1)}, "'audio_tower.more' is left over"),
        ("decoder", {"speech_decoder.llm_decoder.bias": torch.ones(3)}, "shapes differ"),
        ("lm", {f"{LLAMA}.model.layers.1.mlp.up_proj.lora_A.default.weight": None}, "lora_A.* is missing"),
        ("lm", {f"{LLAMA}.model.layers.2.input_layernorm.weight": torch.ones(32)}, "layers.2.* is left over"),
        ("lm", {"spoken_lm.more": torch.ones(1)}, "'spoken_lm.more' is left over"),
    ],
)
def test_loading_is_strict(copy, shard, changes, message):
    rewrite(copy, shard, changes)
    with pytest.raises(VocableError, match=message):
        vocable.load(copy, "cpu", compile=False)


def test_another_variant_and_a_damaged_shard_are_refused(copy):
    (copy / "lm.safetensors").write_bytes(b"cut short")
    with pytest.raises(VocableError, match=r"Cannot read .*lm\.safetensors"):
        vocable.load(copy, "cpu")
    (copy / "config.json").write_text((copy / "config.json").read_text().replace('"delay": 1', '"delay": 3'))
    with pytest.raises(VocableError, match=r"delay=3, and Vocable runs only 1"):
        vocable.load(copy, "cpu")


@pytest.mark.parametrize("scale", [1, 2])
def test_a_text_head_in_the_file_is_used(copy, scale):
    head = scale * load_file(copy / "lm.safetensors")[f"{LLAMA}.model.embed_tokens.weight"]
    rewrite(copy, "lm", {f"{LLAMA}.lm_head.weight": head})
    embedding, found = (each.weight for each in vocable.load(copy, "cpu", compile=False).lm.backbone.text_layers)
    assert torch.equal(found, head.float()) and (found is embedding) == (scale == 1)


@pytest.mark.parametrize("rows", [1, 40])
def test_weights_in_bf16_give_the_results_of_fp32(rows):
    generator = torch.Generator().manual_seed(0)
    weight, bias, x = (torch.randn(shape, generator=generator) for shape in [(512, 512), (512,), (rows, 512)])
    with torch.device("meta"):
        layers = torch.nn.Sequential(torch.nn.Linear(512, 512))
    weight = weight.bfloat16().float()
    load_compact(layers, {"0.weight": weight, "0.bias": bias})
    with torch.no_grad():
        torch.testing.assert_close(layers(x), x @ weight.T + bias, atol=1e-4, rtol=0)
    assert layers[0].weight.dtype == torch.bfloat16


def test_a_wide_encoders_kernels_agree_with_its_layers():
    with seeded(torch.device("cpu"), 0):
        layers = [WhisperEncoderLayer(WhisperConfig(d_model=1024, encoder_attention_heads=16, encoder_ffn_dim=64))]
        x = torch.randn(1, 37, 1024)
    plain = encode(layers, x)
    with torch.no_grad():
        torch.testing.assert_close(encode(layers, x), plain, atol=1e-5, rtol=0)


def test_new_models_train_on_its_tokens_and_from_its_weights(model, release, heard, row, chat_model, tmp_path):
    manifest = write_manifest(tmp_path / "one.jsonl", [row])
    store, short = vocable.prepare(manifest, model.tokenizer, tmp_path / "store"), {"train.steps": 1}
    train_taslm(store.folder, chat_model, tmp_path / "new", short | {"data.valid_share": 0})
    new = vocable.load(tmp_path / "new", "cpu", compile=False)
    assert new.tokenizer.fingerprint == model.tokenizer.fingerprint and new.speak("Hi.").seconds > 1
    settings = short | {"init": str(release), "data.valid_share": 0, "train.lr": 1e-6, "train.tensorboard": False}
    vocable.train("taslm-emb-tiny", store.folder, tmp_path / "tuned", overrides=settings, device="cpu")
    scores = [
        each.score(store[0].tokens).text for each in (model, vocable.load(tmp_path / "tuned", "cpu", compile=False))
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


def test_a_taste_trains_on_s3_units(smallest, row, tmp_path):
    units = vocable.load_tokenizer(smallest / "cosyvoice", "cpu")
    store = vocable.prepare(write_manifest(tmp_path / "one.jsonl", [row]), units, tmp_path / "store")
    own = store[0].tokens
    assert units.decode(own).seconds == pytest.approx(Audio.load(row["audio"]).seconds, abs=1e-3)
    settings = {"taste.decoder": "units", "taste.units.positions": "relative", "taste.aggregator.unit_length": False}
    with pytest.raises(VocableError, match=r"Set taste\.speaker_width=8"):
        train_taste(store.folder, tmp_path / "run", settings)
    train_taste(store.folder, tmp_path / "run", settings | {"taste.speaker_width": 8, "data.valid_share": 0})
    vocable.export(tmp_path / "run", tmp_path / "shared")
    taste = vocable.load_tokenizer(tmp_path / "shared", "cpu")
    tokens = taste.encode(row["audio"], TEXT)
    torch.testing.assert_close(tokens.speaker, units.encode(row["audio"]).speaker)
    assert taste.decode(tokens).sample_rate == 22050
    with pytest.raises(VocableError, match="carry no voice"):
        vocable.train("tiny", store.folder, tmp_path / "frames", overrides={"tokenizer": units.name}, device="cpu")
