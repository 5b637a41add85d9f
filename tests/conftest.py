import gc
import os
import sys
from pathlib import Path
from unittest.mock import patch

import own_parts
import pytest
import torch
from corpus import (
    make_chat_model,
    make_corpus,
    make_teachers,
    make_tokenizer,
    read_rows,
    train_codec,
    train_holitok,
    train_micro,
    train_taste,
    write_manifest,
)
from holitok_files import save_holitok, small_holitok
from huggingface_hub import constants
from past_files import make_past

import vocable
from vocable.cli import main
from vocable.hub import LONGEST_TIMEOUT
from vocable.pipelines.evaluate import judges
from vocable.plugins import allow_typed


def pytest_configure(config):
    config.option.loadscopereorder = False
    # As `fetching` does, for the tests that ask the Hub themselves.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT)
    if "PYTEST_XDIST_WORKER" in os.environ:  # Workers that share cores would spin, each waiting for its own threads.
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """The longest file goes first, or one worker would still be at it when the other has done all the rest."""
    items.sort(key=lambda item: item.path.name != "test_ranks.py")


def pytest_collection_finish():
    """The libraries' million objects all stay, and each full collection would look through them."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # Or Triton reports its objects as leaked.


def pytest_addoption(parser):
    parser.addoption("--device", default="cuda", help="where test_cuda.py runs; 'cpu' rehearses it")
    parser.addoption("--fuzz", type=int, default=40, help="how often each layout of a corpus is damaged")
    for part in ("tokenizer", "head"):
        parser.addoption(f"--{part}", help=f"py:module.Class, to test only that {part} for the invariants")


def pytest_generate_tests(metafunc):
    """Each tokenizer and head inherits the tests of its file."""
    for part, known in (("tokenizer", "TOKENIZERS"), ("head", "HEADS")):
        if f"{part}_name" in metafunc.fixturenames:
            allow_typed([own := metafunc.config.getoption(f"--{part}") or ""])
            metafunc.parametrize(f"{part}_name", [own] if own else getattr(metafunc.module, known), scope="module")


@pytest.fixture(scope="session")
def device(request):
    name = request.config.getoption("--device")
    if name != "cpu" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return name


@pytest.fixture(scope="session", autouse=True)
def few_judges():
    """The judges of sound are slow, and have tests of their own that name them."""
    with patch.dict(judges.DEFAULTS, dict.fromkeys(("speaker", "emotion", "mos", "visqol"), "none")):
        yield


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run a command in an empty folder, and give its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["vocable", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def speech():
    """The folder of real recordings that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "speech"
    if not folder.is_dir():
        pytest.skip("needs the recordings in ../shared/speech")
    return folder


@pytest.fixture(scope="session")
def mimi():
    return vocable.load_tokenizer("mimi", device="cpu")


@pytest.fixture(scope="session")
def encodec(tmp_path_factory):
    with patch.object(own_parts.SmallEncodec, "source", own_parts.make_encodec(tmp_path_factory.mktemp("encodec"))):
        yield vocable.load_tokenizer("py:own_parts.SmallEncodec", "cpu")


@pytest.fixture(scope="session")
def past(tmp_path_factory):
    return vocable.load_tokenizer(make_past(tmp_path_factory.mktemp("past") / "PAST.th"), "cpu")


@pytest.fixture(scope="session")
def causal_past(tmp_path_factory):
    return vocable.load_tokenizer(make_past(tmp_path_factory.mktemp("past") / "PAST.th", causal=True), "cpu")


@pytest.fixture(scope="session")
def holitok(tmp_path_factory):
    return vocable.load_tokenizer(save_holitok(tmp_path_factory.mktemp("holitok") / "model.pt", small_holitok()), "cpu")


@pytest.fixture(scope="session")
def teachers(chat_model, tmp_path_factory):
    return make_teachers(tmp_path_factory.mktemp("teacher"), chat_model)


@pytest.fixture(scope="session")
def trained_holitok(waves, teachers, tmp_path_factory):
    train_holitok(waves, teachers, folder := tmp_path_factory.mktemp("holitok"))
    return vocable.load_tokenizer(folder, "cpu")


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def store(manifest, mimi, tmp_path_factory):
    return vocable.prepare(manifest, mimi, tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="session")
def waves(manifest, tmp_path_factory):
    """The corpus as a store of samples. Every other clip has phones."""
    rows = [row | {"phones": row["words"] * (number % 2)} for number, row in enumerate(read_rows(manifest))]
    labelled = write_manifest(manifest.with_name("phones.jsonl"), rows)
    return vocable.prepare(labelled, "waveform", tmp_path_factory.mktemp("waves"), device="cpu").folder


@pytest.fixture(scope="session")
def trained_past(waves, tmp_path_factory):
    train_codec(waves, folder := tmp_path_factory.mktemp("past"))
    return vocable.load_tokenizer(folder, "cpu")


@pytest.fixture(scope="session")
def streaming_past(waves, tmp_path_factory):
    train_codec(waves, folder := tmp_path_factory.mktemp("past"), {"codec.streams": True})
    return vocable.load_tokenizer(folder, "cpu")


@pytest.fixture(scope="session")
def run(store, tmp_path_factory):
    """The folder of a barely trained model that speaks and listens."""
    folder = tmp_path_factory.mktemp("run")
    train_micro(store.folder, folder, {"layouts.asr": 1, "layouts.tts": 1})
    return folder


@pytest.fixture(scope="session")
def toy_store(manifest, tmp_path_factory):
    """The corpus under a random tokenizer, which needs no network."""
    tokenizer = make_tokenizer(tmp_path_factory.mktemp("tokenizer"))
    return vocable.prepare(manifest, tokenizer, tmp_path_factory.mktemp("store"), device="cpu")


@pytest.fixture(scope="session")
def spoken(speech, tmp_path_factory):
    """A manifest of a few real sentences. Their ids hold one of the later ones out for validation."""
    rows = read_rows(speech / "arctic_slt" / "train.jsonl")
    rows = [rows[n] | {"id": f"i{n}", "audio": str(speech / "arctic_slt" / rows[n]["audio"])} for n in (8, 4, 3, 6, 7)]
    return write_manifest(tmp_path_factory.mktemp("spoken") / "manifest.jsonl", rows)


@pytest.fixture(scope="session")
def spoken_store(spoken, toy_store, tmp_path_factory):
    return vocable.prepare(spoken, toy_store.index.tokenizer, tmp_path_factory.mktemp("store"), device="cpu").folder


@pytest.fixture(scope="session")
def word_store(spoken, spoken_store, tmp_path_factory):
    """The real sentences under a barely trained TASTE."""
    train_taste(spoken_store, folder := tmp_path_factory.mktemp("taste"), {"text.kind": "phones"})
    return vocable.prepare(spoken, folder, tmp_path_factory.mktemp("store"), device="cpu").folder


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    return make_chat_model(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def train_toy(toy_store):
    """Train the micro model on `toy_store`, or on other `data` of its tokenizer."""

    def train(out, settings=None, data=toy_store.folder, **options):
        return train_micro(data, out, {"tokenizer": toy_store.index.tokenizer} | (settings or {}), **options)

    return train
