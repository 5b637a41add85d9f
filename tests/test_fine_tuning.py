import shutil

import pytest
import torch
from corpus import assert_same_weights, make_corpus, read_rows, write_manifest
from safetensors.torch import load_file

import vocable
from vocable import VocableError
from vocable.lm.saved import find_model
from vocable.training.checkpoints import Checkpoints

PARENT = {"head": "gaussian", "layouts.asr": 1, "train.steps": 8}


@pytest.fixture(scope="module")
def parent(train_toy, tmp_path_factory):
    train_toy(folder := tmp_path_factory.mktemp("parent"), PARENT)
    return folder


def fine_tune(parent, data, out, tune="full", **settings):
    """Nothing of the parent's shape is repeated here, and the preset says otherwise."""
    train = {"steps": 2, "tensorboard": False, **settings}
    overrides = {"init": str(parent), "tune": tune, "data.valid_share": 0.2, "train": train}
    return vocable.train("tiny-finetune", data, out, overrides=overrides, device="cpu")


@pytest.mark.parametrize("tune", ["full", "lora", "frozen"])
def test_it_starts_at_its_parents_loss(parent, toy_store, tmp_path, tune):
    child = fine_tune(parent, toy_store.folder, tmp_path, tune=tune, lr=0)
    assert child["valid_loss"] == pytest.approx(read_rows(parent / "metrics.jsonl")[-1]["valid_loss"], abs=1e-6)
    assert_same_weights(tmp_path, parent, 0)


def test_it_keeps_the_statistics_and_vocabulary_and_starts_its_optimiser_anew(parent, tmp_path):
    assert fine_tune(parent, make_corpus(tmp_path, ("red", "one"), seed=1), tmp_path / "run")["step"] == 2
    before, after = (load_file(run / "model.safetensors") for run in (parent, tmp_path / "run"))
    same = {name for name in before if torch.equal(before[name], after[name])}
    assert same == {"space.mean", "space.project", "space.restore"}
    models = [vocable.load(run, "cpu") for run in (parent, tmp_path / "run")]
    assert models[0].read("café 21") == models[1].read("café 21")
    assert models[0].config == models[1].config
    assert Checkpoints(tmp_path / "run" / "checkpoints").latest.optimizer_steps == [2]


def test_it_resumes_when_its_parent_is_gone(parent, toy_store, tmp_path):
    copy, options = shutil.copytree(parent, tmp_path / "parent"), {"tune": "lora", "decay_share": 0}
    fine_tune(copy, toy_store.folder, tmp_path / "whole", steps=4, **options)
    fine_tune(copy, toy_store.folder, tmp_path / "resumed", **options)
    shutil.rmtree(copy)
    fine_tune(copy, toy_store.folder, tmp_path / "resumed", steps=4, **options)
    assert_same_weights(tmp_path / "resumed", tmp_path / "whole", 0)


def test_characters_that_the_vocabulary_lacks_are_reported(parent, tmp_path, caplog):
    data = make_corpus(tmp_path, ("red", "one", "quid"), longest=1)
    assert fine_tune(parent, data, tmp_path / "run")["utterances"] <= 8
    assert "lacks: 'i' 'q' 'u'" in caplog.text
    assert "Going without 'clip-0-2'" in caplog.text


def test_speech_without_text_leaves_it_its_parents_tasks_and_pace(parent, manifest, train_toy, tmp_path, caplog):
    rows = [{"audio": str(manifest.parent / row["audio"])} for row in read_rows(manifest)[:4]]
    data = write_manifest(tmp_path / "untranscribed.jsonl", rows)
    train_toy(tmp_path / "run", {"init": str(parent), "layouts.speech": 1, "train.steps": 1}, data)
    before, after = (find_model(run).corpus for run in (parent, tmp_path / "run"))
    assert (after.untaught, after.steps_per_id) == ([], before.steps_per_id)
    assert "goes without" not in caplog.text


@pytest.mark.parametrize("setting", [{"head": "flow"}, {"speech.width": 8}, {"text.kind": "phones"}])
def test_settings_that_do_not_fit_its_weights_are_refused(parent, train_toy, tmp_path, setting):
    with pytest.raises(VocableError, match=f"Leave {next(iter(setting))} out"):
        train_toy(tmp_path, {"init": str(parent)} | setting)


def test_a_parent_is_never_trained_over(parent, toy_store, tmp_path):
    copy = shutil.copytree(parent, tmp_path / "parent")
    with pytest.raises(VocableError, match="another --out"):
        fine_tune(copy, toy_store.folder, copy)
    assert_same_weights(copy, parent, 0)
