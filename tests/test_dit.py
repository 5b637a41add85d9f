"""The DiT head, its solvers, the adapters, CTC, and runs that start from parts of others."""

import itertools
from dataclasses import replace

import pytest
import torch
from corpus import DIT, hum, train_micro
from safetensors.torch import load_file

import vocable
from vocable.diffusion_head.dit import DiT, Past
from vocable.diffusion_head.flow import guided, solve
from vocable.layers.packing import Packing, count_within
from vocable.lm.ctc import Prefix
from vocable.lm.heads.base import Targets
from vocable.lm.heads.flow import FlowConfig, FlowHead
from vocable.lm.heads.gaussian import GaussianConfig, GaussianHead
from vocable.lm.layouts import LAYOUTS, Material, teach
from vocable.lm.sequence import pack
from vocable.noise import Noise, keyed, seeded
from vocable.pipelines.config import load_config

CPU = torch.device("cpu")
PATCHES = DIT | {"layouts": {"interleaved": 0, "tts": 1, "asr": 1}, "speech.patch_ms": 160}


def noise(rows, *keys):
    return Noise([keyed(*keys)], [rows], CPU)


@pytest.fixture
def dit():
    with seeded(CPU, 0), torch.no_grad():
        network = DiT(3, 2, 5, 16, 2, 2, window=3)
        for weight in network.parameters():
            weight.normal_(std=0.4)
        yield network


def read_on(dit, pasts):
    history, kept = dit.following(*dit.pending(pasts, CPU))
    dit.settle(pasts, kept)
    return history


def test_one_pass_equals_the_cache_however_the_patches_arrive(dit):
    lengths, rng = [9, 1, 5], keyed(0)
    patches, noisy, time, condition = (torch.rand(15, *shape) for shape in ([6], [2, 6], [2, 1], [1, 5]))
    expected = dit(noisy, time, condition, dit.taught(patches, count_within(lengths)))
    for _ in range(5):
        pasts, starts = [Past() for _ in lengths], [0, 9, 10]
        while rows := [row for row, past in enumerate(pasts) if past.count < lengths[row] - 1]:
            for row in rows:
                more = rng.integers(min(5, lengths[row] - pasts[row].count))
                pasts[row].unread += patches[starts[row] + pasts[row].count :][:more]
            history = read_on(dit, pasts)
            at = [start + past.count for start, past in zip(starts, pasts, strict=True)]
            torch.testing.assert_close(
                dit(noisy[at], time[at], condition[at], history), expected[at], atol=1e-4, rtol=0
            )


def test_a_patch_sees_earlier_patches_within_reach_and_no_other_draw(dit):
    patches, noisy = torch.rand(12, 6, requires_grad=True), torch.rand(12, 2, 6, requires_grad=True)
    with torch.enable_grad():
        dit(noisy, torch.rand(12, 2, 1), torch.rand(12, 1, 5), dit.taught(patches, torch.arange(12)))[
            9, 1
        ].sum().backward()
    assert patches.grad.any(1).nonzero().flatten().tolist() == [3, 4, 5, 6, 7, 8]  # a window for each layer
    assert noisy.grad.any(2).nonzero().tolist() == [[9, 1]]


def test_what_is_kept_of_the_history_does_not_grow(dit):
    past = Past([*torch.rand(2, 6)])
    read_on(dit, [past])
    size, past.unread = past.keys.untyped_storage().nbytes(), [*torch.rand(200, 6)]
    read_on(dit, [past])
    assert (past.count, past.keys.untyped_storage().nbytes()) == (202, size)


@pytest.mark.parametrize(("midpoint", "gain"), [(False, 2), (True, 4)])
def test_twice_the_steps_cut_a_solvers_error_by_its_order(midpoint, gain):
    coarse, fine = (solve(lambda x, t: x * t, torch.ones(1, 1), n, midpoint) - torch.e**0.5 for n in (16, 32))
    assert float(coarse / fine) == pytest.approx(gain, rel=0.05)


def test_guidance_pushes_away_from_the_unconditioned_prediction():
    assert float(guided(torch.tensor([[[3.0], [1.0]]]), 1.2)) == pytest.approx(3 + 1.2 * (3 - 1))


def test_the_dit_learns_both_modes_in_their_shares_where_the_gaussian_head_cannot():
    def shares(head):
        optimizer, steps = torch.optim.Adam(head.parameters()), 400
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = 1e-2 * min(1, 2 - 2 * step / steps)
            truth = torch.where(torch.arange(100)[:, None] < 30, -1.5, 1.5) + 0.1 * noise(100, step, 0).normal(2)
            terms = head.loss(torch.ones(100, 1), Targets(truth, torch.zeros(100).long(), noise(100, step), step))
            optimizer.zero_grad()
            sum(term.mean() for term in terms.values()).backward()
            optimizer.step()
        with torch.no_grad():
            drawn = head.eval().sample(torch.ones(2000, 1), noise(2000, "test"), 1.0)
        return [float(((drawn - mode).abs().amax(1) < 0.5).float().mean()) for mode in (-1.5, 1.5)]

    with seeded(CPU, 0):
        config = FlowConfig("dit", "velocity", 32, 2, 2, 1, draws=2, solver="midpoint", steps=16)
        assert shares(FlowHead(config, 1, 2)) == pytest.approx([0.3, 0.7], abs=0.04)
        assert shares(GaussianHead(GaussianConfig(32), 1, 2))[0] < 0.1


def test_a_prefix_is_scored_as_the_sum_over_all_paths():
    with seeded(CPU, 0):
        found = torch.randn(5, 3).log_softmax(1)
    paths = {
        path: (tuple(each for each, _ in itertools.groupby(path) if each), float(found[range(5), path].sum().exp()))
        for path in itertools.product(range(3), repeat=5)
    }
    prefix, written = Prefix(found), ()
    for chosen in (1, 1, 2, 1):
        ended = sum(chance for spelt, chance in paths.values() if spelt == written)
        more = [sum(c for spelt, c in paths.values() if spelt[: len(written) + 1] == (*written, n)) for n in (1, 2)]
        assert prefix.scores().exp().tolist() == pytest.approx([ended, *more], abs=1e-6)
        prefix.add(chosen)
        written += (chosen,)


@pytest.fixture(scope="module")
def train_unite(manifest, trained_holitok, tmp_path_factory):
    store = vocable.prepare(manifest, trained_holitok, tmp_path_factory.mktemp("store")).folder
    unite = PATCHES | {"tokenizer": trained_holitok.name, "speech.width": 4, "adapter.kind": "semantic"}
    return lambda out, settings: train_micro(store, out, unite | settings) and vocable.load(out, "cpu")


@pytest.mark.parametrize("trains", [False, True])
def test_unite_starts_from_the_tokenizers_encoder_and_trains_it_if_asked(train_unite, trains, tmp_path):
    model = train_unite(tmp_path, {"adapter.train": trains})
    ours, theirs = model.lm.adapter.encoder.semantic, model.tokenizer.semantic_encoder()
    assert all(torch.equal(a, b) != trains for a, b in zip(ours.parameters(), theirs.parameters(), strict=True))
    assert model.lm.space.patch == 4
    assert model.speak("red").seconds > 0
    assert isinstance(model.transcribe(hum([1])[0]), str)


def test_unite_generates_in_a_batch_what_one_uncached_pass_predicts(train_unite, tmp_path, monkeypatch):
    model = train_unite(tmp_path, {})
    voice, end = model.lm.voice_prompt(model.voice(hum([1, 2])[0])), model.vocabulary.end_id
    texts = ["red one", "one", "café red", "21"]
    materials = [Material(end, model.read(text), voice=voice if n % 2 else None) for n, text in enumerate(texts)]
    monkeypatch.setattr("vocable.pipelines.model.base.ROWS", 2)
    for material, output in zip(materials, model.generate([*map(LAYOUTS["tts"], materials)], 3), strict=True):
        sequence, drawn, head = (
            teach("tts", replace(material, speech=torch.stack(output.steps))),
            noise(1, 3),
            model.lm.head,
        )
        with torch.no_grad():
            hidden = model.lm.hidden(pack([sequence]), Packing([len(sequence)], CPU))
            for number, place in enumerate(sequence.speech_targets):
                again = head.sample(hidden[[place]], drawn, head.temperature, [Past(output.steps[:number])])
                torch.testing.assert_close(again[0], output.steps[number], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "patches"),
    [({}, [2, 4, 8]), ({"layouts.interleaved": 1}, [1, 1, 1]), ({"speech.patch_ms": 100}, [1, 2, 5])],
)
def test_a_patch_is_as_many_frames_as_fit_in_its_time(settings, patches, mimi, holitok, past):
    assert [load_config("ardit-base", settings).patch(tokenizer) for tokenizer in (mimi, holitok, past)] == patches


def test_patches_give_the_frames_back(train_toy, toy_store, tmp_path):
    train_toy(tmp_path, PATCHES | {"speech.width": None})
    model = vocable.load(tmp_path, "cpu")
    for example in toy_store:
        latents = model.tokenizer.dequantize(example.tokens.codes)
        back = model.lm.space.tokens(model.lm.space.steps(example.tokens)).latents
        assert len(back) == len(latents) + len(latents) % 2
        torch.testing.assert_close(back[: len(latents)], latents, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"speech.patch_ms": 320}, "160"),
        ({"adapter.kind": "semantic"}, "no semantic encoder"),
        ({"flow.guidance": 1}, "flow.unconditioned"),
        ({"flow.network": "dit", "flow.heads": 3}, "flow.heads"),
        ({"parts.head": "nowhere"}, "nowhere"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message, train_toy, tmp_path):
    with pytest.raises(vocable.VocableError, match=message):
        train_toy(tmp_path, settings)


@pytest.fixture(scope="module")
def speaks_only(train_toy, tmp_path_factory):
    train_toy(folder := tmp_path_factory.mktemp("tts"), PATCHES | {"layouts.asr": 0, "data.valid_share": 0})
    return folder


@pytest.mark.parametrize("part", ["head", "adapter", "backbone"])
def test_a_run_starts_with_one_part_of_another(part, speaks_only, train_toy, tmp_path):
    train_toy(tmp_path, PATCHES | {f"parts.{part}": str(speaks_only), "train.lr": 1e-12, "train.steps": 1})
    ours, theirs = (load_file(run / "model.safetensors") for run in (tmp_path, speaks_only))
    alike = [name for name in theirs if ours[name].shape == theirs[name].shape]
    differing = {name.partition(".")[0] for name in alike if not torch.allclose(ours[name], theirs[name], atol=1e-8)}
    assert differing & {"head", "adapter", "backbone"} == {"head", "adapter", "backbone"} - {part}
    assert ("ctc" in differing or ours["ctc.logits.bias"].shape != theirs["ctc.logits.bias"].shape) == (
        part != "backbone"
    )
    assert ("space" in differing) == (part == "backbone")
    assert vocable.load(tmp_path, "cpu").tasks == ["tts", "asr"]


@pytest.mark.parametrize(
    ("settings", "message"), [({"flow.predicts": "latent"}, "flow.predicts=velocity"), ({"scratch.width": 16}, "size")]
)
def test_a_part_that_does_not_fit_is_refused(settings, message, speaks_only, train_toy, tmp_path):
    with pytest.raises(vocable.VocableError, match=message):
        train_toy(tmp_path, PATCHES | {"parts.head": str(speaks_only)} | settings)


def test_an_adapter_of_codes_needs_its_head(speaks_only, train_toy, tmp_path):
    with pytest.raises(vocable.VocableError, match=r"parts\.head="):
        train_toy(tmp_path, {"head": "codes", "parts.adapter": str(speaks_only)})
