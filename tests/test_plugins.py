"""Users' own tokenizers and heads. The example tokenizer also takes every test in test_tokenizers.py."""

import json
import sys
from pathlib import Path

import pytest
import torch
from corpus import hum, micro_arguments, train_micro
from transformers import EncodecModel

import vocable
from vocable import VocableError, plugins
from vocable.tokenizers import FrameTokenizer, TokenizerSpec

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def unmet(tmp_path, monkeypatch):
    """The name of a head whose module nobody has chosen yet."""
    (tmp_path / "my_head.py").write_text((EXAMPLES / "laplace.py").read_text())
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_typed", set())
    yield "py:my_head.LaplaceHead"
    sys.modules.pop("my_head", None)


def test_the_example_is_short_and_gives_encodecs_own_codes_and_sound(encodec):
    assert len((EXAMPLES / "encodec.py").read_text().splitlines()) < 60
    reference, wave = EncodecModel.from_pretrained(encodec.source), hum([1, 2])[0].mono(24000)[: 40 * 320]
    tokens = encodec.encode(vocable.Audio(wave, 24000))
    with torch.no_grad():
        codes = reference.encode(wave[None, None], bandwidth=1.5).audio_codes[:, :, :4]
        assert torch.equal(tokens.codes, codes[0, 0].T)
        torch.testing.assert_close(encodec.decode(tokens).samples, reference.decode(codes, [None])[0][0])


def test_a_model_trains_on_a_plugged_in_tokenizer(encodec, manifest, tmp_path):
    train_micro(manifest, tmp_path, {"tokenizer": encodec.name, "head": "codes", "speech.width": 8, "train.steps": 1})
    assert vocable.load(tmp_path, "cpu").speak("red").sample_rate == 24000


class Samples(FrameTokenizer):
    def __init__(self, name):
        super().__init__(name, TokenizerSpec(16000, 1, 0, 0, 1, streams=False), "samples")

    def _encode_rows(self, wave, lengths):
        return None, wave[:, :, None]

    def _decode_rows(self, latents, lengths):
        return latents[:, :, 0]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_tokenizer_needs_no_weights(precision):
    tokenizer, clip = vocable.load_tokenizer(f"py:{__name__}.Samples", "cpu", precision), hum([1])[0]
    assert torch.equal(tokenizer.decode(tokenizer.encode(clip)).samples[0], clip.mono(16000))


def test_a_saved_model_imports_only_what_its_user_has_chosen(unmet, cli, toy_store, monkeypatch):
    settings = {"tokenizer": toy_store.index.tokenizer, "head": unmet}
    status, out, errors = cli(*micro_arguments(toy_store.folder, "run", settings))
    assert not status and json.loads(out)["l1"] > 0, errors
    del sys.modules["my_head"]
    plugins._typed.clear()
    with pytest.raises(VocableError, match="VOCABLE_PLUGINS=my_head"):
        vocable.load("run", "cpu")
    assert "my_head" not in sys.modules
    monkeypatch.setenv("VOCABLE_PLUGINS", "other, my_head")
    assert vocable.load("run", "cpu").speak("red").seconds > 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("py:os.system", "no class 'system'"),
        ("py:pathlib.Path", "subclass of .*Tokenizer"),
        ("py:transformers.EncodecConfig2", "no class"),
        ("py:Codec", "py:module.Class"),
        ("py:nowhere.Codec", "PYTHONPATH"),
    ],
)
def test_a_name_that_is_no_tokenizer_is_refused(name, message, monkeypatch):
    monkeypatch.setenv("VOCABLE_PLUGINS", "nowhere")
    with pytest.raises(VocableError, match=message):
        vocable.load_tokenizer(name)
