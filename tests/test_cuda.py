"""What only a GPU can show. These need no network and no recordings, and `--device cpu` rehearses them."""

from dataclasses import replace
from itertools import zip_longest

import pytest
import torch
from corpus import DIT, MICRO, hum, make_backbone, read_rows, train_codec, train_holitok
from own_parts import HUM_JUDGE
from step_job import check_dit, check_step

import vocable
from vocable.devices import moved
from vocable.layers.graphs import Graphs
from vocable.layers.lstm import ResidualLSTM
from vocable.layers.packing import Packing
from vocable.layers.varlen import attend_varlen
from vocable.lm.generation import Generation, text_bans
from vocable.lm.layouts import Material, aligned, teach
from vocable.lm.model import SpeechLM
from vocable.lm.parts import Compose
from vocable.lm.sequence import pack
from vocable.noise import keyed, seeded
from vocable.pipelines.config import load_config
from vocable.pretrained.backbone import Backbone
from vocable.text.backbone import BackboneVocabulary
from vocable.text.bridge import Bridge

EVERY_TASK = {"layouts.tts": 1, "layouts.asr": 1, "train.lr": 1e-3}
BF16 = EVERY_TASK | {"train.precision": "bf16"}


def losses(run):
    rows = read_rows(run / "metrics.jsonl")
    return [row["loss"] for row in rows] + [rows[-1]["valid_loss"]]


@pytest.fixture(scope="module")
def on_cpu(device, train_toy, tmp_path_factory):
    train_toy(folder := tmp_path_factory.mktemp("cpu"), EVERY_TASK)
    return losses(folder)


@pytest.mark.parametrize("kind", ["mimi", "past", "trained_past", "streaming_past"])
def test_a_tokenizer_agrees_with_the_cpu(device, kind, toy_store, request):
    name = toy_store.index.tokenizer if kind == "mimi" else request.getfixturevalue(kind).name
    here, there = (vocable.load_tokenizer(name, where) for where in ("cpu", device))
    clips = [hum([0, 3])[0], hum([1])[0]]
    for expected, found in zip(here.encode(clips), there.encode(clips), strict=True):
        assert (expected.codes[:, 0] == found.codes[:, 0]).float().mean() > 0.7  # Near ties may fall either way.
        torch.testing.assert_close(there.decode(expected).samples, here.decode(expected).samples, atol=1e-2, rtol=0)


def test_gradients_pass_through_a_frozen_tokenizer(device, past):
    there, wave = vocable.load_tokenizer(past.name, device), hum([1])[0].samples.to(device).requires_grad_()
    there.decode_padded(there(wave).latents).square().sum().backward()
    assert wave.grad.isfinite().all() and wave.grad.any()


@pytest.mark.parametrize(("width", "lengths"), [(1024, [90]), (128, [5, 31, 1]), (512, [9, 9]), (96, [20, 7])])
def test_the_lstm_agrees_with_the_cpu_in_full_precision(device, width, lengths):
    with seeded(torch.device("cpu"), 0), torch.no_grad():
        lstm, x = ResidualLSTM(width, 2, bidirectional=True), torch.randn(len(lengths), max(lengths), width)
        expected = lstm(x.clone(), torch.tensor(lengths), {})
        found = lstm.to(device)(x.to(device), torch.tensor(lengths, device=device), {})
    for row, length in enumerate(lengths):
        torch.testing.assert_close(found[row, :length].cpu(), expected[row, :length], atol=5e-6, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [{}, {"codec.streams": True}, {"train.strategy": "zero2"}, {"train.precision": "bf16", "train.strategy": "zero2"}],
    ids=str,
)
def test_a_codec_trains_as_on_the_cpu(device, settings, waves, tmp_path):
    train_codec(waves, tmp_path / "cpu", {key: value for key, value in settings.items() if key.startswith("codec")})
    train_codec(waves, tmp_path / "run", settings, device=device)
    assert losses(tmp_path / "run")[:3] == pytest.approx(losses(tmp_path / "cpu")[:3], rel=0.03)
    assert vocable.load_tokenizer(tmp_path / "run", device).encode(hum([1])[0]).steps == 16


@pytest.mark.parametrize("head", ["flow", "gaussian", "codes"])
def test_a_model_trains_and_speaks_as_on_the_cpu(device, head, train_toy, tmp_path):
    for name, where in {"cpu": "cpu", "run": device}.items():
        train_toy(tmp_path / name, EVERY_TASK | {"head": head, "train.tensorboard": True}, device=where)
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "cpu"), rel=1e-2)
    here, there = (vocable.load(tmp_path / "run", where) for where in ("cpu", device))
    torch.testing.assert_close(there.speak("red one").samples, here.speak("red one").samples, atol=1e-2, rtol=0)
    assert there.transcribe(hum([1])[0]) == here.transcribe(hum([1])[0])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_holitok_and_its_fused_activation_agree_with_the_cpu(device, holitok, precision):
    there, clips = vocable.load_tokenizer(holitok.name, device, precision), [hum([0, 3])[0], hum([1])[0]]
    for expected, found in zip(holitok.encode(clips), there.encode(clips), strict=True):
        torch.testing.assert_close(found.latents, expected.latents, atol=1e-4, rtol=1e-4)
        wave = holitok.decode(expected).samples
        assert (there.decode(expected).samples - wave).norm() < {"fp32": 1e-4, "bf16": 0.05}[precision] * wave.norm()


def test_each_stage_of_holitok_follows_the_cpu_in_bf16(device, waves, teachers, tmp_path):
    settings = {"stages": {"autoencoder": 1, "bottleneck": 1}, "train.steps": 3}
    train_holitok(waves, teachers, tmp_path / "cpu", settings)
    train_holitok(waves, teachers, tmp_path / "run", settings | {"train.precision": "bf16"}, device)
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "cpu"), rel=0.05)


@pytest.mark.parametrize("window", [None, 5])
def test_the_attention_kernel_equals_plain_attention(device, window):
    generator, lengths = torch.Generator().manual_seed(0), [33, 1, 200, 7]
    inputs = [torch.randn(sum(lengths), heads, 64, generator=generator).bfloat16() for heads in (14, 2, 2, 14)]

    def attend(where, dtype):
        *qkv, direction = (tensor.to(where, dtype, copy=True).requires_grad_() for tensor in inputs)
        output = Packing(lengths, torch.device(where)).attend(0, *qkv, 0.1, window)
        return [tensor.float().cpu() for tensor in (output, *torch.autograd.grad(output, qkv, direction))]

    torch.testing.assert_close(attend(device, torch.bfloat16), attend("cpu", torch.float32), atol=0.08, rtol=0.03)


def test_torchs_variable_length_kernel_takes_our_call():
    """This much can be checked on any machine."""
    query, key = (torch.empty(9, heads, 64, device="meta", dtype=torch.bfloat16) for heads in (4, 2))
    borders = torch.empty(3, device="meta", dtype=torch.int32)
    assert attend_varlen("varlen", query, key, key, borders, 5, 0.1, 4).shape == query.shape


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"compile": True, "activation_checkpointing": True},
        {"strategy": "zero1"},
        {"strategy": "zero2", "accumulation": 2, "offload": "optimizer"},
        {"strategy": "zero3", "activation_checkpointing": True},
        {"strategy": "zero3", "offload": "all"},
    ],
    ids=str,
)
def test_bf16_follows_fp32_in_every_layout_of_the_work_and_resumes(device, layout, on_cpu, train_toy, tmp_path):
    if "strategy" in layout:
        pytest.importorskip("deepspeed")
    settings = BF16 | {f"train.{key}": value for key, value in layout.items()}
    train_toy(tmp_path, settings | {"train.save_every": 2}, device=device)
    assert losses(tmp_path) == pytest.approx(on_cpu, rel=0.03)
    max(tmp_path.glob("checkpoints/*")).unlink()
    train_toy(tmp_path, settings, device=device)
    assert losses(tmp_path) == pytest.approx(on_cpu, rel=0.03)
    assert vocable.load(tmp_path, device, "bf16").speak("red").seconds > 0


@pytest.mark.parametrize("head", ["codes", "gaussian"])
def test_a_taslm_learns_and_generates_as_on_the_cpu(device, head, toy_store, chat_model):
    """Frames of the toy tokenizer stand in for words."""
    config = load_config("taslm-emb-tiny", {"head": head, "aligned.distillation": 0.9})
    vocabulary, tokens, found = BackboneVocabulary("keep", chat_model), toy_store[0].tokens, []
    for where in ("cpu", device):
        tokenizer = vocable.load_tokenizer(toy_store.index.tokenizer, where)
        with seeded(torch.device("cpu"), 0):
            model = SpeechLM(config, Backbone.from_pretrained(chat_model, None), tokenizer, [tokens]).to(where)
        material = Material(
            vocabulary.end_id, [[5, 6], [7]], speech=model.space.steps(tokens)[:2], opening=[9], letters=[4, 1]
        )
        terms = model(moved(pack([teach("aligned", material)]), model.device), [keyed(0)])
        bans = text_bans(model.backbone.vocabulary_size, vocabulary.writable, vocabulary.control_ids)
        generation = Generation(model.eval(), None, bans.to(where), 1)
        output, job = generation.add(aligned(replace(material, then=Compose(Bridge(vocabulary, "en"), 6))), 0, 0)
        generation.engine.finish([job])
        found.append(
            ({name: term.cpu() for name, term in terms.items() if name in ("text", "distillation")}, output.ids)
        )
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)


def test_the_released_taste_runs_as_on_the_cpu(device, tmp_path):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx")
    from taste_files import Sizes, make_case, results, save_release, save_whisper

    folder = save_release(tmp_path / "release", Sizes(save_whisper(tmp_path / "whisper")))
    found = [results(vocable.load(folder, where, compile=False), make_case(), "A cat.") for where in ("cpu", device)]
    torch.testing.assert_close(*found, atol=5e-3, rtol=0)
    speech = vocable.load(folder, device, "bf16", compile=device != "cpu").speak("A cat.")
    assert speech.seconds > 1 and speech.samples.isfinite().all() and speech.samples.std() > 1e-3


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
def test_a_backbone_with_lora_follows_the_cpu(device, family, train_toy, tmp_path):
    make_backbone(tmp_path / "backbone", family)
    settings = {"backbone": str(tmp_path / "backbone"), "tune": "lora"}
    train_toy(tmp_path / "cpu", EVERY_TASK | settings)
    train_toy(tmp_path / "run", BF16 | settings, device=device)
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "cpu"), rel=0.03)


@pytest.mark.parametrize("settings", [{}, {"train.precision": "bf16", "train.strategy": "zero2"}], ids=str)
def test_a_dit_on_patches_trains_and_generates_as_on_the_cpu(device, settings, train_toy, tmp_path):
    model = EVERY_TASK | DIT | {"layouts.interleaved": 0, "speech.patch_ms": 160}
    train_toy(tmp_path / "cpu", model)
    train_toy(tmp_path / "run", model | settings, device=device)
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "cpu"), rel=0.03)
    here, there = (vocable.load(tmp_path / "cpu", where) for where in ("cpu", device))
    torch.testing.assert_close(there.speak("red one").samples, here.speak("red one").samples, atol=1e-2, rtol=0)
    assert there.transcribe(hum([1])[0]) == here.transcribe(hum([1])[0])


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
def test_the_tuned_step_gives_the_backbones_own_states(device, family, precision, tmp_path):
    check_step(tmp_path, family, device, precision)
    check_step(tmp_path, family, device, precision, lengths=(600, 254, 1))  # a plain pass first


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_the_fused_dit_in_a_graph_samples_as_the_plain_one(device, precision):
    check_dit(device, precision, None if device == "cpu" else Graphs())


@pytest.mark.parametrize("compile", [True, "cached"])
@pytest.mark.parametrize("settings", [{}, DIT | {"layouts.interleaved": 0, "speech.patch_ms": 160}], ids=["mlp", "dit"])
def test_streams_that_share_a_gpu_equal_the_plain_path(device, settings, compile, train_toy, tmp_path):
    train_toy(tmp_path, EVERY_TASK | settings | {"adapter.kind": "patch", "adapter.layers": 1, "adapter.width": 32})
    tuned, plain = (vocable.load(tmp_path, device, compile=each) for each in (compile, False))
    tuned.speak("red one red")
    tuned.warm_up()  # The cache grows, which destroys some graphs. The others must keep their memory.
    torch.cuda.empty_cache()
    requests = [
        (text, voice, 3) for text in ("red one", "one red red") for voice in (None, hum([0, 1])[0], hum([2])[0])
    ]
    streams = zip(*zip_longest(*(tuned.stream(*request) for request in requests)), strict=True)
    for request, chunks in zip(requests, streams, strict=True):
        found = torch.cat([chunk.samples for chunk in chunks if chunk], 1)
        torch.testing.assert_close(found, plain.speak(*request).samples, atol=2e-3, rtol=0)


def test_holitoks_recorded_chunks_equal_its_whole_clip(device, holitok):
    tokenizer = vocable.load_tokenizer(holitok.name, device)
    latents = torch.randn(24, tokenizer.spec.width, generator=torch.Generator().manual_seed(0))

    def tokens(own):
        return vocable.Tokens(None, own, len(own) * tokenizer.spec.hop, tokenizer.fingerprint)

    for scale in (1, 0.5, -1):  # The first chunk is met, recorded, and then replayed.
        stream = tokenizer.decoder_stream()
        chunks = [*(stream.push(tokens(own)) for own in (scale * latents).split(4)), stream.finish()]
        expected = holitok.decode(tokens(scale * latents)).samples
        torch.testing.assert_close(torch.cat([chunk.samples for chunk in chunks], 1), expected, atol=1e-3, rtol=0)


def test_a_comparison_and_a_probe_run_on_the_device(device, toy_store, manifest, tmp_path):
    name, judge = toy_store.index.tokenizer, [*HUM_JUDGE, "text=py:own_parts.Counting"]
    options = {"tokenizers": [name, f"{name}:codes"], "overrides": MICRO | {"layouts.speech": 1}, "judge": judge}
    first, _ = vocable.compare("tiny", manifest, tmp_path, **options, device=device)["systems"]
    here, there = (vocable.load(first["runs"][0], where).plausibility([hum([1, 2])[0]]) for where in ("cpu", device))
    assert there[0].speech == pytest.approx(here[0].speech, rel=0.05) and first["continue_perplexity"] > 1
    probed = vocable.evaluate(name, tmp_path / "data/test.jsonl", judge="none", probe=manifest, device=device)
    assert probed["probe_cer"] < 1
