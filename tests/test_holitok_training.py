"""HoliTok's three stages, and their losses. The models are barely trained: these check no quality."""

import math
from pathlib import Path

import pytest
import torch
from corpus import assert_same_weights, hum, read_rows, train_holitok, write_manifest
from holitok_files import save_holitok, small_holitok
from safetensors.torch import load_file
from transformers import AutoModel

import vocable
from vocable import VocableError
from vocable.pipelines.holitok_recipe import HoliTokRecipe
from vocable.pretrained.teachers import Teacher
from vocable.tokenizers.holitok.prior import Flow
from vocable.tokenizers.losses.constant_q import LOWEST, ConstantQ
from vocable.tokenizers.losses.critics import Verdict
from vocable.tokenizers.losses.spectra import LogMelDistance
from vocable.tokenizers.losses.wave_critics import adversarial_loss, critic_loss, feature_loss
from vocable.training.config import TrainConfig
from vocable.training.loop import Trainer
from vocable.training.monitor import Monitor
from vocable.training.optimizer import learning_rate


@pytest.fixture(scope="module")
def folder(trained_holitok):
    return Path(trained_holitok.name)


def test_each_stage_has_its_own_losses_and_changes_its_own_weights(folder):
    rows, always = read_rows(folder / "metrics.jsonl"), {"critics", "mel", "adversarial", "features"}
    guided = {"kl", "frames", "speaker", "supervision"}
    assert [row.keys() & (always | guided) for row in rows[::2]] == [always, always | {"kl"}, always | guided]
    first, second, third = (
        load_file(folder / name / "model.safetensors") for name in ("autoencoder", "bottleneck", ".")
    )

    def changed(before, after):
        return {".".join(key.split(".")[:2]) for key in before if not torch.equal(before[key], after[key])}

    bottleneck = {"encoder.bottleneck", "encoder.moments", "decoder.inputs", "decoder.bottleneck"}
    assert changed(first, second) == bottleneck
    assert changed(second, third) == {".".join(key.split(".")[:2]) for key in second}
    assert [any(key.startswith("semantic.") for key in each) for each in (first, second, third)] == [False, False, True]


@pytest.mark.parametrize("stage", range(3))
def test_the_export_is_the_codec_that_trained(waves, teachers, tmp_path, monkeypatch, stage):
    """Training goes around a new bottleneck in the first stage, and crops its latents in the third."""
    recipes, export = [], HoliTokRecipe.export
    monkeypatch.setattr(HoliTokRecipe, "export", lambda self, *rest: recipes.append(self) or export(self, *rest))
    steps = {"stages.autoencoder": 1, "stages.bottleneck": min(stage, 1), "train.steps": stage + 1}
    train_holitok(waves, teachers, tmp_path, steps | {"losses": {"adversarial": 0, "features": 0}})
    recipe, tokenizer = recipes[0], vocable.load_tokenizer(tmp_path, "cpu")
    clips = recipe.batch(recipe.validation[0], None, stage)
    clips.noise.zero_(), clips.starts.zero_()
    with torch.no_grad():
        wave, *_ = recipe.module.codec.train()(clips)
        expected = tokenizer.decode_padded(*tokenizer(clips.wave, torch.tensor(clips.lengths))[1:])
    count = min(wave.shape[1], *clips.lengths) - 3 * tokenizer.hop * (stage < 2)  # A crop reads one more sample.
    torch.testing.assert_close(wave[:, :count].clamp(-1, 1), expected[:, :count], atol=1e-4, rtol=0)
    assert count > 0 and tokenizer.spec.semantic == (stage == 2)


@pytest.mark.parametrize("step", [2, 5])
def test_resumed_equals_uninterrupted(folder, waves, teachers, tmp_path, monkeypatch, step):
    log = Monitor.log

    def interrupt(self, row):
        log(self, row)
        if row["step"] == step + 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Monitor, "log", interrupt)
        train_holitok(waves, teachers, tmp_path, {"train.save_every": 1})
    train_holitok(waves, teachers, tmp_path)
    assert_same_weights(tmp_path, folder, 0)


def test_activation_checkpointing_changes_no_stage(folder, waves, teachers, tmp_path):
    train_holitok(waves, teachers, tmp_path, {"train.activation_checkpointing": True})
    assert_same_weights(tmp_path, folder, 1e-6)


def test_a_stage_whose_last_step_is_skipped_still_leaves_its_result(waves, teachers, tmp_path, monkeypatch):
    step = Trainer.step
    monkeypatch.setattr(
        Trainer, "step", lambda self, load: (None, step(self, load)[1]) if load.step == 1 else step(self, load)
    )
    settings = {"stages": {"autoencoder": 1, "bottleneck": 1}, "losses": {"adversarial": 0, "features": 0}}
    train_holitok(waves, teachers, tmp_path, settings | {"train.steps": 2})
    assert vocable.load_tokenizer(tmp_path / "autoencoder", "cpu").encode(hum([1])[0]).steps


def test_a_stage_cannot_be_added_to_a_run_under_way(waves, teachers, tmp_path):
    settings = {"stages": {"autoencoder": 1, "bottleneck": 0}, "losses": {"adversarial": 0, "features": 0}}
    train_holitok(waves, teachers, tmp_path, settings | {"train.steps": 1})
    with pytest.raises(VocableError, match="with init="):
        train_holitok(waves, teachers, tmp_path, settings | {"train.steps": 2})


def test_fine_tuning_starts_from_the_authors_format_at_its_own_rate(manifest, teachers, tmp_path):
    path = save_holitok(tmp_path / "authors" / "model.pt", small_holitok())
    sizes = {"sample_rate": 48000, "strides": [2, 2, 2, 4, 6, 10], "encoder_channels": [3] * 7, "encoder_units": 6}
    sizes |= {"lstm_layers": 4, "decoder_channels": 64, "kernels": [3, 7, 11], "dilations": [1, 3, 5]}
    settings = {"init": str(path), "stages.autoencoder": 1, "stages.bottleneck": 0, "train.steps": 2, "train.lr": 0}
    with pytest.raises(VocableError, match=r"has codec\.sample_rate=48000"):
        train_holitok(manifest, teachers, tmp_path / "other", settings)
    train_holitok(manifest, teachers, tmp_path / "run", settings | {"codec": sizes | {"width": 4}})
    ours, theirs = (vocable.load_tokenizer(each, "cpu") for each in (tmp_path / "run", path))
    sounds = [each.decode(each.encode(hum([1])[0])).samples for each in (ours, theirs)]
    torch.testing.assert_close(*sounds, atol=1e-4, rtol=0)
    assert vocable.Store(tmp_path / "run/train-store").index.tokenizer == "waveform-48000"


def test_supervision_takes_whatever_a_row_is_labelled_with(manifest, teachers, tmp_path, monkeypatch):
    labels = [{"text": "the cat"}, {"Emotion": "glad"}, {"caption": ["a hum", "a tone"]}, {"emotion": 0.5}]
    rows = [{"audio": str(manifest.parent / f"{number}.wav"), **own} for number, own in enumerate(labels)]
    asked, batch = set(), HoliTokRecipe.batch

    def watch(recipe, *arguments):
        clips = batch(recipe, *arguments)
        asked.update(recipe._vocabulary.exact_text(task.prompt + task.answer) for task in clips.tasks)
        return clips

    monkeypatch.setattr(HoliTokRecipe, "batch", watch)
    settings = {"stages": {"autoencoder": 0, "bottleneck": 0}, "data.valid_share": 0, "train.batch_seconds": 4}
    settings |= {"losses": {"adversarial": 0, "features": 0}, "train.steps": 2, "teachers.train_language_model": False}
    train_holitok(write_manifest(tmp_path / "m.jsonl", rows), teachers, tmp_path / "run", settings)
    answers = {"\nTranscript: the cat", "\nEmotion: glad", "\nDescription: a hum"}
    assert {each.removesuffix("<|end|>") for each in asked} == answers


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.steps": 3}, "at least 4"),
        ({"codec.strides": [2, 2]}, "encoder_channels must have 3"),
        ({"codec.decoder_channels": 20}, "multiple of 16"),
        ({"teachers.frame_layer": 9}, "has 2 layers"),
        ({"teachers.speaker": "openai/whisper-tiny"}, "does not read waves"),
        ({"init": "waveform"}, "not a HoliTok"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_work(manifest, teachers, tmp_path, settings, message):
    with pytest.raises(VocableError, match=message):
        train_holitok(manifest, teachers, tmp_path, settings)
    assert not (tmp_path / "train-store").exists()


@pytest.mark.parametrize("layer", [0, 1])
def test_a_teacher_that_is_cut_gives_the_whole_models_layer(teachers, layer):
    wave = hum([0, 1])[0].samples[0]
    states = AutoModel.from_pretrained(teachers["frames"])(wave[None], output_hidden_states=True).hidden_states
    torch.testing.assert_close(Teacher(teachers["frames"], "teacher", layer)(wave, 16000), states[layer][0])


def test_the_flow_is_causal_keeps_volume_and_gives_the_gaussians_divergence():
    generator, flow = torch.Generator().manual_seed(0), Flow(2, 4)
    mean, deviation = 1.5, 0.5
    sample = mean + deviation * torch.randn(1, 20000, 2, generator=generator)
    expected = (mean**2 + deviation**2 - 1) / 2 - math.log(deviation)
    assert flow.divergence(sample, torch.tensor(deviation).log()).mean().item() == pytest.approx(expected, abs=0.02)
    for weight in flow.parameters():
        weight.data.normal_(std=0.3, generator=generator)
    slopes = torch.autograd.functional.jacobian(flow, sample[:, :4]).view(4, 2, 4, 2)
    assert not slopes.abs().sum((1, 3)).triu(1).any() and slopes[3, :, 0].any()
    assert slopes.view(8, 8).det().abs().item() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("octave", "number"), [(8, 23), (5, 0), (2, 7)])
def test_a_tone_falls_in_its_constant_q_bin(octave, number):
    tone = (2 * math.pi * LOWEST * 2 ** (octave + number / 24) * torch.arange(48000.0)).sin()
    powers = ConstantQ(512, 24)(tone[None])[0, :, :, 46].square().sum(1)
    assert divmod(int(powers.argmax()), 24) == (octave, number)


def test_the_losses_are_those_of_their_definitions():
    wave = torch.randn(1, 8000, generator=torch.Generator().manual_seed(0))
    assert LogMelDistance(16000)(10 * wave, wave).item() == pytest.approx(7, abs=0.01)  # a decade at each scale

    def verdicts(logit, feature):
        return [Verdict(torch.full((1, 1, 2, 2), logit), [torch.full((1, 2, 3, 1), feature)])] * 2

    real, fake = verdicts(0.5, 1.0), verdicts(0.2, 3.0)
    found = [critic_loss(real, fake), adversarial_loss(fake), feature_loss(real, fake)]
    assert [each.item() for each in found] == pytest.approx([2 * (0.25 + 0.04), 2 * 0.64, 2 * (2 + 0.3)])
    config = TrainConfig(lr=1e-4, warmup_steps=0, decay_share=1, decay_shape="exponential")
    assert [learning_rate(config, step, 100) for step in (50, 100)] == pytest.approx([1e-5, 1e-6])
