"""Comparing tokenizers and runs. The models are barely trained: these check fairness and bookkeeping."""

import base64
import csv
import io
import json
import re
import shutil
from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
import soundfile
from corpus import MICRO, read_rows, write_manifest
from own_parts import HUM_JUDGE

import vocable
from vocable import VocableError
from vocable.pipelines.compare.table import COLUMNS, _add_column
from vocable.pipelines.lm_recipe import LanguageModelRecipe
from vocable.settings import flatten

SETTINGS = flatten(MICRO) | {"layouts.asr": 1, "train.steps": 3, "train.samples": 0, "train.batch_seconds": 2}


@pytest.fixture(scope="module")
def options(toy_store, holitok, manifest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    shutil.copytree(toy_store.index.tokenizer, odd := folder / "=<i>a|b")
    chosen = {"tokenizers": f"{odd}:codes, {holitok.name}", "seeds": [0, 1], "overrides": SETTINGS, "judge": HUM_JUDGE}
    return {"config": "compare-tiny", "data": manifest, "out": folder / "out", "device": "cpu"} | chosen


@pytest.fixture(scope="module")
def batches(options):
    """Run the comparison, and give the ids of each training batch."""
    seen, make = [], LanguageModelRecipe.batch

    def watch(recipe, picks, step, stage):
        seen.extend([[recipe.data.training[0].store[pick.row].id for pick in picks]] if step else [])
        return make(recipe, picks, step, stage)

    with patch.object(LanguageModelRecipe, "batch", watch), patch("vocable.pipelines.compare.split._SHARE", 0.25):
        vocable.compare(**options)
        yield seen


@pytest.fixture(scope="module")
def result(options, batches):
    return json.loads((options["out"] / "comparison.json").read_text())


def test_every_tokenizer_hears_the_same_batches_and_never_the_test(options, batches, result):
    held_out = {row["id"] for row in read_rows(options["out"] / "data/test.jsonl")}
    assert len(batches) == 12 and batches[:6] == batches[6:] and batches[:3] != batches[3:6]
    assert len(held_out) == result["utterances"] == 4 and held_out.isdisjoint(
        each for batch in batches for each in batch
    )
    first, second = result["systems"]
    assert (first["head"], second["head"], second["bit_rate"]) == ("codes", "flow", None)
    seconds = {row["id"]: row["words"][-1][1] for row in read_rows(options["data"])}
    hours = sum(seconds[each] for batch in batches[:6] for each in batch) / 2 / 3600
    assert [first["hours_seen"], second["hours_seen"]] == pytest.approx([hours, hours], rel=1e-4)
    speakers = Counter(row["speaker"] for row in read_rows(options["out"] / "data/test.jsonl"))
    assert all(count % 2 == 0 for count in speakers.values())
    assert all(first[key] > 0 for key in ("training_seconds", "positions", "resynthesis_wer", "asr_cer"))
    assert not [key for key in first if "loss" in key or "score" in key]


def test_a_figure_is_the_mean_over_seeds(options, result):
    rates = [
        vocable.evaluate(run, options["out"] / "data/test.jsonl", "asr")["cer"] for run in result["systems"][1]["runs"]
    ]
    assert result["systems"][1]["asr_cer"] == pytest.approx(np.mean(rates))


def test_run_again_it_trains_and_speaks_nothing(options, batches, result):
    with patch("vocable.pipelines.model.base.Model.generate", None):
        assert vocable.compare(**options) == result
    assert len(batches) == 12
    before = (data := options["out"] / "data/train.jsonl").read_bytes()
    with pytest.raises(VocableError, match="began on other data"):
        vocable.compare(**options | {"data": data})
    assert data.read_bytes() == before


def test_the_report_needs_no_other_file_and_names_stay_text(options, result):
    page, markdown, table = (
        (options["out"] / name).read_text() for name in ("report.html", "comparison.md", "comparison.csv")
    )
    assert "<i>" not in page and "&lt;i&gt;" in page and page.count("<svg") == 4
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 8 and all(each.startswith("data:audio/mpeg;base64,") for each in sources)
    assert len(soundfile.read(io.BytesIO(base64.b64decode(sources[0].partition(",")[2])))[0])
    rates = np.array(re.findall(r"<small>(\d+)%", page), float).reshape(4, 2).sum(1)
    assert (np.diff(rates) <= 1).all()
    assert markdown.startswith(r"|  | =\<i\>a\|b:codes | model.pt |")
    first, _ = csv.DictReader(io.StringIO(table))
    assert (first["name"], float(first["tts_wer"])) == ("'=<i>a|b:codes", result["systems"][0]["tts_wer"])


def test_noise_is_judged_item_by_item_and_seed_by_seed():
    def marks(*errors):
        rows = [{"best": [], "within_noise": []} for _ in errors]
        _add_column(COLUMNS[0], rows, [np.stack([own, np.full_like(own, 100)]) for own in errors])
        return [(len(row["best"]), len(row["within_noise"])) for row in rows]

    rng = np.random.default_rng(0)
    errors = rng.uniform(0, 100, (1, 50))
    # A steady gap is real though the intervals overlap. A gap that one seed alone makes is not.
    assert marks(errors, errors + 1, errors[:, ::-1] + 1) == [(1, 0), (0, 0), (0, 1)]
    assert marks(errors + np.array([[0], [4]]), errors + np.array([[3], [3]])) == [(1, 0), (0, 1)]
    alike = [marks(*(errors + rng.normal(0, 3, (2, 1)) for _ in "ab")) for _ in range(100)]
    assert sum((0, 0) in each for each in alike) <= 5


def test_finished_runs_are_compared_from_the_command_line(cli, options, result, run):
    judges = [f"--judge={each}" for each in HUM_JUDGE]
    status, out, errors = cli(
        "compare", run, result["systems"][0]["runs"][0], "--data", result["test"], "--out", "o", *judges
    )
    assert not status, errors
    assert "| TTS WER |" in out and "differ in their hours" in out and "With one seed" in out


def test_a_tokenizer_of_words_takes_its_own_layout_on_the_same_backbone(
    word_store, spoken, toy_store, chat_model, tmp_path
):
    tokenizers = [vocable.Store(word_store).index.tokenizer, toy_store.index.tokenizer]
    rows, settings = read_rows(spoken), SETTINGS | {"text.source": chat_model, "layouts.asr": 0, "max_seconds": 9}
    data, test = (
        write_manifest(tmp_path / "a.jsonl", rows[:1]),
        write_manifest(tmp_path / "b.jsonl", [rows[0] | {"audio": rows[1]["audio"], "text": rows[1]["text"]}]),
    )
    result = vocable.compare(
        "compare-tiny", data, tmp_path / "out", test=test, tokenizers=tokenizers, overrides=settings, judge=HUM_JUDGE
    )
    assert [system["layouts"] for system in result["systems"]] == [["aligned"], ["interleaved"]]
    assert "measures its decoder" in result["notes"][1] and len(result["notes"]) == 2
    assert result["systems"][0].keys().isdisjoint({"asr_wer", "tts_runaway"})


def test_every_combination_is_checked_before_any_work(options, holitok, toy_store, manifest, tmp_path):
    good = toy_store.index.tokenizer
    for change, message in (
        ({"tokenizers": [good, f"{holitok.name}:codes"]}, r"model\.pt:codes.*no codes"),
        ({"tokenizers": [good, f"{good}:flw"]}, "Did you mean 'flow'"),
        ({"tokenizers": [good, f"{good}:FLOW"]}, "the same as"),
        ({"tokenizers": [good, "mini"]}, "Did you mean 'mimi'"),
        ({"overrides": SETTINGS | {"tokenizer": "mimi"}}, "Leave out tokenizer="),
        ({"config": "past-tiny", "overrides": {}}, "language model"),
        ({"test": manifest}, "line 1: .* is in"),
        ({"data": toy_store.folder}, "Give its manifest"),
        ({"judge": "none"}, "judge of words"),
        ({"judge": [*HUM_JUDGE, "text=./nowhere"], "overrides": SETTINGS | {"layouts.speech": 1}}, "text judge"),
    ):
        with pytest.raises(VocableError, match=message):
            vocable.compare(**options | {"out": tmp_path / "out", "tokenizers": [good]} | change)
        assert not (tmp_path / "out").exists()
