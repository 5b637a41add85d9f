"""The promises that hold for every head and layout. A new one joins `HEADS` or `LAYOUTS` and inherits them all.

`aligned` needs a tokenizer of words, and has the same tests in test_taslm.py.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch
from corpus import DIT, hum, read_rows, train_micro
from safetensors.torch import load_file

import vocable
from vocable.diffusion_head.dit import Past
from vocable.layers.packing import Packing
from vocable.lm.ctc import Prefix
from vocable.lm.layouts import LAYOUTS, SPEAKING, Material, teach
from vocable.lm.parts import Speak
from vocable.lm.sequence import pack
from vocable.noise import Noise, keyed
from vocable.training.monitor import Monitor

HEADS = {
    "flow": {"head": "flow", "flow.draws": 2},
    "dit": DIT,
    "dit-patches": DIT | {"speech.patch_ms": 160, "layouts.interleaved": 0, "flow.solver": "euler"},
    "gaussian": {"head": "gaussian"},
    "gaussian-postnet": {"head": "gaussian", "gaussian.postnet_layers": 2, "train.optimizer": "adamw"},
    "codes": {"head": "codes", "codes.train_codebooks": True},
    "codes-depth": {"head": "codes", "codes.depth_layers": 2},
}
FRAME_LAYOUTS = [name for name in LAYOUTS if name != "aligned"]
WRITING = ("asr", "qa")
EVERY_LAYOUT = {f"layouts.{name}": 1 for name in FRAME_LAYOUTS} | {"train.steps": 6, "train.save_every": 3}
TEXTS = ["red", "one café red one", "21 café", "red red 21 one café one"]

every_layout = pytest.mark.parametrize("layout", FRAME_LAYOUTS)


@pytest.fixture(scope="module")
def settings(head_name):
    return EVERY_LAYOUT | HEADS.get(head_name, {"head": head_name})


@pytest.fixture(scope="module")
def folder(settings, store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train_micro(store.folder, folder, settings)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return vocable.load(folder, "cpu")


def requests(model, store, layout):
    """Requests of different lengths; every other one has a voice prompt."""
    for number, text in enumerate(TEXTS):
        steps = model.lm.space.steps(store[number].tokens)
        speech, voice = steps if layout == "asr" else None, steps[:3] if number % 2 else None
        end = model.vocabulary.end_id
        if layout == "qa":
            yield Material(end, question=Material(end, speech=steps), limit=5 + number)
        else:
            yield Material(end, model.read(text), speech=speech, voice=voice)


def generate(model, layout, materials, **options):
    return model.generate([LAYOUTS[layout](material) for material in materials], **options)


def skip_if_untrained(model, layout):
    if layout not in model.layouts:
        pytest.skip("A model with patches has no interleaved layout.")


def assert_same(one, other):
    assert (one.ids, one.stop_reason) == (other.ids, other.stop_reason)
    torch.testing.assert_close(one.steps, other.steps, atol=1e-4, rtol=1e-4)


@every_layout
def test_batch_equals_alone(model, store, layout):
    materials = list(requests(model, store, layout))
    for material, together in zip(materials, generate(model, layout, materials, seed=5), strict=True):
        assert together.steps or together.ids or layout in WRITING
        assert_same(together, *generate(model, layout, [material], seed=5))


def test_rows_that_join_a_running_batch_equal_alone(model, store, monkeypatch):
    scripts = [
        list(LAYOUTS[layout](each)) for layout in FRAME_LAYOUTS for each in list(requests(model, store, layout))[:2]
    ]
    alone = [model.generate([script])[0] for script in scripts]
    monkeypatch.setattr("vocable.pipelines.model.base.ROWS", 3)
    for together, expected in zip(model.generate(scripts), alone, strict=True):
        assert_same(together, expected)


@pytest.mark.parametrize("layout", SPEAKING)
def test_stream_equals_whole(model, layout):
    skip_if_untrained(model, layout)
    options = {"voice": hum([1, 2])[0], "seed": 3, "layout": layout}
    whole, chunks = model.speak(TEXTS[3], **options), list(model.stream(TEXTS[3], **options))
    assert len(chunks) > 1
    assert chunks[-1].stop_reason == whole.stop_reason
    torch.testing.assert_close(torch.cat([chunk.samples for chunk in chunks], 1), whole.samples, atol=1e-4, rtol=0)


@pytest.mark.parametrize("training", [False, True])
@every_layout
def test_packed_equals_separate(model, store, layout, training):
    sequences = []
    for number, material in enumerate(requests(model, store, layout)):
        steps = torch.cat([model.lm.space.steps(store[index].tokens) for index in (number, number + 1)])
        material = replace(material, words=model.read(TEXTS[number]))
        shares = [len(part) for part in np.array_split(range(len(steps)), len(material.words))]
        transcript = model.vocabulary.write(TEXTS[number], "en")
        sequences.append(teach(layout, replace(material, speech=steps, word_steps=shares, transcript=transcript)))
    try:
        model.lm.train(training)
        packed = model.lm(pack(sequences), [keyed(number) for number in range(len(sequences))])
        separate = [model.lm(pack([sequence]), [keyed(number)]) for number, sequence in enumerate(sequences)]
    finally:
        model.lm.eval()
    assert sum(map(len, packed.values())) > len(sequences)
    torch.testing.assert_close(packed, {name: torch.cat([terms[name] for terms in separate]) for name in packed})


@every_layout
def test_cached_equals_teacher_forced(model, store, layout):
    """Teach the model what it generated: at every target, one uncached pass must predict the same again."""
    material = list(requests(model, store, layout))[1]
    parts = list(LAYOUTS[layout](material))
    (output,) = model.generate([parts], seed=9)
    if layout in WRITING:
        material = replace(material, transcript=output.ids)
    else:
        ends = [n + 1 for n, part in enumerate(parts) if isinstance(part, Speak)]
        spoken = [len(each.steps) for each in model.generate([parts[:end] for end in ends], seed=9)]
        material = replace(material, speech=torch.stack(output.steps), word_steps=np.diff([0, *spoken]).tolist())
    sequence = teach(layout, material)
    with torch.no_grad():
        hidden = model.lm.hidden(pack([sequence]), Packing([len(sequence)], model.lm.device))
        if layout in WRITING:
            writable = torch.tensor(model.vocabulary.writable)
            logits = model.lm.backbone.logits(hidden[list(sequence.text_targets)])
            for heard in sequence.transcripts if model.lm.ctc else ():
                prefix, share = Prefix(model.lm.ctc(hidden[heard.start :][: heard.positions])), model.config.ctc.share
                for row, written in zip(logits, sequence.text_targets.values(), strict=True):
                    row.copy_((1 - share) * row + share * prefix.scores())
                    prefix.add(written)
            best = writable[logits[:, writable].argmax(-1)]
            expected = list(sequence.text_targets.values())[: None if output.stop_reason == "stop" else -1]
            assert best.tolist()[: len(expected)] == expected
        else:
            noise = Noise([keyed(9)], [1], model.lm.device)
            head = model.lm.head
            again = [
                head.sample(hidden[[place]], noise, head.temperature, [Past(output.steps[:number])])[0]
                for number, place in enumerate(sequence.speech_targets)
            ]
            torch.testing.assert_close(again, output.steps, atol=1e-4, rtol=1e-4)


def test_resumed_equals_uninterrupted(settings, folder, store, tmp_path, monkeypatch):
    log = Monitor.log

    def interrupt(self, row):
        log(self, row)
        if row["step"] == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Monitor, "log", interrupt)
        train_micro(store.folder, tmp_path, settings)
    train_micro(store.folder, tmp_path, settings)

    def losses(run):
        return [(row["step"], row["loss"], row.get("valid_loss")) for row in read_rows(run / "metrics.jsonl")]

    assert losses(tmp_path) == losses(folder)
    weights = [load_file(run / "model.safetensors") for run in (tmp_path, folder)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("layout", [*SPEAKING, "speech"])
def test_the_seed_alone_fixes_the_result(model, store, layout):
    materials = list(requests(model, store, layout))[1:2]
    torch.manual_seed(1)
    (first,) = generate(model, layout, materials, seed=7)
    torch.manual_seed(2)
    assert_same(first, *generate(model, layout, materials, seed=7))
    assert not torch.equal(first.steps[0], generate(model, layout, materials, seed=8)[0].steps[0])


@every_layout
def test_generation_ends_and_says_why(model, store, layout, monkeypatch):
    never = torch.zeros(model.vocabulary.size).index_fill(0, torch.tensor(model.vocabulary.end_id), -torch.inf)
    logits = model.lm.backbone.logits
    monkeypatch.setattr(model.lm, "stop_logits", lambda hidden: torch.full((len(hidden),), -50.0))
    monkeypatch.setattr(model.config.ctc, "share", 0)  # CTC would end a transcript that no longer fits its recording.
    monkeypatch.setattr(model.lm.backbone, "logits", lambda hidden: logits(hidden) + never)
    short, long = generate(model, layout, list(requests(model, store, layout))[:2])
    assert short.stop_reason == long.stop_reason == "length"
    if layout in SPEAKING:
        assert len(short.steps) < len(long.steps)


@pytest.mark.parametrize("layout", SPEAKING)
def test_an_eager_stop_head_still_speaks_every_word(model, layout, monkeypatch):
    skip_if_untrained(model, layout)
    monkeypatch.setattr(model.lm, "stop_logits", lambda hidden: torch.full((len(hidden),), 50.0))
    short, long = model.speak(["red", " ".join(["red"] * 24)], layout=layout)
    assert short.stop_reason == "stop"
    assert 0 < 4 * short.seconds < long.seconds


def test_bf16_stays_near_fp32(settings, folder, model, store, tmp_path):
    first = read_rows(folder / "metrics.jsonl")[0]
    fast = train_micro(store.folder, tmp_path, settings | {"train.precision": "bf16", "train.steps": 1})
    assert fast["loss"] == pytest.approx(first["loss"], rel=0.02)
    assert fast["loss"] != first["loss"]
    assert vocable.load(folder, "cpu", "bf16").speak("red").seconds == pytest.approx(
        model.speak("red").seconds, abs=0.2
    )


def test_a_callers_autocast_changes_nothing(model):
    clip = hum([1, 2])[0]
    plain = model.speak("red", clip).samples, model.transcribe(clip)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(model.speak("red", clip).samples, plain[0])
        assert model.transcribe(clip) == plain[1]
