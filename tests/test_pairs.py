"""The paired benchmarks: their layouts, their averages, and the scores behind them."""

import numpy as np
import pytest
from corpus import hum

import vocable
from vocable import Audio, VocableError
from vocable.data.pairs import read_contrasts
from vocable.pipelines.model.results import Score

# Each file's name ends in the score that it is to get.
GOLD = """filename,id,voice,word,phones,frequency,length,correct
a9,1,A,brick,b r i k,5,4,1
b1,1,A,blick,b l i k,,4,0
c1,1,B,blick,b l i k,,4,0
d1,1,B,brick,b r i k,5,4,1
e2,2,A,oar,o r,0,2,1
f3,2,A,oal,o l,,2,0
"""
BLIMP = """filename,id,voice,type,subtype,transcription,correct
a9,1,A,island,x,"Yes, he is.",1
b1,1,A,island,x,He are.,0
c1,1,A,binding,y,She is.,1
d2,1,A,binding,y,She are.,0
"""


@pytest.fixture(scope="module")
def model(train_toy, tmp_path_factory):
    train_toy(folder := tmp_path_factory.mktemp("run"), {"layouts": {"interleaved": 0, "speech": 1}})
    return vocable.load(folder, "cpu")


@pytest.fixture
def by_length(model, monkeypatch):
    monkeypatch.setattr(model, "plausibility", lambda sounds: [Score(None, sound.seconds) for sound in sounds])
    return model


def lay_out(folder, names, gold=None):
    for name in names:
        Audio(np.ones(100 * int(name[-1])), 16000).save(folder / f"{name}.wav")
    if gold:
        (folder / "gold.csv").write_text(gold)
    return folder


def figures(result):
    return {key: value for key, value in result.items() if f"{key}_items" in result}


def test_swuggy_averages_over_voices_and_then_over_words(by_length, tmp_path):
    lay_out(tmp_path / "dev", ["a9", "b1", "c1", "d1", "e2", "f3"], GOLD)
    result = vocable.evaluate(by_length, tmp_path, "sWUGGY")
    first = dict.fromkeys(("accuracy_frequency_6-20", "accuracy_in_vocabulary", "accuracy_length_4"), 0.75)
    assert figures(result) == {"accuracy": 0.375, "accuracy_frequency_oov": 0, "accuracy_length_2": 0} | first
    assert (result["accuracy_items"], result["accuracy_interval"]) == (2, [0, 0.75])


def test_sblimp_pairs_rows_in_order_and_reports_each_type(by_length, tmp_path):
    result = vocable.evaluate(by_length, lay_out(tmp_path, ["a9", "b1", "c1", "d2"], BLIMP), "sblimp")
    assert figures(result) == {"accuracy": 0.5, "accuracy_island": 1, "accuracy_binding": 0}
    header, a, b, c, d = BLIMP.splitlines(keepends=True)
    assert vocable.evaluate(by_length, lay_out(tmp_path, [], header + a + d + c + b), "sblimp") == result


def test_salmon_takes_the_first_file_of_each_number(by_length, tmp_path):
    lay_out(
        tmp_path,
        ["rir/sample_1_09", "rir/sample_1_11", "rir/sample_10_01", "rir/sample_10_12", "bg/s_1_02", "bg/s_1_11"],
    )
    (tmp_path / "rir/._sample_1_09.wav").touch()
    assert figures(vocable.evaluate(by_length, tmp_path, "salmon")) == {
        "accuracy": 2 / 3,
        "accuracy_bg": 1,
        "accuracy_rir": 0.5,
    }


@pytest.mark.parametrize(("task", "mark"), [("storycloze", "_"), ("sblimp", "+")])
def test_numbered_files_pair_up_by_their_numbers(by_length, tmp_path, task, mark):
    lay_out(tmp_path, [f"{number}{mark}x{score}" for number, score in zip(range(8, 12), "9152", strict=True)])
    assert figures(vocable.evaluate(by_length, tmp_path, task)) == {"accuracy": 1}


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace(",", ";").replace("\n", "\r\n"),
        lambda text: "Gold table,,\n\n" + text.replace("filename", " FileName").replace("e2", ",,,\ne2.wav"),
        lambda text: text.replace(",", "\t").replace("\t1\n", "\tTRUE\n").replace("\t5\t", "\t5.0\t"),
    ],
)
def test_a_resaved_gold_table_reads_the_same(tmp_path, resave):
    clean = read_contrasts("swuggy", lay_out(tmp_path, [], GOLD))
    assert read_contrasts("swuggy", lay_out(tmp_path, [], resave(GOLD))) == clean


@pytest.mark.parametrize(
    ("task", "names", "gold", "message"),
    [
        ("swuggy", [], GOLD.replace("voice", "speaker"), "no header with"),
        ("swuggy", [], GOLD.replace("2,0\n", "2,1\n"), "row 6: The id 2"),
        ("swuggy", [], GOLD.replace("2,0\n", "2,no\n"), "row 7: 'correct'"),
        ("swuggy", [], GOLD, r"no audio file .*a9\.wav"),
        ("sblimp", [], BLIMP.replace('"', ""), "row 2: The row has more"),
        ("salmon", ["bg/sample_1_1"], None, "1 recordings of the pair 1"),
        ("storycloze", ["0_a1", "2_a1", "3_a1", "4_a1"], None, "0_a1.wav has no partner"),
        ("storycloze", [], None, "no pairs"),
    ],
)
def test_a_broken_layout_is_named(model, tmp_path, task, names, gold, message):
    with pytest.raises(VocableError, match=message):
        vocable.evaluate(model, lay_out(tmp_path, names, gold), task)


def test_a_batch_scores_as_its_recordings_alone_and_a_refused_pair_is_wrong(model, tmp_path):
    clips = [hum([1, 2])[0], hum([0])[0], hum([3] * 10)[0], hum([0])[0]]
    alone = [model.score(clip).speech for clip in clips[:2]]
    assert [score.speech for score in model.plausibility(clips[:2])] == pytest.approx(alone, rel=1e-4)
    for number, clip in enumerate(clips):
        clip.save(tmp_path / f"{number}_story.wav")
    result = vocable.evaluate(model, tmp_path, "storycloze")
    assert (result["accuracy"], result["refused"]) == ((alone[0] > alone[1]) / 2, 1)
