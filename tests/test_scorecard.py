"""A model's evaluation: its tasks, its judges, and resuming."""

import math
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch
from corpus import hum, read_rows, write_manifest
from own_parts import HUM_JUDGE, HumJudge
from transformers import AutoModelForCausalLM, AutoTokenizer, Wav2Vec2FeatureExtractor, WavLMConfig
from transformers import WavLMForSequenceClassification as Classifier
from transformers import WavLMForXVector as Verifier

import vocable
from vocable import Audio, VocableError
from vocable.errors import Unavailable
from vocable.metrics.endings import is_cut_off, repeated_pairs
from vocable.pipelines.evaluate import judges, speech
from vocable.pipelines.evaluate.judges import Judges

CPU = torch.device("cpu")
WITH_SPEAKER = [*HUM_JUDGE, "speaker=py:own_parts.Spectrum"]


@pytest.fixture(scope="module")
def model(train_toy, tmp_path_factory):
    train_toy(folder := tmp_path_factory.mktemp("run"), {"layouts": {"interleaved": 0, "tts": 1, "speech": 1}})
    return vocable.load(folder, "cpu")


@pytest.mark.parametrize(
    ("heard", "expected"),
    [("abcde", False), ("abcd", True), ("axc", True), ("", True), ("abde", False), ("vwxyz", False), ("bcde", False)],
)
def test_speech_is_cut_off_if_it_lacks_the_last_fifth(heard, expected):
    assert is_cut_off([*"abcde"], [*heard]) == expected


def test_repeated_pairs():
    assert (repeated_pairs([*"ababa"]), repeated_pairs([*"abc"]), repeated_pairs([])) == ((2, 4), (0, 2), (0, 0))


def test_every_figure_is_the_ratio_of_its_rows_sums(model, manifest, tmp_path):
    result = vocable.evaluate(model, manifest, out=tmp_path, judge=WITH_SPEAKER)
    rows = read_rows(tmp_path / "utterances.jsonl")
    assert result["judges"] == {"words": "py:own_parts.HumJudge", "speaker": "py:own_parts.Spectrum"}
    assert result["runaway"] == np.mean([row["stop_reason"] == "length" for row in rows])
    for name in ("wer", "runaway", "cut_off", "speaker_similarity"):
        top, bottom = np.sum([row["scores"][name] for row in rows], 0)
        low, high = result[f"{name}_interval"]
        assert low <= result[name] <= high and (result[name], result[f"{name}_items"]) == (
            pytest.approx(top / bottom),
            12,
        )


def test_an_interrupted_evaluation_resumes_and_another_job_starts_afresh(model, manifest, tmp_path, monkeypatch):
    whole, asked, speak = vocable.evaluate(model, manifest, judge=HUM_JUDGE), [], model.speak

    def speak_twice(texts, *arguments, **options):
        asked.append(len(texts))
        return sys.exit() if len(asked) == 3 else speak(texts, *arguments, **options)

    monkeypatch.setattr(speech, "CHUNK", 5)
    monkeypatch.setattr(model, "speak", speak_twice)
    with pytest.raises(SystemExit):
        vocable.evaluate(model, manifest, out=tmp_path, judge=HUM_JUDGE)
    progress = tmp_path / "progress.jsonl"
    progress.write_bytes(progress.read_bytes()[:-9])  # as a kill would leave it
    assert vocable.evaluate(model, manifest, out=tmp_path, judge=HUM_JUDGE) == whole
    assert vocable.evaluate(model, manifest, out=tmp_path, judge=HUM_JUDGE) == whole
    assert asked == [5, 5, 2, 3]
    with patch.object(model.lm.stop, "bias", torch.nn.Parameter(model.lm.stop.bias + 9)):
        assert vocable.evaluate(model, manifest, out=tmp_path, judge=HUM_JUDGE)["runaway"] == 0
    assert asked[4:] == [5, 5, 2]
    asked[:] = [0, 0]
    with pytest.raises(SystemExit):
        vocable.evaluate(model, manifest, out=tmp_path, judge=HUM_JUDGE, seed=1)
    assert sorted(file.name for file in tmp_path.rglob("*.*")) == [".vocable-evaluation", "progress.jsonl"]


def test_a_voice_that_the_model_was_not_given_is_not_judged(model, manifest, tmp_path):
    rows = [row | {"audio": str(manifest.parent / row["audio"])} for row in read_rows(manifest)[:3]]
    result = vocable.evaluate(model, write_manifest(tmp_path / "m.jsonl", rows), judge=WITH_SPEAKER)
    assert (result["speaker_similarity_items"], [*result["skipped"]["speaker_similarity"].values()]) == (2, [1])


def test_a_seed_tts_list_gives_the_prompts_and_a_failure_counts_as_silence(model, tmp_path):
    (tmp_path / "prompt-wavs").mkdir()
    hum([0, 2])[0].save(tmp_path / "prompt-wavs/a.wav")
    Audio(np.zeros(8000), 16000).save(tmp_path / "silent.wav")
    lines = [
        "u1|one red|prompt-wavs\\a.wav|red one|wavs/u1.wav",
        "",
        "u2 | one | silent.wav | red",
        "u3|one red|prompt-wavs/a.wav|jazz",
    ]
    (meta := tmp_path / "meta.lst").write_text("\r\n".join(lines), encoding="utf-8-sig")
    result = vocable.evaluate(model, meta, out=tmp_path / "out", judge=WITH_SPEAKER)
    first, _, third = read_rows(tmp_path / "out/utterances.jsonl")
    expected = model.speak("red one", model.voice(tmp_path / "prompt-wavs/a.wav", "one red"))
    torch.testing.assert_close(
        Audio.load(tmp_path / "out" / first["audio"]).samples, expected.samples.clamp(-1, 1), atol=1e-3, rtol=0
    )
    assert result["refused"] == 2
    assert third["scores"] == {"wer": [1, 1], "runaway": [0, 1], "cut_off": [1, 1], "speaker_similarity": [0, 1]}
    meta.write_text("u1|one|prompt-wavs/a.wav|red | one.")
    with pytest.raises(VocableError, match="line 1"):
        vocable.evaluate(model, meta)


@pytest.mark.parametrize(
    ("task", "method"), [("tts", "read"), ("continue", "continue_speech"), ("storycloze", "plausibility")]
)
def test_a_part_that_cannot_be_had_is_not_the_models_failure(model, manifest, tmp_path, task, method):
    for number in (0, 1):
        hum([number])[0].save(tmp_path / f"{number}_story.wav")
    data, judge = tmp_path if task == "storycloze" else manifest, [*HUM_JUDGE, "text=py:own_parts.Counting"]
    with patch.object(model, method, side_effect=Unavailable("No network.")), pytest.raises(Unavailable):
        vocable.evaluate(model, data, task, judge=judge)


def test_a_continuations_perplexity_is_over_all_its_tokens(model, manifest, tmp_path):
    few = write_manifest(tmp_path / "m.jsonl", [{"audio": str(manifest.with_name(f"{n}.wav"))} for n in (1, 2)])
    result = vocable.evaluate(
        model, few, "continue", tmp_path / "out", judge=[*HUM_JUDGE, "text=py:own_parts.Counting"]
    )
    heard = [row["heard"] for row in read_rows(tmp_path / "out/utterances.jsonl")]
    assert result["perplexity"] == pytest.approx(math.exp(len("".join(heard)) / len(" ".join(heard).split())))
    assert result["repetition"] > 0.5


def test_the_text_judge_gives_the_models_own_loss(chat_model):
    judge, tokenizer = Judges({"text": chat_model}, CPU)["text"], AutoTokenizer.from_pretrained(chat_model)
    before, ids = [tokenizer.eos_token_id, *tokenizer.encode("It is")], tokenizer.encode(" there now")
    loss = AutoModelForCausalLM.from_pretrained(chat_model)(
        torch.tensor([before + ids]), labels=torch.tensor([[-100] * len(before) + ids])
    ).loss
    assert judge("It is", "there now") == (pytest.approx(loss.item() * len(ids), rel=1e-4), len(ids))
    assert judge("It is", " ") == (pytest.approx(8 * math.log(len(tokenizer))), 8)


@pytest.mark.parametrize(("role", "kind"), [("speaker", Verifier), ("emotion", Classifier)])
def test_similarity_is_the_cosine_of_the_models_own_vectors(role, kind, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    network = kind(WavLMConfig(**sizes, conv_dim=[8] * 7, tdnn_dim=[8] * 5, initializer_range=0.5)).eval()
    network.save_pretrained(tmp_path)
    (extractor := Wav2Vec2FeatureExtractor()).save_pretrained(tmp_path)
    sounds, vectors = [hum([0, 1])[0], hum([3, 2])[0]], []
    network.classifier.register_forward_pre_hook(lambda _, inputs: vectors.append(inputs[0].detach()))
    for sound in sounds:
        network(**extractor(sound.samples[0].numpy(), sampling_rate=16000, return_tensors="pt"))
    panel = Judges({role: str(tmp_path)}, CPU)
    assert panel.similarity(role, *sounds) == pytest.approx(float(torch.cosine_similarity(*vectors)), abs=1e-5)
    assert abs(panel.similarity(role, sounds[0], Audio(sounds[0].samples[:, :100], 16000))) <= 1


def test_the_judges_of_quality_rank_clean_over_noisy_over_other_speech(request, capfd):
    first, other = (
        Audio.load(path) for path in sorted(request.getfixturevalue("speech").glob("lossless_16k/audio/*"))[::39]
    )
    clean, other = (Audio(each.samples[:, :32000], 16000) for each in (first, other))
    noisy = Audio(
        clean.samples + 0.3 * clean.samples.std() * torch.randn(1, 32000, generator=torch.Generator().manual_seed(0)),
        16000,
    )
    panel = Judges({"mos": "distillmos", "visqol": "visqol-python"}, CPU)
    assert 5 > panel.mos(clean) > panel.mos(noisy) + 0.5 > 1.5
    assert panel["visqol"](clean, clean) > panel["visqol"](clean, noisy) > panel["visqol"](clean, other)
    assert not capfd.readouterr().out


@pytest.mark.parametrize("samples", [1, 9000, 120_000])
def test_the_predicted_mos_is_the_librarys_own(samples):
    library = pytest.importorskip("distillmos")
    wave = torch.randn(1, samples, generator=torch.Generator().manual_seed(0)) / 10
    with torch.no_grad():
        expected = float(library.ConvTransformerSQAModel().eval()(wave))
    assert Judges({"mos": "distillmos"}, CPU).mos(Audio(wave, 16000)) == pytest.approx(expected, abs=1e-5)


def test_a_default_judge_may_be_missing_and_a_named_one_may_not(model, manifest, monkeypatch):
    monkeypatch.setitem(judges.DEFAULTS, "mos", "distillmos")
    monkeypatch.setitem(sys.modules, "distillmos", None)
    result = vocable.evaluate(model, manifest, judge=f"py:own_parts.{HumJudge.__name__}")
    assert "missing" in result["left_out"]["mos"] and "pip install '.[eval]'" in result["left_out"]["mos"]
    assert "mos" not in result["judges"] and "wer" in result
    for judge, message in (
        ([*HUM_JUDGE, "mos=distillmos"], "eval"),
        ("speeker=x", "'speaker'"),
        ("none", "judge of words"),
    ):
        with pytest.raises(VocableError, match=message):
            vocable.evaluate(model, manifest, judge=judge)
