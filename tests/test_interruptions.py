"""Whatever stops a run, the same command then ends where an uninterrupted one does."""

import random
import signal

import pytest
from corpus import assert_same_weights, read_rows
from interrupted import fill_disk, kill_after_calls, kill_at_file, terminate, train_apart

from vocable import VocableError
from vocable.training.checkpoints import Checkpoints


@pytest.fixture(scope="module")
def settings(toy_store):
    train = {"steps": 36, "save_every": 2, "valid_every": 4, "average": 0.9}
    return {"tokenizer": toy_store.index.tokenizer, "layouts.asr": 1, "train": train}


@pytest.fixture(scope="module")
def whole(manifest, settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    assert train_apart(manifest, folder, settings) == 0
    return folder


def saved_step(run):
    return Checkpoints(run / "checkpoints").latest.step


def assert_same_run(run, whole):
    def files(folder):
        return sorted(path.relative_to(folder) for path in folder.rglob("*"))

    assert_same_weights(run, whole, 0)
    assert_same_weights(run / "best", whole / "best", 0)
    losses = [[(row["step"], row["loss"]) for row in read_rows(each / "metrics.jsonl")] for each in (run, whole)]
    assert losses[0] == losses[1]
    assert files(run) == files(whole)


def test_sigkill_at_any_moment_loses_nothing(manifest, settings, whole, tmp_path):
    rng = random.Random(0)
    accidents = [
        *[(kill_at_file, "os.rename", name) for name in ("shard-", "vocabulary", "config.yaml", "step-000000002")],
        (kill_at_file, "os.rename", "model.safetensors"),  # between a checkpoint and its export
        (kill_at_file, "os.rename", "best/model.json"),
        (kill_at_file, "os.remove", "step-"),
        *[(kill_after_calls, step, rng.randrange(30_000)) for step in range(10, 30, 2)],
        (kill_at_file, "os.rename", "step-000000036"),
        (kill_at_file, "os.remove", "step-000000032"),  # after the last checkpoint
    ]
    for accident in accidents:
        assert train_apart(manifest, tmp_path, settings, *accident) == -signal.SIGKILL, accident
    assert train_apart(manifest, tmp_path, settings) == 0
    assert_same_run(tmp_path, whole)


@pytest.mark.parametrize("workers", [0, 2])
def test_sigterm_saves_the_step_in_hand_and_exits(manifest, settings, whole, tmp_path, workers):
    assert train_apart(manifest, tmp_path, settings | {"train.workers": workers}, terminate, 7) == 143
    assert saved_step(tmp_path) == 7
    assert train_apart(manifest, tmp_path, settings) == 0
    assert_same_run(tmp_path, whole)


def test_a_killed_runs_workers_do_not_keep_its_folder_locked(manifest, settings, whole, tmp_path):
    assert train_apart(manifest, tmp_path, settings | {"train.workers": 2}, kill_after_calls, 5, 0) == -signal.SIGKILL
    assert train_apart(manifest, tmp_path, settings) == 0
    assert_same_run(tmp_path, whole)


@pytest.mark.parametrize(("room", "file"), [(50_000, "step-000000006.safetensors"), (1500, "metrics.jsonl")])
def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(manifest, settings, whole, tmp_path, room, file):
    run, log = tmp_path / "run", tmp_path / "log"
    assert train_apart(manifest, run, settings, fill_disk, 5, room, log) == 2
    message = log.read_text().splitlines()[-1]
    assert message.startswith("error: Cannot write") and file in message and "too large" in message
    assert saved_step(run) == 4
    assert train_apart(manifest, run, settings) == 0
    assert_same_run(run, whole)


def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(train_toy, tmp_path):
    settings = {"train.save_every": 1, "train.valid_every": 2}
    for name in ("whole", "damaged"):
        train_toy(tmp_path / name, settings)
    last = max(tmp_path.glob("damaged/checkpoints/*"))
    last.write_bytes(last.read_bytes()[:-100])
    with pytest.raises(VocableError, match=f"{last.name} is damaged"):
        train_toy(tmp_path / "damaged", settings)
    last.unlink()
    train_toy(tmp_path / "damaged", settings)
    assert_same_weights(tmp_path / "damaged", tmp_path / "whole", 0)
