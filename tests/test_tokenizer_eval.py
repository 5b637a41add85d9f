import json
import math
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from corpus import RATE, hum, make_corpus, read_rows, write_manifest

import vocable
from vocable import VocableError
from vocable.cli import main
from vocable.metrics import probe
from vocable.metrics.abx import abx
from vocable.metrics.dtw import angular_dtw
from vocable.metrics.pesq import pesq_narrow_raw, pesq_wide
from vocable.metrics.pnmi import frame_phones, pnmi, shuffle_labels
from vocable.metrics.si_snr import si_snr, si_snr_windowed
from vocable.metrics.stoi import stoi
from vocable.metrics.triphones import Triphone, TriphoneSample, cut_triphones
from vocable.pipelines import names
from vocable.pipelines.evaluate import round_trip
from vocable.tokenizers import PAST_FILE
from vocable.tokenizers.base import Encoded, Tokenizer, TokenizerSpec
from vocable.tokenizers.holitok.checkpoint import CODEC
from vocable.tokenizers.taste.cosyvoice.checkpoint import VOCODER_FILE
from vocable.unscorable import Unscorable

PROSODY = {"duration_error", "duration_consistency", "pitch_correlation"}
OTHERS = {"visqol", "mos", "speaker_similarity", "emotion_similarity", "probe_wer"}
WAVE_METRICS = {"si_snr", "si_snr_windowed", "pesq_wide", "pesq_narrow_raw", "stoi"}


class Lossless(Tokenizer):
    """Its latents are the samples, and it has no codes."""

    def __init__(self):
        super().__init__("lossless", TokenizerSpec(RATE, 320, 0, 0, 320, streams=False), "lossless")
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, wave, lengths=None):
        frames = torch.nn.functional.pad(wave, (0, -wave.shape[1] % 320)).unflatten(1, (-1, 320))
        return Encoded(None, frames, -(-lengths // 320))

    def decode_padded(self, latents, lengths=None):
        return latents.flatten(1)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Two speakers hum a-b-a and a-c-a, twice each."""
    folder, rows = tmp_path_factory.mktemp("labelled"), []
    for clip in range(8):
        numbers = [0, 1 + clip % 2, 0]
        audio, times = hum(numbers, speaker=clip // 4)
        audio.save(folder / f"{clip}.wav")
        phones = [[*span, "abc"[number]] for span, number in zip(times, numbers, strict=True)]
        row = {"id": str(clip), "audio": str(folder / f"{clip}.wav"), "text": "one two three", "phones": phones}
        rows.append(row | {"speaker": f"speaker-{clip // 4}"})
    return write_manifest(folder / "manifest.jsonl", rows)


@pytest.fixture
def deaf_judge(monkeypatch):
    """In place of Whisper: it misses the last word of hums as they were written, and hears nothing in other sounds."""

    class Recogniser:
        def __init__(self, name, device):
            self.name = name

        def check(self, language):
            pass

        def transcribe(self, audios, language):
            return [
                "one two" if torch.equal(audio.samples, (audio.samples * 2**15).round() / 2**15) else ""
                for audio in audios
            ]

    monkeypatch.setattr("vocable.pretrained.recogniser.Recogniser", Recogniser)


def bursts(seconds):
    """Noise that comes and goes, as speech does."""
    time = np.arange(round(seconds * RATE)) / RATE
    return (0.1 * np.random.default_rng(0).standard_normal(len(time)) * (time % 0.6 < 0.3)).astype(np.float32)


def triphone(number, speaker, phone, degrees, context=("l", "r")):
    angle = math.radians(degrees)
    return Triphone(str(number), speaker, context, phone, np.array([[math.cos(angle), math.sin(angle)]]))


def test_si_snr_ignores_gain_and_offset():
    phase = 2 * np.pi * 100 * np.arange(RATE) / RATE
    reference, estimate = np.sin(phase), np.sin(phase) + 0.1 * np.cos(phase)
    assert si_snr(reference + 1, 3 * estimate - 2) == pytest.approx(20)
    assert si_snr(reference, reference) == pytest.approx(100)


def test_the_papers_si_snr_counts_an_empty_last_window():
    phase = 2 * np.pi * 100 * np.arange(5 * RATE + 1) / RATE
    # Two windows at 20 dB, and one at 0 dB: its one sample is zero.
    estimate = np.sin(phase) + 0.1 * np.sin(2 * phase)
    assert si_snr_windowed(np.sin(phase), estimate, RATE) == pytest.approx(40 / 3, abs=0.01)


def test_a_copy_gets_the_top_of_each_scale_and_noise_lowers_it():
    wave = bursts(2)
    noisy = wave + 0.05 * np.random.default_rng(1).standard_normal(len(wave)).astype(np.float32)
    for metric, top in ((pesq_wide, 4.644), (pesq_narrow_raw, 4.5), (lambda *waves: stoi(*waves, RATE), 1)):
        assert metric(wave, wave) == pytest.approx(top, abs=1e-3)
        assert metric(wave, noisy) < 0.95 * top


def test_pesq_takes_more_bursts_than_its_library_has_room_for():
    wave = bursts(40)
    assert pesq_wide(wave, wave) == pytest.approx(4.644, abs=1e-3)


def test_stoi_declines_a_click_among_silence():
    wave = np.pad(bursts(0.1), RATE)
    with pytest.raises(Unscorable, match=r"less than 0\.4 s"):
        stoi(wave, wave, RATE)


@pytest.mark.parametrize("metric", [si_snr, pesq_wide])
def test_a_silent_resynthesis_gets_no_made_up_score(metric):
    with pytest.raises(Unscorable, match="resynthesis is silent"):
        metric(bursts(1), np.zeros(RATE, np.float32))


def test_a_frame_takes_the_phone_that_overlaps_it_most():
    # The middle of the second frame lies in phone 1, the fourth frame is a tie, and the fifth has no phone.
    times = np.array([[0, 0.14], [0.14, 0.155], [0.155, 0.18], [0.18, 0.35], [0.35, 0.4], [0.59, 0.9]])
    assert frame_phones(times, 6, 10).tolist() == [0, 0, 3, 3, -1, 5]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([[2, 3, 0], [0, 0, 7]], 1),
        ([[1, 2], [3, 6]], 0),
        ([[5, 0], [5, 0], [0, 5], [0, 5]], 0.5),
        ([[89, 11], [11, 89]], 0.5001),  # a binary symmetric channel: 1 - H(0.11)
    ],
)
def test_pnmi(counts, expected):
    assert pnmi(np.array(counts)) == pytest.approx(expected, abs=1e-4)


def test_shuffling_the_table_is_shuffling_the_labels():
    generator = np.random.default_rng(0)
    codes = generator.integers(60, size=600)

    def table(phones):
        return np.bincount(phones * 60 + codes, minlength=360).reshape(6, 60)

    tables = [shuffle_labels(table(codes % 6), generator) for _ in range(50)]
    assert all((tables[0].sum(axis) == table(codes % 6).sum(axis)).all() for axis in (0, 1))
    plain = np.mean([pnmi(table(generator.permutation(codes % 6))) for _ in range(50)])
    assert np.mean([pnmi(each) for each in tables]) == pytest.approx(plain, abs=0.006)


def test_dtw_ignores_pace_and_length_of_vectors():
    east, north, west = np.array([[1.0, 0], [0, 1], [-1, 0]])
    assert angular_dtw(np.stack([east, north]), 5 * np.stack([east, east, north, north])) == 0
    assert angular_dtw(np.stack([east, north, west]), np.stack([east, north])) == pytest.approx(0.5 / 3)


def test_abx_tells_the_phone_from_the_speaker():
    # Each speaker keeps the phones apart, but the second says each as the first says the other.
    cells = [("one", "a", 0), ("one", "b", 90), ("two", "a", 90), ("two", "b", 0)] * 2
    items = [triphone(number, who, phone, angle + number) for number, (who, phone, angle) in enumerate(cells)]
    assert (abx(items, across=False)[0], abx(items, across=True)[0]) == ([0, 0], [1, 1])
    assert abx([replace(item, latents=np.ones((2, 3))) for item in items], across=False)[0] == [0.5, 0.5]


def test_abx_never_compares_an_item_with_itself_or_across_contexts():
    items = [triphone(0, "one", "a", 0), triphone(1, "one", "a", 60), triphone(2, "one", "b", -10)]
    assert abx(items, across=False) == ([0.5], 2)
    with pytest.raises(Unscorable, match="No triphone"):
        abx([*items[:2], replace(items[2], context=("x", "y"))], across=False)


def test_triphones_span_no_pause():
    phones = [(number / 10, (number + 1) / 10, label) for number, label in enumerate(["pau", *"abc", "SIL", *"de"])]
    (item,) = cut_triphones("clip", "one", [*phones, (0.8, 0.9, "f")], np.arange(18)[:, None], 20)
    assert (item.context, item.phone, item.latents[:, 0].tolist()) == (("a", "c"), "b", [2, 3, 4, 5, 6, 7])


def test_the_sample_is_bounded_and_keeps_whole_contexts_in_any_order():
    items = [triphone(number, "one", "ab"[number % 2], 0, (str(number // 20), "r")) for number in range(2000)]

    def kept(order, seed):
        sample = TriphoneSample(seed, size=55)
        for item in order:
            sample.add([item])
        return sample.items()

    assert len(kept(items, 0)) == 50
    assert len({item.context for item in kept(items, 0)}) == 5
    assert kept(items, 0) == kept(items[::-1], 0) != kept(items, 1)


def test_the_command_scores_a_tokenizer(past, labelled, deaf_judge, tmp_path, monkeypatch, capsys):
    def run(*options):
        monkeypatch.setattr(sys, "argv", ["vocable", "eval", past.name, "--data", str(labelled), *options])
        with pytest.raises(SystemExit, match="0"):
            main()
        return capsys.readouterr().out

    result = json.loads(run("--levels", "2", "--out", str(tmp_path), "--device", "cpu", "--json"))
    assert result == json.loads((tmp_path / "evaluation.json").read_text())
    assert result.keys() >= WAVE_METRICS | {"pnmi", "pnmi_shuffled", "abx_within", "abx_across"}
    assert result["left_out"].keys() == OTHERS | {"pitch_correlation"}  # Random weights have no pitch.
    assert not result["skipped"]
    for name in (*WAVE_METRICS, "wer", "pnmi", "abx_across", "duration_error"):
        low, high = result[f"{name}_interval"]
        assert low - 1e-9 <= result[name] <= high + 1e-9 and result[f"{name}_items"] == (2 if "abx" in name else 8)
    assert (result["wer"], result["wer_original"]) == (1, 1 / 3)
    assert result["bit_rate"] == 2 * 50 * math.log2(past.spec.codebook_size)
    assert min(result["encode_speed"], result["decode_speed"]) > 0

    tokens = past.encode([row["audio"] for row in read_rows(labelled)])
    codes = torch.cat([each.codes for each in tokens])
    assert result["codebook_use"] == [len(level.unique()) / past.spec.codebook_size for level in codes.T[:2]]
    rows = read_rows(tmp_path / "utterances.jsonl")
    assert np.mean([row["scores"]["stoi"][0] for row in rows]) == pytest.approx(result["stoi"])
    wanted = past.decode(replace(tokens[3], codes=tokens[3].codes[:, :2])).samples.clamp(-1, 1)
    torch.testing.assert_close(vocable.Audio.load(tmp_path / rows[3]["audio"]).samples, wanted, atol=1e-4, rtol=0)
    assert re.search(
        r"stoi: \S+ \(\S+ to \S+, n=8\)\n.* wer, wer_original: The judge is turned", run("--judge", "none"), re.S
    )


def test_a_tokenizer_without_codes_in_chunks_of_any_size(labelled, monkeypatch):
    result = vocable.evaluate(Lossless(), labelled, judge="none")
    assert (result["si_snr"], result["stoi"], result["abx_within"]) == pytest.approx((100, 1, 0))
    assert result["left_out"].keys() == PROSODY | OTHERS | {"wer", "wer_original", "pnmi", "codebook_use", "bit_rate"}
    monkeypatch.setattr(round_trip, "_CHUNK_SECONDS", 2)
    chunked = vocable.evaluate(Lossless(), labelled, judge="none")
    assert all(chunked[key] == value for key, value in result.items() if not key.endswith("_speed"))


def test_what_the_data_cannot_support_is_counted_or_named(past, labelled, deaf_judge, tmp_path):
    vocable.Audio(np.zeros(RATE), RATE).save(tmp_path / "silent.wav")
    vocable.Audio(bursts(0.1), 44100).save(tmp_path / "short.wav")
    vocable.Audio(np.ones(1), 48000).save(tmp_path / "sample.wav")
    rows = [{"audio": "silent.wav", "phones": [[0, 900, "a"]]}, {"audio": "short.wav"}, {"audio": "sample.wav"}]
    result = vocable.evaluate(past, write_manifest(tmp_path / "m.jsonl", [read_rows(labelled)[0], *rows]))
    json.dumps(result, allow_nan=False)
    assert result["skipped"]["stoi"] == {
        "The recording is silent.": 2,
        "The recording has less than 0.4 s of sound.": 1,
    }
    assert result["skipped"]["pesq_wide"]["The recording is shorter than 0.25 s."] == 1
    assert result["skipped"]["wer"] == {"The row has no 'text'.": 3}
    assert "past the end" in next(iter(result["skipped"]["pnmi"]))
    assert result["left_out"].keys() == OTHERS | {"abx_within", "abx_across", "pitch_correlation"}


def test_without_pesq_the_rest_is_scored(labelled, monkeypatch):
    monkeypatch.setitem(sys.modules, "pesq", None)
    result = vocable.evaluate(Lossless(), labelled, judge="none")
    assert "pip install '.[eval]'" in result["left_out"]["pesq_wide"]
    assert "stoi" in result


def test_a_store_gives_what_needs_no_recording(past, causal_past, labelled, deaf_judge, tmp_path):
    store = vocable.prepare(labelled, past, tmp_path / "store", align=False)
    result = vocable.evaluate(past, store.folder)
    assert result["left_out"].keys() == WAVE_METRICS | PROSODY | OTHERS | {
        "wer_original",
        "pnmi",
        "abx",
        "encode_speed",
    }
    assert result.keys() >= {"wer", "codebook_use", "bit_rate", "decode_speed"}
    with pytest.raises(VocableError, match="another tokenizer"):
        vocable.evaluate(causal_past, store.folder)


def test_mistakes_are_refused_before_any_work(past, labelled, tmp_path):
    out = tmp_path / "out"
    lost = write_manifest(tmp_path / "lost.jsonl", [*read_rows(labelled), {"audio": "gone.wav"}])
    for target, data, options, message in (
        (past, labelled, {"levels": 0}, "--levels from 1 to"),
        (Lossless(), labelled, {"levels": 1}, "no codebooks"),
        (past, labelled, {"task": "tts"}, "no tasks"),
        (past, lost, {}, r"gone\.wav"),
        ("mini", labelled, {}, "one of: .*mimi"),
    ):
        with pytest.raises(VocableError, match=message):
            vocable.evaluate(target, data, out=out, **options)
    assert not out.exists()

    vocable.evaluate(Lossless(), labelled, out=out, judge="none")
    with pytest.raises(VocableError, match="is an input"):
        vocable.evaluate(past, write_manifest(tmp_path / "again.jsonl", [{"audio": "out/audio/00001.wav"}]), out=out)


def test_names_of_tokenizers_and_of_models(tmp_path, monkeypatch):
    def fetch(source, filename):
        if source != "someone/codec":
            raise VocableError("Not found.")

    monkeypatch.setattr(names, "fetch", fetch)
    assert not any(map(names.is_tokenizer, [tmp_path, "someone/model"]))
    (tmp_path / "config.json").touch()
    assert all(map(names.is_tokenizer, [tmp_path, "someone/codec", "mimi", "slprl/PAST", "mine.th"]))


@pytest.mark.parametrize("file", [PAST_FILE, CODEC, Path(VOCODER_FILE).name])
def test_a_folder_of_the_authors_files_is_a_tokenizer_and_no_corpus(file, tmp_path):
    (tmp_path / file).touch()
    with patch("vocable.tokenizers.load_tokenizer", return_value=Lossless()):
        assert vocable.info(tmp_path)["kind"] == "tokenizer"


def test_a_silent_resynthesis_gets_the_worst_scores(labelled, monkeypatch):
    monkeypatch.setattr(Lossless, "decode_padded", lambda self, latents, lengths: 0 * latents.flatten(1))
    result = vocable.evaluate(Lossless(), labelled, judge=["none", "speaker=py:own_parts.Spectrum"])
    assert [result[name] for name in ("si_snr", "pesq_wide", "stoi", "speaker_similarity")] == [-100, 1, 0, 0]
    assert not result["skipped"]


def test_a_refused_clip_counts_as_silence_and_a_missing_aligner_is_named(labelled, deaf_judge, monkeypatch):
    def refuse(*_):
        raise VocableError("Not this one.")

    tokenizer, rows = Lossless(), read_rows(labelled)
    encode, odd = tokenizer.encode, vocable.Audio.load(rows[0]["audio"]).samples
    tokenizer.encode = lambda clips, texts: refuse() if any(odd.equal(c.samples) for c in clips) else encode(clips)
    monkeypatch.setattr("vocable.pretrained.sound_judges.load_aligner", refuse)
    result = vocable.evaluate(tokenizer, labelled)
    assert (result["refused"], result["stoi"]) == (2, pytest.approx(0.75))
    assert result["left_out"]["duration_error"] == "The judge is missing. Not this one."


def test_a_finished_evaluation_decodes_nothing_until_a_recording_changes(past, labelled, tmp_path):
    shutil.copy(read_rows(labelled)[0]["audio"], tmp_path / "own.wav")
    data = write_manifest(
        tmp_path / "m.jsonl", [*read_rows(labelled)[1:], read_rows(labelled)[0] | {"audio": "own.wav"}]
    )
    first = vocable.evaluate(past, data, out=tmp_path / "out", judge="none")
    with patch.object(past, "decode", None):
        assert vocable.evaluate(past, data, out=tmp_path / "out", judge="none") == first
    hum([3, 3, 3])[0].save(tmp_path / "own.wav")
    assert vocable.evaluate(past, data, out=tmp_path / "out", judge="none")["stoi"] != first["stoi"]


def test_the_probe_learns_words_from_tokens_that_hold_them_and_not_from_others(manifest, tmp_path, monkeypatch):
    class Spectra(Lossless):
        gain = 1

        def forward(self, wave, lengths=None):
            _, frames, steps = super().forward(wave, lengths)
            return Encoded(None, self.gain * torch.fft.fft(frames).abs().sqrt(), steps)

    monkeypatch.setattr(probe, "_WIDTH", 32)
    monkeypatch.setattr(probe, "_LEARNING_RATE", 0.03)
    monkeypatch.setattr(probe, "_STEPS", (200, 200))
    test = make_corpus(tmp_path, clips=4, seed=1)
    clear = vocable.evaluate(Spectra(), test, judge="none", probe=manifest)["probe_cer"]
    Spectra.gain = 0
    assert clear < 0.25 < vocable.evaluate(Spectra(), test, judge="none", probe=manifest)["probe_cer"]
    with pytest.raises(VocableError, match="learnt from"):
        vocable.evaluate(Spectra(), manifest, probe=manifest)
