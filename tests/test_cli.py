import json
import subprocess
import sys

import pytest
import torch
from corpus import MICRO, read_rows

import vocable
from vocable.settings import flatten


def test_from_a_manifest_to_speech_and_text(cli, manifest):
    def result(*arguments):
        status, out, errors = cli(*arguments, "--json")
        assert not status, errors
        return json.loads(out)

    clip, settings = manifest.parent / "1.wav", [f"{key}={value}" for key, value in flatten(MICRO).items()]
    assert result("info", manifest)["speakers"] == 2
    assert result("prepare", manifest, "--tokenizer", "mimi", "--out", "store")["utterances"] == 12
    assert result("train", "tiny", "--data", "store", "--out", "run", *settings, "layouts.asr=1")["step"] == 4
    assert result("info", "run")["tasks"] == ["tts", "asr"]

    model = vocable.load("run")
    spoken = result("speak", "run", "red café", "--out", "said.flac", "--voice", clip, "--seed", 3)
    twin = model.speak("red café", clip, seed=3)
    assert (spoken["seconds"], spoken["stop_reason"]) == (twin.seconds, twin.stop_reason)
    torch.testing.assert_close(vocable.Audio.load("said.flac").samples, twin.samples.clamp(-1, 1), atol=1e-4, rtol=0)
    assert result("transcribe", "run", clip)["text"] == model.transcribe(clip)
    assert result("eval", "run", "--data", "store", "--task", "asr") == vocable.evaluate(model, "store", "asr")

    steps = result("encode", clip, "--tokenizer", "mimi", "--out", "clip.safetensors")["steps"]
    assert result("info", "clip.safetensors")["codes"] == [steps, result("info", "mimi")["levels"]]
    back = result("decode", "clip.safetensors", "--tokenizer", "mimi", "--out", "back.wav")
    assert back["seconds"] == pytest.approx(vocable.Audio.load(clip).seconds)
    assert "tiny" in result("info")["presets"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("speak {run} ... --out a.wav", "nothing to speak"),
        ("speak {run} red --out a.txt", ".wav"),
        ("speak {run} red --out a.wav --voice gone.wav", "gone.wav"),
        ("speak {run} red --out broken.wav --voice broken.wav", "is an input"),
        ("speak {run} red --out a.wav --precision fp8", "fp32"),
        ("speak {run} red --out a.wav --device tpu", "tpu"),
        ("speak nowhere red --out a.wav", "no model folder nowhere"),
        ("speak . red --out a.wav", "no trained model"),
        ("transcribe {run} broken.wav", "broken.wav"),
        ("encode gone.wav --tokenizer mimi --out a.safetensors", "gone.wav"),
        ("decode broken.wav --tokenizer mimi --out a.wav", "broken.wav"),
        ("prepare gone.jsonl --tokenizer mimi --out store", "gone.jsonl"),
        ("prepare broken.wav --tokenizer mini --out store", "Did you mean 'mimi'"),
        ("train tiny --data gone.jsonl --out run", "gone.jsonl"),
        ("train tiny --data gone.jsonl --out run train.stpes=1", "Did you mean 'train.steps'"),
        ("eval {run} --data gone.jsonl --task stt", "tts"),
        ("info nothing", "no nothing"),
        ("demo --out .", "not made by this command"),
    ],
)
def test_a_mistake_gives_status_2_and_one_line(cli, run, tmp_path, command, message):
    (tmp_path / "broken.wav").write_bytes(b"RIFF and then nothing")
    status, out, errors = cli(*command.format(run=run).split())
    assert (status, out) == (2, "")
    assert message in errors
    assert errors.count("\n") == 1
    assert (tmp_path / "broken.wav").read_bytes() == b"RIFF and then nothing"


def test_tokenizing_a_timed_corpus_needs_no_slow_library(toy_store, manifest, tmp_path):
    arguments = ["prepare", manifest, "--tokenizer", toy_store.index.tokenizer, "--out", tmp_path, "--device", "cpu"]
    code = "import sys; from vocable.cli import main\ntry: main()\nfinally: print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True)
    assert not {"transformers", "sympy", "torch._dynamo"} & {*done.stdout.split()}


def test_help_needs_no_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "vocable", "--help"], capture_output=True, text=True
    )
    assert "transcribe" in done.stdout
    assert "torch" not in done.stderr


def test_the_demo_judges_sentences_that_it_did_not_train_on(tmp_path):
    pytest.importorskip("piper")
    result = vocable.demo(tmp_path, sentences=6, unseen=1, steps=2, device="cpu")
    (test,), train = (read_rows(tmp_path / "corpus" / f"{name}.jsonl") for name in ("test", "train"))
    assert test["text"] not in {row["text"] for row in train}
    assert [word for _, _, word in test["words"]] == test["text"].split()
    assert result["wer"] > 0.5  # two steps teach it nothing
