"""What the trainer does for any recipe: how it lays work out, what it keeps, and what it shows."""

import json
import math
import multiprocessing
import os

import pytest
import torch
from corpus import assert_same_weights, make_corpus, read_rows
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.flop_counter import FlopCounterMode
from toy_gan import train_gan

import vocable
from vocable import VocableError
from vocable.lm.model import SpeechLM
from vocable.pipelines.lm_recipe import LanguageModelRecipe
from vocable.training.loop import Trainer

PLAIN = {"layouts.asr": 1, "train.lr": 1e-3, "scratch.layers": 3}


def checkpoint(run, step):
    return load_file(run / "checkpoints" / f"step-{step:09}.safetensors")


def saved_steps(run):
    return sorted(int(path.stem.removeprefix("step-")) for path in run.glob("checkpoints/*"))


@pytest.fixture(scope="module")
def plain(train_toy, tmp_path_factory):
    train_toy(folder := tmp_path_factory.mktemp("plain"), PLAIN)
    return folder


@pytest.mark.parametrize("setting", [{"accumulation": 3}, {"accumulation": 9}, {"activation_checkpointing": True}])
def test_the_layout_of_the_work_does_not_change_its_result(train_toy, plain, tmp_path, setting):
    train_toy(tmp_path, PLAIN | {f"train.{key}": value for key, value in setting.items()})
    assert_same_weights(tmp_path, plain, 1e-5)


@pytest.mark.parametrize("strategy", ["zero1", "zero2", "zero3"])
def test_zero_runs_without_a_launcher(train_toy, plain, tmp_path, strategy):
    pytest.importorskip("deepspeed")
    train_toy(tmp_path, PLAIN | {"train.strategy": strategy})
    assert_same_weights(tmp_path, plain, 1e-5)
    assert "LOCAL_RANK" not in os.environ
    assert torch.nn.functional.linear is torch._C._nn.linear


def test_a_fault_in_a_worker_leaves_no_worker_behind(train_toy, tmp_path, monkeypatch):
    monkeypatch.setattr(LanguageModelRecipe, "batch", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError) as kept:  # Its traceback holds on to the loader.
        train_toy(tmp_path, {"train.workers": 2})
    assert not multiprocessing.active_children(), kept


def test_compiled_blocks_equal_plain_ones_and_share_one_graph(train_toy, tmp_path):
    torch.compiler.reset()
    (counters := torch._dynamo.utils.counters).clear()
    for compiled in (False, True):
        train_toy(tmp_path / str(compiled), PLAIN | {"head": "codes", "data.valid_share": 0, "train.compile": compiled})
    assert_same_weights(tmp_path / "True", tmp_path / "False", 1e-5)
    assert counters["stats"]["unique_graphs"] == 1
    assert not counters["graph_break"]


def test_the_export_is_the_running_average_of_the_weights(train_toy, tmp_path):
    train_toy(tmp_path, {"train.average": 0.2, "train.save_every": 1, "train.keep": 4})
    before, after = checkpoint(tmp_path, 3), checkpoint(tmp_path, 4)
    expected = 0.2 * before["average/stop.weight"] + 0.8 * after["weight/stop.weight"]
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors")["stop.weight"], expected)
    assert not torch.equal(expected, after["weight/stop.weight"])


def test_a_stage_trains_only_its_own_parts(toy_store, tmp_path):
    train_gan(toy_store.folder, tmp_path)
    for steps, expected in [((1, 3), {"codec.encoder", "codec.decoder"}), ((4, 6), {"codec.decoder", "critic"})]:
        before, after = (checkpoint(tmp_path, step) for step in steps)
        parts = ("codec.encoder", "codec.decoder", "critic")
        assert {p for p in parts if (before[f"weight/{p}.out.bias"] != after[f"weight/{p}.out.bias"]).any()} == expected


def test_the_last_checkpoints_and_the_best_are_kept(train_toy, tmp_path, monkeypatch):
    losses = iter([3.0, 1.0, 2.0, 2.0, 1.5, 4.0])
    monkeypatch.setattr(Trainer, "_validate", lambda _: {"loss": next(losses)})
    train_toy(tmp_path, {"train.steps": 6, "train.valid_every": 1, "train.save_every": 5})
    assert saved_steps(tmp_path) == [2, 5, 6]
    best = vocable.load(tmp_path / "best", "cpu").lm.stop.weight
    assert torch.equal(best, checkpoint(tmp_path, 2)["weight/stop.weight"])


@pytest.mark.parametrize("where", ["loss", "gradient"])
def test_a_step_that_is_not_finite_changes_nothing_and_is_counted(train_toy, tmp_path, monkeypatch, where):
    forward = SpeechLM.forward

    def spoil(model, packed, generators, step):
        terms = forward(model, packed, generators, step)
        if step == 2 and where == "loss":
            terms["stop"] = terms["stop"] + math.inf
        elif step == 2:
            terms["stop"].register_hook(lambda gradient: gradient * math.nan)
        return terms

    monkeypatch.setattr(SpeechLM, "forward", spoil)
    assert train_toy(tmp_path, {"train.save_every": 1, "train.keep": 9})["skipped_steps"] == 1
    assert saved_steps(tmp_path) == [1, 3, 4]
    assert all(tensor.isfinite().all() for tensor in checkpoint(tmp_path, 4).values())


def test_tensorboard_gets_the_metrics_and_speech(train_toy, tmp_path):
    train_toy(tmp_path, {"train.tensorboard": True, "train.save_every": 2})
    events, rows = EventAccumulator(str(tmp_path / "tensorboard")).Reload(), read_rows(tmp_path / "metrics.jsonl")
    assert [event.value for event in events.Scalars("loss")] == pytest.approx([row["loss"] for row in rows])
    assert {"tokens_per_second", "mfu", "valid_loss"} <= set(events.Tags()["scalars"])
    assert [(clip.step, clip.length_frames > 0) for clip in events.Audio("sample/2")] == [(2, True), (4, True)]


def test_samples_do_not_disturb_training(train_toy, plain, tmp_path):
    train_toy(tmp_path, PLAIN | {"train.tensorboard": True, "train.save_every": 1})
    assert_same_weights(tmp_path, plain, 0)


def test_mfu_counts_the_operations_that_torch_does(train_toy, tmp_path, monkeypatch):
    step, found = Trainer.step, []

    def count(trainer, load):
        with FlopCounterMode(display=False) as counter:
            figures, totals = step(trainer, load)
        found.append(totals["flops"] / counter.get_total_flops())
        return figures, totals

    monkeypatch.setattr(Trainer, "step", count)
    train_toy(tmp_path, {"scratch.width": 256, "scratch.feedforward": 512, "train.optimizer": "adamw"})
    assert found == pytest.approx([1] * 4, abs=0.05)


def test_corpora_are_mixed_by_weight(train_toy, toy_store, tmp_path, monkeypatch):
    batch, heard = LanguageModelRecipe.batch, [0.0, 0.0]

    def listen(recipe, picks, step, stage):
        for pick in picks if step else []:
            heard[pick.source] += pick.seconds
        return batch(recipe, picks, step, stage)

    monkeypatch.setattr(LanguageModelRecipe, "batch", listen)
    data = [toy_store.folder, make_corpus(tmp_path, ("zoo", "red"), clips=3, seed=1)]
    train_toy(tmp_path / "run", {"data.weights": "1,3", "train.steps": 10}, data)
    assert heard[1] / sum(heard) == pytest.approx(0.75, abs=0.03)
    assert vocable.load(tmp_path / "run", "cpu").speak("café zoo").seconds > 0
    with pytest.raises(VocableError, match="other data"):
        train_toy(tmp_path / "run", {"data.weights": "1,3", "train.steps": 10}, data[::-1])
    with pytest.raises(VocableError, match="one for each"):
        train_toy(tmp_path / "other", {"data.weights": "1"}, data)


def test_a_survey_of_a_large_store_misses_no_character(train_toy, tmp_path, monkeypatch):
    for module in ("lm_examples", "lm_start"):
        monkeypatch.setattr(f"vocable.pipelines.{module}.SURVEY", 1)
    data = make_corpus(tmp_path, ("red", "zoo"), clips=40, longest=1)
    data.write_text(data.read_text().replace('"red"', '"quit"', 2))  # one of the shortest clips
    train_toy(tmp_path / "run", {"data.valid_share": 0}, data)
    assert vocable.load(tmp_path / "run", "cpu").speak("quit").seconds > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"offload": "optimizer"}, "single cannot use train.offload"),
        ({"deepspeed": "zero.json"}, "single cannot use train.deepspeed"),
        ({"strategy": "zero2", "offload": "all"}, "Only train.strategy=zero3"),
    ],
)
def test_a_strategy_refuses_what_it_cannot_do(train_toy, tmp_path, settings, message):
    with pytest.raises(VocableError, match=message):
        train_toy(tmp_path, {f"train.{key}": value for key, value in settings.items()})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"optimizer": {"type": "Adam"}}, 'sets optimizer.type to "Adam".*train.optimizer'),
        ({"zero_optimization": {"stage": 3}}, "use train.strategy"),
        ({"fp16": {"enabled": True}}, "use train.precision"),
        ({"zero_optimization": {"offload_optimizer": {"device": "nvme"}}}, "does not support"),
        ({"zero_optimization": {"overlap_com": True}}, "DeepSpeed refuses.*overlap_com"),
        ([1], "one JSON object"),
        (None, "Cannot read"),
    ],
)
def test_deepspeed_settings_that_would_be_overruled_are_refused(train_toy, manifest, tmp_path, content, message):
    pytest.importorskip("deepspeed")
    if content:
        (tmp_path / "zero.json").write_text(json.dumps(content))
    settings = {"train.strategy": "zero2", "train.deepspeed": str(tmp_path / "zero.json")}
    with pytest.raises(VocableError, match=message):
        train_toy(tmp_path / "run", settings, manifest)
    assert not (tmp_path / "run" / "train-store").exists()
