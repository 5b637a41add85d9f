"""Taking a model to another machine, which may have no network."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from corpus import make_backbone, train_micro
from huggingface_hub import ModelCard, close_session

import vocable
from vocable import VocableError
from vocable.pretrained.recogniser import Recogniser
from vocable.tokenizers.checkpoints import fetch


@pytest.mark.parametrize("kind", ["toy", "past", "holitok", "trained_past"])
def test_an_export_needs_nothing_of_the_machine_that_made_it(kind, toy_store, manifest, request, tmp_path, cli):
    original, home = (
        toy_store.index.tokenizer if kind == "toy" else request.getfixturevalue(kind).name,
        tmp_path / "home",
    )
    home.mkdir()
    tokenizer = (shutil.copytree if Path(original).is_dir() else shutil.copy)(original, home / Path(original).name)
    make_backbone(home / "backbone", "qwen2")
    settings = {"tokenizer": str(tokenizer), "backbone": str(home / "backbone"), "speech.width": None, "train.steps": 1}
    train_micro(manifest, home / "run", settings)
    expected = vocable.load(home / "run", "cpu").speak("red one").samples
    assert json.loads(cli("export", home / "run", "--out", "shared", "--json")[1])["kind"] == "model"
    shutil.rmtree(home)
    moved = (tmp_path / "shared").rename(tmp_path / "elsewhere")
    assert torch.equal(vocable.load(moved, "cpu").speak("red one").samples, expected)
    assert not [path for path in moved.rglob("*") if path.is_file() and bytes(home) in path.read_bytes()]
    assert ModelCard.load(moved / "README.md").data.pipeline_tag == "text-to-speech"
    assert (
        vocable.train("tiny-finetune", manifest, "more", overrides={"init": str(moved), "train.steps": 1})["step"] == 1
    )


def test_a_tokenizer_is_exported_without_its_run(trained_past, tmp_path):
    vocable.export(trained_past.name, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"README.md", "config.json", "model.safetensors"}
    assert vocable.load_tokenizer(tmp_path, "cpu").fingerprint == trained_past.fingerprint
    with pytest.raises(VocableError, match="exists"):
        vocable.export(trained_past.name, tmp_path)


def test_a_timeout_that_means_never_is_no_error(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10**10)
    close_session()  # Only a new connection overflows.
    assert fetch("kyutai/mimi", "config.json").is_file()


def test_without_a_network_downloaded_models_work_and_others_are_refused_with_no_retries():
    vocable.info("mimi")
    Recogniser()
    program = """
import vocable
from vocable.pretrained.recogniser import Recogniser
print(vocable.info("mimi")["levels"], Recogniser().name)
vocable.load_tokenizer("nobody/nothing")
"""
    with socket.socket() as deaf:  # It is bound and never listens.
        deaf.bind(("127.0.0.1", 0))
        cut_off = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "NO_PROXY": "127.0.0.1"}
        done = subprocess.run([sys.executable, "-c", program], env=os.environ | cut_off, capture_output=True, text=True)
    assert done.stdout == "8 openai/whisper-base\n" and "Retrying" not in done.stderr
    assert "'nobody/nothing': it has not been downloaded" in done.stderr
