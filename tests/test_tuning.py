"""The tuned paths of generation against their plain twins, and the batch that requests share."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path

import pytest
import torch
from corpus import DIT, hum, make_backbone
from step_job import check_dit, check_step
from torch import nn

import vocable
from vocable.decoding.engine import Engine
from vocable.decoding.step import has_step
from vocable.layers.frozen import Frozen, freeze
from vocable.pipelines.model import base

CPU = torch.device("cpu")
TEXTS = ["red one", "one red red one", "one"]


@pytest.fixture(scope="module")
def folder(train_toy, tmp_path_factory):
    settings = DIT | {"layouts.tts": 1, "layouts.asr": 1, "layouts.interleaved": 0, "speech.patch_ms": 160}
    train_toy(folder := tmp_path_factory.mktemp("run"), settings | {"voice.share": 0.5})
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return vocable.load(folder, "cpu")


@pytest.fixture(params=[1, 2], ids=["one thread", "two threads"])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.02), ("int8", 0.03)])
def test_a_frozen_layer_gives_each_row_its_own_result(precision, tolerance, threads):
    torch.manual_seed(0)
    for inputs, outputs, rows in [(16, 8, 1), (48, 11, 5), (256, 131, 19), (24, 9, 3), (32, 2, 3), (32, 8, 200)]:
        layer, x = nn.Linear(inputs, outputs, bias=outputs != 11), torch.randn(rows, inputs)
        for compiles in (True, False):
            frozen = Frozen.of([layer], precision, compiles)
            torch.testing.assert_close(frozen(x), layer(x), atol=tolerance, rtol=0)
            assert frozen(x[:0]).shape == (0, outputs)
    frozen, x = Frozen.of([nn.Linear(256, 131)], precision, True), torch.randn(19, 256)
    assert torch.equal(frozen(x), torch.stack([frozen(row) for row in x]))


@pytest.mark.parametrize("family", ["qwen2", "qwen3", "llama"])
def test_the_tuned_step_gives_the_backbones_own_states(family, threads, tmp_path):
    check_step(tmp_path, family, "cpu", "fp32", lengths=(300, 3, 41))


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_the_fused_dit_samples_as_the_plain_one(precision):
    check_dit("cpu", precision)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_the_tuned_step_stays_close_in_fewer_bits(precision, tmp_path):
    check_step(tmp_path, "qwen2", "cpu", precision)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 4}),
        ("llama", {"hidden_act": "gelu"}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
    ],
)
def test_other_backbones_keep_the_plain_step(family, settings, tmp_path):
    assert not has_step(make_backbone(tmp_path, family, **settings))


def test_the_gpus_kernels_in_tritons_interpreter():
    pytest.importorskip("triton")
    job = Path(__file__).with_name("step_job.py")
    subprocess.run([sys.executable, job], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


def test_the_plain_path_speaks_and_hears_the_same(model, folder):
    plain, voice = vocable.load(folder, "cpu", compile=False), hum([0, 1, 2])[0]
    assert model.lm.backbone.step and not plain.lm.backbone.step
    for ours, theirs in zip(model.speak(TEXTS, voice), plain.speak(TEXTS, voice), strict=True):
        torch.testing.assert_close(ours.samples, theirs.samples, atol=1e-3, rtol=0)
    assert model.transcribe(voice) == plain.transcribe(voice)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
@pytest.mark.parametrize("compile", [True, False])
def test_fewer_bits_score_a_recording_alike(model, folder, precision, compile):
    rounded, clip = vocable.load(folder, "cpu", precision, compile), hum([0, 1])[0]
    assert rounded.score(clip, "red one").text == pytest.approx(model.score(clip, "red one").text, rel=0.01)
    assert rounded.speak("red").seconds > 0


def test_fewer_bits_leave_the_semantic_encoders_input_as_it_is(trained_holitok):
    encoder, latents = trained_holitok.semantic_encoder(), torch.randn(1, 9, trained_holitok.spec.width)
    expected = encoder(latents)
    freeze(encoder, "int8", True)
    assert (encoder(latents) - expected).norm() < 0.03 * expected.norm()


def test_a_command_compiles_nothing(folder, tmp_path):
    """With an empty cache of kernels, even a backbone that counts as large runs on the plain path."""
    script = (
        "import sys, vocable, vocable.lm.tuning as tuning; tuning._LARGE_BACKBONE = 0;"
        "assert not vocable.load(sys.argv[1], 'cpu', compile='cached').lm.backbone.step"
    )
    subprocess.run(
        [sys.executable, "-c", script, folder], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, check=True
    )
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_command_uses_kernels_that_are_there(model, folder, monkeypatch):
    model.warm_up()
    monkeypatch.setattr("vocable.lm.tuning._LARGE_BACKBONE", 0)
    assert vocable.load(folder, "cpu", compile="cached").lm.backbone.step


def test_an_unknown_precision_is_named(folder):
    with pytest.raises(vocable.VocableError, match="Did you mean 'int8'"):
        vocable.load(folder, "cpu", "int4")


def requests(model):
    voices = [None, model.voice(hum([0, 1, 2])[0]), model.voice(hum([3, 2, 3])[0])]
    return [
        (text, voices[(seed + number) % 3], seed, {"temperature": 0.5 + seed % 2 / 2})
        for seed in range(3)
        for number, text in enumerate(TEXTS)
    ]


def samples(chunks):
    return torch.cat([chunk.samples for chunk in chunks if chunk], 1)


@pytest.mark.parametrize("rows", [2, 32])
def test_streams_that_take_turns_equal_their_solo_runs(folder, rows, monkeypatch):
    monkeypatch.setattr(base, "ROWS", rows)
    shared, passes = vocable.load(folder, "cpu"), []
    shared.lm.backbone.register_forward_hook(lambda *_: passes.append(1))
    alone = [samples(shared.stream(*each, **options)) for *each, options in requests(shared)]
    apart, dropped = len(passes), shared.stream("red red one")
    next(dropped)
    dropped.close()
    streams = [shared.stream(*each, **options) for *each, options in requests(shared)]
    torch.testing.assert_close(list(map(samples, zip(*zip_longest(*streams), strict=True))), alone, atol=1e-4, rtol=0)
    assert len(passes) - apart < 0.8 * apart


def test_threads_share_a_model(model):
    def speak(request):
        return model.speak(*request[:3], **request[3]).samples

    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(
            list(pool.map(speak, requests(model))), list(map(speak, requests(model))), atol=1e-4, rtol=0
        )


def test_a_voice_is_read_once(folder):
    fresh, read = vocable.load(folder, "cpu"), []
    fresh.lm.backbone.register_forward_hook(lambda _, inputs, __: read.append(len(inputs[0])))
    voice = fresh.voice(hum([0, 1, 2])[0])
    first, positions = fresh.speak("red one", voice), sum(read)
    assert torch.equal(fresh.speak("red one", voice).samples, first.samples)
    assert sum(read) == 2 * positions - len(fresh.lm.voice_prompt(voice)) - 1


def test_arriving_text_may_come_from_the_same_model(model):
    def words():
        yield "red "
        model.transcribe(hum([1])[0])
        yield "one"

    torch.testing.assert_close(samples(model.stream(words())), model.speak("red one").samples, atol=1e-4, rtol=0)


def counting(log, steps, error=None):
    for _ in range(steps):
        log.append((yield [0]))
    if error:
        raise error


def test_a_failing_or_dropped_program_frees_its_row_and_spares_the_others():
    engine, logs = Engine(lambda asks, _: [len(asks)] * len(asks), 2, CPU), [[], [], [], []]
    failing, endless = engine.add(counting(logs[0], 1, KeyError())), engine.add(counting(logs[1], 10**9))
    others = [engine.add(counting(log, 3)) for log in logs[2:]]
    engine.advance(endless)
    endless.dropped = True
    engine.finish(others)
    assert logs == [[2], [2], [2, 2, 2], [2, 2, 2]]
    with pytest.raises(KeyError):
        engine.advance(failing)


def test_an_engine_goes_on_after_a_pass_has_failed():
    def step(asks, packing):
        if len(asks) == 2:
            raise MemoryError
        return packing.positions.tolist()

    engine, log = Engine(step, 2, CPU), []
    for job in [engine.add(counting([], 2)) for _ in range(2)]:
        with pytest.raises(MemoryError):
            engine.advance(job)
    engine.finish([engine.add(counting(log, 2))])
    assert log == [0, 1]
