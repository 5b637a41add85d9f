"""Training a tokenizer: its data, its parts, and the runs that it makes."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from corpus import assert_same_weights, hum, make_corpus, read_rows, train_codec, train_micro, write_manifest
from safetensors.torch import load_file
from torchaudio.transforms import MelSpectrogram

import vocable
from vocable import Audio, VocableError
from vocable.data.crops import characters_within, label_shares, read_crop
from vocable.data.sampling import Sampler, Subset
from vocable.layers.codebooks import LearningQuantizer
from vocable.layers.conv import elu
from vocable.pipelines.codec_recipe import CodecRecipe
from vocable.ranks import Ranks
from vocable.text import time_characters
from vocable.tokenizers.losses.balancer import Balancer
from vocable.tokenizers.losses.spectra import MelDistance
from vocable.training.config import TrainConfig
from vocable.training.optimizer import learning_rate

ALONE = Ranks(torch.device("cpu"))


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_a_store_of_samples_keeps_the_sound_and_its_labels(waves, manifest):
    store, rows = vocable.Store(waves), read_rows(manifest)
    for number, (example, row) in enumerate(zip(store, rows, strict=True)):
        sound = vocable.load_tokenizer("waveform", "cpu").decode(example.tokens).samples
        torch.testing.assert_close(sound, Audio.load(manifest.parent / row["audio"]).samples, rtol=2**-11, atol=1e-7)
        assert "".join(label for *_, label in example.characters) == row["text"].replace("21", "twenty one")
        assert list(example.phones) == row["words"] * (number % 2)
    assert sum(path.stat().st_size for path in waves.glob("shard-*")) < 2.2 * 16000 * store.seconds.sum()


def test_a_crop_is_the_recordings_own_samples(waves):
    store, rng = vocable.Store(waves), np.random.default_rng(0)
    for row, example in enumerate(store):
        first, count = rng.integers(example.tokens.num_samples), rng.integers(1, 9000)
        whole = example.tokens.latents.flatten()[: example.tokens.num_samples]
        assert torch.equal(read_crop(store, row, first, count)[1], whole[first : first + count])


def test_given_characters_are_folded_like_aligned_ones(manifest, tmp_path):
    row = {"audio": str(manifest.parent / "0.wav"), "characters": [[0, 0.1, "O"], [0.1, 0.1, " "], [0.1, 0.2, "É"]]}
    store = vocable.prepare(write_manifest(tmp_path / "m.jsonl", [row]), "waveform", tmp_path / "store", device="cpu")
    assert [label for *_, label in store[0].characters] == ["o", " ", "é"]


@pytest.mark.parametrize("compiled", [False, True])
def test_the_fast_elu_has_torchs_gradient(compiled):
    x, ours = random(99).requires_grad_(), torch.compile(elu, backend="aot_eager") if compiled else elu
    torch.testing.assert_close(*(torch.autograd.grad(each(x), x, x) for each in (ours, torch.nn.functional.elu)))


def test_an_augmented_copy_has_its_labels_moved(waves, manifest, tmp_path):
    store = vocable.prepare(manifest.with_name("phones.jsonl"), "waveform", tmp_path, copies=1, device="cpu")
    for copy in Subset.whole(store).where(store.copies > 0):
        for timed in filter(None, (copy.characters, copy.phones)):
            assert timed[-1][1] == pytest.approx(copy.seconds, abs=1e-3)


def test_characters_are_aligned_where_a_manifest_has_no_times(speech, tmp_path):
    row = read_rows(speech / "arctic_slt" / "train.jsonl")[0]
    bare = write_manifest(
        tmp_path / "m.jsonl", [{"audio": str(speech / "arctic_slt" / row["audio"]), "text": row["text"]}]
    )
    characters = vocable.prepare(bare, "waveform", tmp_path / "store", device="cpu")[0].characters
    for start, end, word in row["words"]:
        assert word in "".join(characters_within(characters, start - 0.1, end + 0.1))
    assert "".join(characters_within(characters, 0, row["words"][0][1])).strip() == row["words"][0][2]


def test_a_words_characters_share_its_parts():
    assert time_characters(["'Ab,", "c"], [[(0, 1)], [(2, 3)]], "en") == [
        *[(0, 0.5, "a"), (0.5, 1, "b")],
        *[(1, 2, " "), (2, 3, "c")],
    ]
    assert time_characters(["你", "好。"], [[(0, 1)], [(1, 2)]], "zh") == [(0, 1, "你"), (1, 2, "好")]
    assert time_characters(["it's"], [[(n, n + 0.5) for n in range(4)]], "en")[2:] == [(2, 2.5, "'"), (3, 3.5, "s")]


def test_a_crop_gets_the_labels_that_lie_in_it():
    timed = [(0, 1, "a"), (1, 1, " "), (1, 2.25, "b"), (2.25, 3, "a"), (3, 3.5, " ")]
    assert characters_within(timed, 0.5, 4) == ["b", "a"]
    shares = label_shares(timed, {"a": 0, "b": 1}, np.array([0.5, 1.5, 2.5, 3.5, 4.5]))
    assert shares.tolist() == [[0.5, 0.5], [0.25, 0.75], [1, 0], [0, 0]]


def test_corpora_get_their_share_of_crops_and_clips_theirs_by_length(waves):
    whole = Subset.whole(store := vocable.Store(waves))
    short, long = whole.at([store.seconds.argmin()]), whole.at(store.seconds.argsort()[-4:])
    sampler = Sampler([short, long], [1, 9], seconds=0.3, seed=0, crop=0.1)
    picks = [pick for _ in range(400) for pick in next(sampler)]
    assert len(picks) == 1200 and sum(pick.source == 0 for pick in picks) == pytest.approx(120, abs=1)
    for row, count in Counter(pick.row for pick in picks if pick.source).items():
        assert count / 1080 == pytest.approx(store.seconds[row] / long.seconds, abs=0.03)


def test_crops_have_true_lengths_and_the_papers_mix_of_skips(waves, tmp_path, monkeypatch):
    recipes = []
    monkeypatch.setattr("vocable.pipelines.train.Trainer.run", lambda trainer: recipes.append(trainer._recipe) or {})
    train_codec(waves, tmp_path)
    recipe: CodecRecipe = recipes[0]
    crops = recipe.batch([pick for _ in range(250) for pick in next(recipe.sampler)], step=1, stage=0)
    assert [(crops.mix == mix).float().mean() for mix in (1, 0, 0.5)] == pytest.approx([0.3, 0.1, 0.6], abs=0.05)
    frames = -(-crops.lengths // 320)
    assert crops.counts["frames"] == frames.sum() and crops.lengths.min() >= 16 * 160 > 0
    assert not crops.wave[torch.arange(16 * 320) >= crops.lengths[:, None]].any()
    assert not crops.phones[torch.arange(16) >= frames[:, None]].any()
    assert 0 < crops.counts["phones"] < crops.counts["frames"]


@pytest.mark.filterwarnings("ignore:At least one mel")
def test_the_mel_loss_is_the_papers():
    output, target, expected = 0.1 * random(2, 3001), 0.1 * random(2, 3001, seed=1), 0
    for size in (64, 128, 256, 512, 1024):
        mel = MelSpectrogram(16000, size, size, size // 4, 64, n_mels=64, normalized=True, center=False)
        padded = torch.nn.functional.pad(torch.stack([output, target]), (size * 3 // 8,) * 2, "reflect")
        one, other = mel(torch.nn.functional.pad(padded, (0, -3001 % (size // 4))))
        expected += ((one - other).abs() + ((one + 1e-5).log10() - (other + 1e-5).log10()).square()).mean((1, 2))
    torch.testing.assert_close(MelDistance(16000)(output, target), expected / 10, rtol=1e-4, atol=0)


def test_the_balancer_gives_each_loss_its_share_whatever_its_scale():
    balancer, output = Balancer({"loud": 1, "faint": 3, "unused": 0}), random(3, 2).requires_grad_()

    def gradient(loudness):
        losses = {"loud": loudness * output[:, 0], "faint": 1e-3 * output[:, 1]}
        return balancer(losses, output, counted=torch.tensor([True, True, False]))

    torch.testing.assert_close(gradient(50), torch.tensor([[0.25, 0.75], [0.25, 0.75], [0, 0]]))
    balancer.settle(ALONE, keep=True)
    gradient(torch.nan)
    balancer.settle(ALONE, keep=False)
    torch.testing.assert_close(gradient(100)[0], torch.tensor([0.5, 0.75]))


def test_codebooks_start_by_k_means_and_dead_entries_come_back():
    quantizer, generator = LearningQuantizer(torch.zeros(2, 16, 4)), torch.Generator().manual_seed(0)

    def learn(centre):
        vectors = centre + torch.randn(400, 4, generator=generator)
        quantizer.observe(vectors, torch.rand(400, generator=generator, dtype=torch.float64))
        quantizer.settle(ALONE, keep=True)
        return [len(level.unique()) for level in quantizer.encode(vectors).T], quantizer(vectors)[1].mean()

    used, error = learn(0)
    assert used == [16, 16] and error < 0.3
    assert learn(50)[0][0] < 4
    used, error = [learn(50) for _ in range(300)][-1]
    assert used == [16, 16] and error < 0.3


def test_a_cosine_schedule_falls_from_the_peak_to_zero():
    config = TrainConfig(lr=2, warmup_steps=10, decay_share=0.9, decay_shape="cosine")
    assert [learning_rate(config, step, 100) for step in (5, 10, 40, 100)] == pytest.approx([1, 2, 1.5, 0])


def test_every_part_learns(waves, tmp_path):
    train_codec(waves, tmp_path, {"train.save_every": 1, "train.keep": 3, "codec.filters": 4})
    _, before, after = map(load_file, sorted(tmp_path.glob("checkpoints/*")))
    still = [name for name in after if name.startswith("exp_avg/") and not after[name].any()]
    assert all("critics" in name and "bias" in name for name in still)  # Within the hinges, real and fake cancel.
    assert not torch.equal(*(each["weight/codec.quantizer.codebooks"] for each in (before, after)))
    last = read_rows(tmp_path / "metrics.jsonl")[-1]
    assert last.keys() >= {"critics", "adversarial", "features", "mel", "wave", "commitment", "phones", "characters"}
    assert last["valid_loss"] == pytest.approx(last.get("valid_phone_error_rate", 0) + last["valid_wer"])


@pytest.mark.parametrize("streams", [False, True])
def test_the_export_is_the_codec_that_was_trained(waves, tmp_path, monkeypatch, streams):
    recipes, export = [], CodecRecipe.export
    monkeypatch.setattr("vocable.layers.seanet._TILE_SAMPLES", 800)
    monkeypatch.setattr(CodecRecipe, "export", lambda recipe, *rest: recipes.append(recipe) or export(recipe, *rest))
    train_codec(waves, tmp_path, {"codec.streams": streams, "train.average": 0, "train.tensorboard": True})
    crops, tokenizer = recipes[0].batch(recipes[0].validation[0], None, 0), vocable.load_tokenizer(tmp_path, "cpu")
    found = tokenizer.decode_padded(tokenizer(crops.wave).latents)
    for training in (True, False):
        wave, *_ = recipes[0].module.train(training).codec(crops)
        torch.testing.assert_close(found * (wave != 0), wave, atol=1e-5, rtol=0)


@pytest.mark.parametrize("streams", [False, True])
def test_the_layout_of_the_work_and_an_interruption_change_nothing(waves, tmp_path, streams):
    settings = {"codec.streams": streams, "train.decay_share": 0, "train.steps": 4, "train.lr": 1e-5}
    train_codec(waves, tmp_path / "whole", settings)
    for steps in (2, 4):
        train_codec(waves, tmp_path / "resumed", settings | {"train.steps": steps})
    assert_same_weights(tmp_path / "whole", tmp_path / "resumed", 0)
    train_codec(waves, tmp_path / "split", settings | {"train.accumulation": 5, "train.activation_checkpointing": True})
    for row, twin in zip(*(read_rows(tmp_path / name / "metrics.jsonl") for name in ("whole", "split")), strict=True):
        for name in "loss", "codec_gradient_norm", "critics_gradient_norm":
            assert twin[name] == pytest.approx(row[name], rel=1e-3)


def test_a_model_trained_here_attends_to_no_filler(trained_past):
    transformer = trained_past.encoder.transformer
    x = random(1, 21, 8)
    torch.testing.assert_close(transformer.windows(x, [21])[:, 16:], transformer(x[:, 5:], {})[:, 11:])


def test_without_labels_it_trains_unsupervised(manifest, tmp_path, caplog):
    rows = [{"audio": str(manifest.parent / row["audio"])} for row in read_rows(manifest)]
    result = train_codec(write_manifest(tmp_path / "bare.jsonl", rows), tmp_path / "run", {"train.steps": 1})
    assert "phones" not in result and "characters" not in result and "no times of phones" in caplog.text


def test_both_alphabets_come_from_the_corpus(tmp_path):
    manifest = make_corpus(tmp_path, "你好世界", separator="", language="zh", phones=[[0, 0.1, "ʂ"], [0.1, 0.2, "ɻ"]])
    train_codec(manifest, tmp_path / "run", {"train.steps": 1})
    weights = load_file(next(tmp_path.glob("run/checkpoints/*")))
    assert len(weights["weight/codec.characters.output.bias"]) == 5 and len(weights["weight/codec.phones.bias"]) == 2


def test_fine_tuning_starts_from_the_parent(trained_past, waves, tmp_path):
    train_codec(waves, tmp_path, {"init": trained_past.name, "train.lr": 0, "train.steps": 1})
    child, clip = vocable.load_tokenizer(tmp_path, "cpu"), hum([2, 1])[0].samples
    torch.testing.assert_close(child.encoder.state_dict(), trained_past.encoder.state_dict())
    torch.testing.assert_close(child.decoder.state_dict(), trained_past.decoder.state_dict())
    assert (child(clip).codes[..., 0] == trained_past(clip).codes[..., 0]).float().mean() > 0.8


def test_a_model_keeps_its_tokenizer_when_the_original_is_gone(streaming_past, manifest, tmp_path):
    shutil.copytree(streaming_past.name, tmp_path / "tokenizer")
    settings = {"tokenizer": str(tmp_path / "tokenizer"), "head": "codes", "speech.width": 8}
    train_micro(manifest, tmp_path / "run", settings | {"train.steps": 2})
    shutil.rmtree(tmp_path / "tokenizer")
    train_micro(manifest, tmp_path / "run", settings)
    train_micro(manifest, tmp_path / "child", settings | {"init": str(tmp_path / "run"), "train.steps": 1})
    model = vocable.load((tmp_path / "child").rename(tmp_path / "moved"), "cpu")
    streamed = torch.cat([chunk.samples for chunk in model.stream("red one")], 1)
    torch.testing.assert_close(streamed, model.speak("red one").samples, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"head": "codes"}, "Unknown setting 'head'"),
        ({"recipe": "pats"}, "Did you mean 'past'"),
        ({"codec.transformer.overlap": 16}, "less than its window"),
        ({"codec.transformer.heads": 3}, "multiple of twice"),
        ({"skip.drop": 0.95}, "add up to more than 1"),
        ({f"losses.{name}": 0 for name in ("mel", "wave", "features", "adversarial")}, "No loss rebuilds"),
        ({"init": "waveform"}, "is not a PAST"),
    ],
)
def test_bad_settings_are_refused(waves, tmp_path, settings, message):
    with pytest.raises(VocableError, match=message):
        train_codec(waves, tmp_path, settings)


def test_other_stores_runs_and_times_are_refused(toy_store, trained_past, manifest, tmp_path):
    with pytest.raises(VocableError, match="--tokenizer waveform"):
        train_codec(toy_store.folder, tmp_path / "run")
    with pytest.raises(VocableError, match="holds a tokenizer"):
        vocable.load(trained_past.name)
    with pytest.raises(VocableError, match="has levels=3, not 2"):
        train_codec(manifest, tmp_path / "run", {"init": trained_past.name, "codec.levels": 2})
    with pytest.raises(VocableError, match="began with recipe=past"):
        train_micro(toy_store.folder, trained_past.name)
    row = {"audio": str(manifest.parent / "0.wav"), "phones": [[0, 1600, "a"], [1600, 3200, "b"]]}
    with pytest.raises(VocableError, match=r"line 1: The last phone starts at 1600 s"):
        train_codec(write_manifest(tmp_path / "samples.jsonl", [row]), tmp_path / "run")
