"""Lists of recordings as people save and type them."""

import gzip
import json
import resource
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
import soundfile
from corpus import hum, write_manifest
from layouts import put

import vocable
from vocable import VocableError
from vocable.data.corpus import read_corpus

ROWS = [("wavs/é 1.wav", 'She said "no", twice'), ("wavs/2.wav", "Déjà vu; 2 times")]
CSV = 'audio,text\nwavs/é 1.wav,"She said ""no"", twice"\nwavs/2.wav,Déjà vu; 2 times\n'
JSON = "".join(json.dumps({"audio": name, "text": text}, ensure_ascii=False) + "\n" for name, text in ROWS)


def bare(separator):
    return "".join(f"{name}{separator}{text}\n" for name, text in ROWS)


@pytest.fixture
def read(tmp_path):
    for name, _ in ROWS:
        hum([1])[0].save(tmp_path / name)

    def rows(contents, name="list.txt"):
        found = read_corpus(put(tmp_path / name, contents))
        return [(str(row.audio.path.relative_to(tmp_path)), row.text and " ".join(row.text.split())) for row in found]

    return rows


@pytest.mark.parametrize("clean", [CSV, JSON, bare("|"), "path\tsentence\n" + bare("\t"), CSV.partition("\n")[2]])
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r").rstrip(),
        lambda text: "\n  \n" + text.replace("\n", "  \n\n"),
        lambda text: text.replace("audio", " AUDIO").replace("text", "Text ").replace("path", "Path"),
        lambda text: text.replace("wavs/", "wavs\\\\" if "{" in text else "wavs\\"),
        lambda text: text.replace("wavs/", "C:/Users/Zoë/corpus/wavs/"),
        lambda text: text.replace("é 1", unicodedata.normalize("NFD", "é 1")),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(read, clean, resave):
    assert read(resave(clean)) == ROWS


@pytest.mark.parametrize(
    "saved",
    [
        "Audio,\nMy corpus,\n,\n" + CSV.replace("wavs/2", ",\naudio,text\nwavs/2"),
        'sep=;\nNo.;Text;Audio;\n1;"She said ""no"", twice";wavs/é 1.wav;\n2;"Déjà vu; 2 times";wavs/2.wav;\n',
        '"audio", "text"\n"wavs/é 1.wav", "She said\n""no"",\ntwice"\n"wavs/2.wav", "Déjà vu; 2 times"\n',
        "Audio\n" + bare("|"),
        "[Draft] My corpus\n" + CSV,
        '"wavs/é 1.wav|She said ""no""", twice\nwavs/2.wav|Déjà vu; 2 times,\n',
        bare("||"),
        'My corpus||\n"é 1"|"She said ""no"", twice"|\n2|Déjà vu; 2 times|\n',
        JSON.replace('"text"', '"speaker": null, "duration": 3, "words": [], "text"'),
    ],
)
def test_titles_separators_and_quotes_change_nothing(read, saved):
    assert read(saved) == ROWS


@pytest.mark.parametrize(("header", "separator"), [("audio,text\n", ","), ("audio\ttext\n", "\t"), ("", "|")])
def test_a_quote_that_is_left_open_swallows_no_row(read, header, separator):
    rows = [("wavs/é 1.wav", '"It begins'), ("wavs/2.wav", 'and ends."')]
    assert read(header + "".join(f"{name}{separator}{text}\n" for name, text in rows)) == rows


ROW = '{"id": "a", "audio": "wavs/2.wav"}\n\n'


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (ROW + "{oops", "line 3: .*not valid JSON"),
        (ROW + "[1]", "line 3: .*not a JSON object"),
        (ROW + '{"text": "x"}', "line 3: .*no 'audio'"),
        (ROW + '{"audio": "b.wav", "id": "a"}', "line 3: .*also at .*line 1"),
        (ROW + '{"audio": "b.wav", "text": ["x"]}', "line 3: 'text' must be text"),
        (ROW + '{"audio": "b.wav", "text": "\\ud800"}', "line 3: .*not valid Unicode"),
        (ROW + '{"audio": "b.wav", "words": [[0, "x"]]}', "line 3: 'words' must be"),
        (ROW + '{"audio": "b.wav", "words": [[1, 2, "x"], [0, 1, "y"]]}', "line 3: .*'y'.*out of order"),
        (ROW + '{"audio": "b.wav", "text": "Привет"}', "line 3: .*not English.*--language"),
        (ROW + '{"audio": "b.wav", "language": "no such"}', "line 3: .*no such"),
        (ROW + '{"audio": "https://example.com/b.wav"}', "line 3: .*Download it"),
        ("audio,text\nwavs/2.wav,Well, no\n", "line 2: .*Put quotes"),
        ("audio,text,Text\nwavs/2.wav,a,b\n", "'text' twice"),
        ("audio\toffset\nwavs/2.wav\t1,250\n", "line 2: .*decimals or thousands"),
        ("wavs/2.wav|ann|Hello there\n", "no header. Add one"),
        ("wavs/é 1.wav|Hello.|\nwavs/2.wav|Bye now.|ann\n", "no header. Add one"),
        ("Hello there\n", "no header with the column 'audio'"),
        (CSV.encode("cp1252"), "line 2 is not UTF-8"),
        (CSV.encode("utf-16"), "line 1 is not UTF-8"),
        ("\n\n", "no rows"),
    ],
)
def test_what_cannot_be_read_surely_is_named_by_file_and_line(read, contents, message):
    with pytest.raises(VocableError, match=f"list.txt.*{message}"):
        read(contents)


@pytest.mark.parametrize("text", ["Save it, file, and go.", "path", "Yes."])
@pytest.mark.parametrize("form", ["2|{0}|{0}", "wavs/2.wav|7|{0}", "wavs/2.wav|{0}|7"])
def test_a_transcript_is_taken_neither_for_a_header_nor_for_a_speaker(read, form, text):
    assert read(form.format(text)) == [("wavs/2.wav", text)]


@pytest.mark.parametrize(
    "times", ["start,duration\n{},0.1,0.05", "offset,end\n{},0.1,0.15", "start,end\n{},0.1,00:00.15"]
)
def test_a_stretch_may_be_given_by_its_length_or_its_end(read, tmp_path, times):
    (row,) = read_corpus(put(tmp_path / "m.csv", "audio," + times.format("wavs/2.wav")))
    assert (row.audio.start, row.audio.end) == pytest.approx((0.1, 0.15))


def test_a_row_overrides_the_language_of_its_corpus(tmp_path):
    path = write_manifest(tmp_path / "m.jsonl", [{"audio": "a.wav"}, {"audio": "b.wav", "language": "RU"}])
    assert [row.language for row in read_corpus(path, "fr")] == ["fr", "ru"]


def test_info_reports_every_bad_row_and_counts_the_rest(read, tmp_path, cli):
    put(tmp_path / "junk.wav", "not audio")
    late = {"id": "late", "audio": "wavs/2.wav", "text": "hi", "words": [[9, 10, "hi"]]}
    rows = [{"audio": "junk.wav"}, {"audio": "wavs/2.wav", "speaker": 1}, {"audio": "gone.wav"}, {}, late]
    rows += [{"audio": "wavs/2.wav"}, {"audio": "wavs/2.wav", "offset": 5}]
    status, printed, errors = cli("info", write_manifest(tmp_path / "m.jsonl", rows), "--json")
    facts = json.loads(printed)
    assert (status, facts["utterances"], facts["speakers"], facts["median_seconds"]) == (2, 1, 1, 0.32)
    causes = {1: "damaged", 3: "No such file", 4: "no 'audio'", 5: "starts at 9 s", 6: "also at", 7: "ends before 5 s"}
    for (line, cause), row in zip(causes.items(), facts["bad_rows"], strict=True):
        assert f"line {line}: " in row and cause in row and row in errors


def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    soundfile.write(tmp_path / "long.flac", np.zeros(6 * 3600 * 1000 + 1, np.int16), 1000)
    write_manifest(tmp_path / "rows.jsonl", [{"audio": "long.flac"}, {"audio": "a.wav", "text": "a" * 100_001}])
    put(tmp_path / "bomb.jsonl.gz", gzip.compress(b"{" * 2**24) * 256)  # one line of 4 GB

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    limits = {"rows.jsonl": ["over 6 hours", "over 100,000 characters"], "bomb.jsonl.gz": ["over 4,000,000 characters"]}
    for name, messages in limits.items():
        command = [sys.executable, "-m", "vocable", "info", tmp_path / name]
        done = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)
        assert done.returncode == 2 and all(message in done.stderr for message in messages)


def test_a_missing_extra_is_named_and_is_no_bad_row(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    put(tmp_path / "in" / "a.m4a", b"\0\0\0\x18ftypM4A ")
    with pytest.raises(VocableError, match=r"pip install .*\[media\]"):
        vocable.prepare(tmp_path / "in", "waveform", tmp_path / "store", skip_bad=True)
