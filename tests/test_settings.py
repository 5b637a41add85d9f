from dataclasses import asdict
from pathlib import Path

import pytest

from vocable import VocableError
from vocable.configs import PRESETS
from vocable.pipelines.config import CodecRunConfig, HoliTokRunConfig, RunConfig, TasteRunConfig, load_config
from vocable.settings import flatten, read_overrides


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_load(preset):
    config = load_config(preset)
    assert config.recipe == preset.partition("-")[0] or config.layouts.trained


def test_overrides_take_the_type_of_their_field():
    pairs = ["train.lr=1e-3", "language=no", "speech.width=null", "head=Codes", "codes.train_codebooks=true"]
    config = load_config("tiny", read_overrides(pairs))
    assert (config.train.lr, config.language, config.speech.width) == (0.001, "no", None)
    assert (config.head, config.codes.train_codebooks) == ("codes", True)


def test_a_file_builds_on_a_preset_however_it_was_saved(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes("\ufeff# mine\r\nPreset: tiny\r\nTrain:\r\n  Steps: 7\r\nflow.steps: 2\r\ndata:\r\n".encode())
    assert load_config(path) == load_config("tiny", {"train.steps": 7, "flow.steps": 2})


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("train.step=3", "Did you mean 'train.steps'"),
        ("lr=3", "Did you mean 'train.lr'"),
        ("head=flw", "Did you mean 'flow'"),
        ("text.kind=phone", "Did you mean 'phones'"),
        ("text=phones", "group of settings.*text.kind"),
        ("train.steps=many", "train.steps cannot be 'many'"),
        ("train.steps=0", "train.steps must be at least 1"),
        ("train.lr=nan", "train.lr must be"),
        ("train.steps", "key=value"),
        ("backbone=${oc.env:HOME}", "literally"),
        ("layouts.interleaved=0", "No task"),
        ("text.kind=backbone", "from scratch"),
        ("scratch.heads=7", "multiple"),
    ],
)
def test_a_bad_override_is_named(pair, message):
    with pytest.raises(VocableError, match=message):
        load_config("tiny", read_overrides([pair]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: [", "Cannot read"),
        ("- tiny", "key: value"),
        ("preset: tiny\nlanguage: no", "quotes"),
        ("preset: tiny\nhead: flow\nhead: codes", "duplicate"),
        ("preset: tyny", "Did you mean 'tiny'"),
    ],
)
def test_a_bad_file_is_named(text, message, tmp_path):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(VocableError, match=message):
        load_config(tmp_path / "bad.yaml")


def test_the_manual_lists_every_setting():
    docs = Path(__file__).parents[1] / "docs"
    manual = "".join(
        (docs / name).read_text(encoding="utf-8") for name in ("settings.md", "past.md", "taste.md", "holitok.md")
    )
    keys = [
        key for kind in (RunConfig, CodecRunConfig, TasteRunConfig, HoliTokRunConfig) for key in flatten(asdict(kind()))
    ]
    assert [key for key in keys if f"`{key}`" not in manual] == []
