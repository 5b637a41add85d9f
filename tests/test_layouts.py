"""Corpora in the layouts that they come in."""

import io
import json
import random
import shutil
import tarfile

import layouts
import pyarrow.parquet
import pytest
import torch
from corpus import write_manifest
from layouts import PARTIAL, WHOLE, put

import vocable
from vocable import VocableError
from vocable.data import manifest
from vocable.data.corpus import read_corpus, read_rows
from vocable.pipelines.evaluate.folder import EvaluationFolder

CLIPS = layouts.make_clips()


def named(layout):
    return layout.__name__


@pytest.fixture(scope="module")
def prepare(toy_store, tmp_path_factory):
    tokenizer = vocable.load_tokenizer(toy_store.index.tokenizer, "cpu")
    return lambda data: vocable.prepare(data, tokenizer, tmp_path_factory.mktemp("store"), align=False)


@pytest.fixture(scope="module")
def expected(prepare, tmp_path_factory):
    return prepare(layouts.ours(tmp_path_factory.mktemp("ours"), CLIPS))


def shard_bytes(store):
    return [path.read_bytes() for path in store.folder.glob("shard-*")]


@pytest.mark.parametrize("layout", WHOLE + PARTIAL, ids=named)
def test_every_layout_gives_the_same_store(layout, prepare, expected, tmp_path):
    store = prepare(data := layout(tmp_path, CLIPS))
    for found, wanted in zip(store, expected, strict=True):
        assert (found.text, found.seconds, found.sound) == (wanted.text, wanted.seconds, wanted.sound)
        assert torch.equal(found.tokens.codes, wanted.tokens.codes)
    if layout in WHOLE:
        assert shard_bytes(store) == shard_bytes(expected)
    facts = vocable.info(data)
    assert (facts["utterances"], facts["with_text"], facts["bad_rows"]) == (20, 20, [])
    assert facts["hours"] == pytest.approx(expected.seconds.sum() / 3600)


@pytest.mark.parametrize("layout", [layouts.kaldi_segments, layouts.webdataset, layouts.parquet], ids=named)
def test_any_rows_can_be_written_as_a_manifest(layout, prepare, expected, tmp_path):
    manifest.write_manifest(path := tmp_path / "new" / "rows.jsonl", read_corpus(layout(tmp_path, CLIPS)))
    assert shard_bytes(prepare(path)) == shard_bytes(expected)


def test_labels_in_samples_or_from_the_recordings_start_become_the_clips_seconds(tmp_path):
    put(layouts.timit(tmp_path / "timit", CLIPS[1:2]) / "DR1/F19/SX00.WRD", "1600 3200 cafe\n3200 8000 one\n")
    (row,) = read_corpus(tmp_path / "timit")
    assert (row.id, row.speaker, row.word_times) == ("F19_SX00", "F19", [(0.1, 0.2), (0.2, 0.5)])
    (past,) = read_corpus(layouts.past(tmp_path, CLIPS[1:2]))
    assert row.phones == past.phones == ((0, 0.1, "h#"), (0.1, 0.2, "w")) and past.characters[4] == (0.08, 0.1, " ")
    cut = json.loads(layouts.lhotse(tmp_path, CLIPS).read_text().splitlines()[1])
    cut["supervisions"][0]["alignment"] = {"word": [["hi", cut["start"] + 0.25, 0.5, None]]}
    words = next(read_corpus(write_manifest(tmp_path / "cuts.jsonl", [cut]))).words
    assert words[0][:2] == pytest.approx((0.25, 0.75))


@pytest.mark.parametrize(
    "command", ["touch {ran} |", "cat wavs/19-7-0000.wav; touch {ran} |", "sox wavs/19-7-0000.wav -t wav - speed 0.9 |"]
)
def test_a_pipe_is_never_run_nor_taken_for_its_plain_file(command, tmp_path):
    put((data := layouts.kaldi(tmp_path, CLIPS[:1])) / "wav.scp", f"19-7-0000 {command.format(ran=tmp_path / 'ran')}")
    assert "wav.scp, line 1: The audio is the output of" in vocable.info(data)["bad_rows"][0]
    assert not (tmp_path / "ran").exists()


def test_vctk_and_mls_give_their_speakers_and_mls_its_language(tmp_path):
    rows = [*read_corpus(layouts.vctk(tmp_path / "vctk", CLIPS[:2]))]
    assert [(row.id, row.speaker, row.audio.path.stem[-4:]) for row in rows] == [
        ("p19_000", "p19", "mic2"),
        ("p19_001", "p19", "mic1"),
    ]
    (row,) = read_corpus(layouts.mls(tmp_path, CLIPS[:1], "mls_german_opus") / "transcripts.txt")
    assert (row.id, row.speaker, row.language) == ("19_7_0000", "19", "de")


def test_vctk_keeps_its_transcripts_when_its_audio_is_linked_from_elsewhere(tmp_path):
    corpus = layouts.vctk(tmp_path / "vctk", CLIPS[:2])
    (audio := corpus / "wav48_silence_trimmed").symlink_to(audio.rename(tmp_path / "disk"))
    assert [(row.id, row.text) for row in read_corpus(corpus)] == [
        ("p19_000", CLIPS[0].text),
        ("p19_001", CLIPS[1].text),
    ]


def test_mls_in_a_folder_of_another_name_takes_the_language_that_is_given(tmp_path):
    for name, language in {"mls_subset": "nl", "mls_ger": "nl", "MLS_Polish": "pl"}.items():
        assert next(read_corpus(layouts.mls(tmp_path, CLIPS[:1], name), "nl")).language == language


@pytest.mark.parametrize("line", ["19_7_0000;red one", '"19_7_0000"\t"red"', "red\t19_7_0000", "19_7_0000\tred\tnote"])
def test_resaved_transcripts_of_mls_are_neither_passed_over_nor_misread(line, tmp_path):
    put((split := layouts.mls(tmp_path, CLIPS[:1])) / "transcripts.txt", line)
    with pytest.raises(VocableError, match=r"line 1: .* a tab"):
        next(read_corpus(split))


def test_an_archive_may_hold_the_recordings_of_its_answers(tmp_path):
    asked, answered = (clip.encoded() for clip in CLIPS[:2])
    rows = [{"question_audio": asked, "answer": "Red.", "answer_audio": each} for each in (answered, None)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    about = json.dumps({"answer": "Red.", "answer_audio": "elsewhere.wav"}).encode()
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, data in {
            "0.wav": asked,
            "0.answer.wav": answered,
            "0.answer.txt": b"Red.",
            "0.json": about,
            "0.txt": b"Which?",
            "1.wav": asked,
            "1.json": about,
        }.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(member, io.BytesIO(data))
    (first, silent), (second, bad) = (read_rows(tmp_path / name) for name in ("a.parquet", "a.tar"))
    for row in (first, second):
        assert (row.audio.contents(), row.answer_audio.contents()) == (asked, answered)
    assert (second.text, second.answers) == ("Which?", ("Red.",))
    assert silent.answer_audio is None and "KEY.answer.wav" in bad.reason


def test_a_folder_that_could_mean_several_things_is_refused(tmp_path):
    shutil.copytree(layouts.librispeech(tmp_path / "a", CLIPS[:1]) / "train-clean-100", tmp_path / "a" / "test-clean")
    (tmp_path / "b").mkdir()
    shutil.copy(layouts.common_voice(tmp_path / "b", CLIPS[:1]), tmp_path / "b" / "dev.tsv")
    (tmp_path / "c").mkdir()
    for name, message in {
        "a": "both train-clean-100 and test-clean",
        "b": "dev.tsv, train.tsv",
        "c": "no rows",
    }.items():
        with pytest.raises(VocableError, match=message):
            vocable.info(tmp_path / name)


@pytest.mark.parametrize(
    ("layout", "name", "contents"),
    [
        (layouts.sidecars, "take 1/noisy.txt", "19-7-0001.aiff\n"),
        (layouts.sidecars, "take 1/lengths.csv", "file,duration\n19-7-0001.aiff,2\n"),
        (layouts.sidecars, "README.txt", "Audio\nby me\n"),
        (layouts.sidecars, "a.spec.pt", "features"),
        (layouts.ljspeech, "wavs.tar.gz", "left over"),
    ],
)
def test_other_files_in_a_folder_change_nothing(layout, name, contents, tmp_path):
    before = vocable.info(layout(tmp_path, CLIPS[:3]))
    put(tmp_path / name, contents)
    assert vocable.info(tmp_path) == before


def test_a_list_in_a_folder_is_never_passed_over_nor_read_beside_its_own_recordings(tmp_path):
    listed = layouts.ours(tmp_path, CLIPS[:2])
    rows = listed.read_text(encoding="utf-8")
    put(listed, rows.replace("}", ",}", 1))
    assert "line 1" in vocable.info(tmp_path)["bad_rows"][0]
    listed.unlink()
    put(tmp_path / "lists" / "all.jsonl", rows.replace("wavs/", "../wavs/"))
    with pytest.raises(VocableError, match="Give that list itself"):
        vocable.info(tmp_path)
    put(tmp_path / "test.jsonl", rows)
    (tmp_path / "train").mkdir()
    with pytest.raises(VocableError, match="both train and test"):
        vocable.info(tmp_path)


@pytest.mark.parametrize(("layout", "pattern"), [(layouts.timit, "*/*/*.WAV"), (layouts.librispeech, "**/*.flac")])
def test_a_pattern_of_recordings_keeps_their_transcripts(layout, pattern, tmp_path):
    rows = [(row.id, row.text, row.speaker) for row in read_corpus(layout(tmp_path, CLIPS))]
    assert [(row.id, row.text, row.speaker) for row in read_corpus(tmp_path / pattern)] == rows


def test_names_in_any_form_of_unicode_or_in_none_are_found(tmp_path):
    CLIPS[0].save((folder := tmp_path / "d\udce9") / "cafe\u0301.wav")
    put(folder / "café.txt", "red")
    assert (
        vocable.info(folder)["with_text"] == len(vocable.prepare(folder, "waveform", tmp_path / "s", align=False)) == 1
    )


def test_a_supervision_in_several_cuts_and_an_id_that_repeats_lose_no_clip(tmp_path):
    cuts = layouts.lhotse(tmp_path, CLIPS[:5])
    put(cuts, cuts.read_bytes() * 2)
    shards = layouts.parquet(tmp_path, [clip._replace(id="7") for clip in CLIPS[:5]])
    assert [len([*read_corpus(data)]) for data in (cuts, shards)] == [5, 5]


def test_an_archive_that_is_cut_short_is_noticed_wherever_it_ends(tmp_path):
    whole = (layouts.webdataset(tmp_path, CLIPS[:4]) / "EN-0.tar").read_bytes()
    for size in (700, 2048, 2100, len(whole) // 2):
        assert "cut short" in vocable.info(put(tmp_path / "cut.tar", whole[:size]))["bad_rows"][-1]


def test_clips_that_are_cut_already_are_not_cut_again(tmp_path):
    row = {"audio": CLIPS[0].save(tmp_path / "a.wav").name, "start": 100, "end": 100.48}
    assert vocable.info(write_manifest(tmp_path / "m.jsonl", [row]))["longest_seconds"] == 0.48


def test_a_model_is_scored_on_an_archive_as_on_its_manifest(run, tmp_path):
    model, data = vocable.load(run, "cpu"), (layout(tmp_path, CLIPS[:4]) for layout in (layouts.ours, layouts.parquet))
    first, second = (vocable.evaluate(model, each, "asr") for each in data)
    assert first == second


def test_an_unfinished_evaluation_within_a_corpus_is_no_part_of_it(tmp_path):
    before, folder = vocable.info(layouts.sidecars(tmp_path, CLIPS[:2])), EvaluationFolder(tmp_path / "out", tmp_path)
    folder.collect(1, lambda _: [(0, folder.save(0, vocable.Audio(torch.ones(800), 16000)))])
    assert vocable.info(tmp_path) == before


def damaged(data, rng):
    bits = [b'"', b"\n", b",", b"|", b"\t", b" ", b"\\", b"-1", b"1e999", b"NaN", b"null", b"[]", b"{}", b"\xff", b"\0"]
    for _ in range(rng.randint(1, 3)):
        # Headers and footers hold most of what there is to get wrong.
        place = rng.choice([rng.randint(0, len(data)), rng.randint(0, 80), max(0, len(data) - rng.randint(0, 900))])
        new = rng.choice([b"", rng.choice(bits), rng.randbytes(rng.randint(1, 4))])
        data = data[:place] + new + data[place + rng.choice([0, len(new), len(new), 9, len(data)]) :]
    return data


@pytest.mark.parametrize("layout", [layouts.ours, *WHOLE, *PARTIAL], ids=named)
def test_a_damaged_corpus_gives_a_report_or_a_clear_error(layout, tmp_path, request):
    data, rng, refusals = layout(tmp_path, CLIPS[:4]), random.Random(0), 0
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    weights = [1 if path.suffix.lower() in (".wav", ".flac", ".aiff") else 8 for path in files]
    for path in rng.choices(files, weights, k=request.config.getoption("--fuzz")):
        whole = path.read_bytes()
        path.write_bytes(damaged(whole, rng))
        try:
            refusals += bool(vocable.info(data)["bad_rows"])
        except VocableError:
            refusals += 1
        path.write_bytes(whole)
    assert refusals
