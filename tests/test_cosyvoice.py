"""CosyVoice's vocoder, speaker model and S3 units, on tiny files in the layout of TASTE's release.

cosyvoice_vectors.json holds evenly spaced values of what TASTE's own code gives for these weights, inputs and noise.
"""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cosyvoice_files import TINY, save_cosyvoice, vocoder_weights

from vocable.diffusion_head.flow import solve
from vocable.errors import VocableError
from vocable.layers.block import FullBlocks
from vocable.layers.causal_conv import DilatedConv
from vocable.layers.conv import mish
from vocable.layers.snake import BareSnake
from vocable.noise import seeded
from vocable.pretrained.cosyvoice import SpeakerModel, UnitExtractor
from vocable.tokenizers.taste.cosyvoice import hift
from vocable.tokenizers.taste.cosyvoice import vocoder as windows
from vocable.tokenizers.taste.cosyvoice.checkpoint import SPEAKER_FILE, UNITS_FILE, VOCODER_FILE, load_vocoder
from vocable.tokenizers.taste.cosyvoice.config import HOP, frames_of

CPU = torch.device("cpu")
UNITS = torch.from_numpy(np.random.RandomState(0).randint(4096, size=100))
SPEAKER = torch.from_numpy(np.random.RandomState(1).standard_normal(192)).float()


def chirp(samples):
    time = np.arange(samples) / 16000
    hiss = 0.01 * np.random.RandomState(2).standard_normal(samples)
    return torch.from_numpy(0.3 * np.sin(2 * np.pi * 3000 * (time % 1) ** 2) + hiss).float()


def assert_like_authors(found, name, atol):
    expected = json.loads(Path(__file__).with_name("cosyvoice_vectors.json").read_text())[name]
    assert list(found.shape) == expected["shape"]
    torch.testing.assert_close(
        found.flatten()[:: expected["stride"]], torch.tensor(expected["values"]), atol=atol, rtol=0
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_cosyvoice(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def vocoder(folder):
    return load_vocoder(folder / VOCODER_FILE)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("count", [22, 40])  # an odd and an even number of frames
def test_the_vocoder_gives_what_the_authors_code_gives(vocoder, count, fast, monkeypatch):
    if not fast:
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    assert_like_authors(vocoder.mel(UNITS[:count], SPEAKER), f"mel {count}", 1e-4)
    assert_like_authors(vocoder(UNITS[:count], SPEAKER), f"wave {count}", 1e-4)


def test_the_speaker_vector_and_the_units_are_those_of_the_authors_code(folder):
    assert_like_authors(SpeakerModel(folder / SPEAKER_FILE)(chirp(12345), chirp(5000)), "speaker", 1e-5)
    assert_like_authors(UnitExtractor(folder / UNITS_FILE)(chirp(12345)), "units", 0)


def test_a_seed_alone_fixes_the_wave(vocoder):
    before, first = torch.get_rng_state(), vocoder(UNITS[:9], SPEAKER, 3)
    assert not torch.allclose(first, vocoder(UNITS[:9], SPEAKER, 4), atol=1e-3)
    torch.nn.Sequential(vocoder).train()
    with torch.autocast("cpu"):
        assert torch.equal(first, vocoder(UNITS[:9].int(), SPEAKER.double(), 3))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("count", [0, 1, 2])
def test_the_shortest_inputs(vocoder, count):
    wave = vocoder(UNITS[:count], SPEAKER)
    assert wave.shape == (frames_of(count) * HOP,)
    assert wave.isfinite().all()


def test_long_inputs_fade_from_window_to_window(vocoder, monkeypatch):
    monkeypatch.setattr(windows, "_WINDOW_UNITS", 60)
    monkeypatch.setattr(windows, "_OVERLAP_UNITS", 20)
    seen = []
    with vocoder.flow.register_forward_hook(lambda _, inputs, mel: seen.append((*inputs, mel))):
        mel = vocoder.mel(UNITS, SPEAKER)
    (early_units, _, early_noise, early), (late_units, _, late_noise, late) = seen
    start, stop = frames_of(40), frames_of(60)
    assert torch.equal(early_units, UNITS[:60])
    assert torch.equal(late_units, UNITS[40:])
    assert torch.equal(early_noise[start:], late_noise[: stop - start])
    faded = torch.lerp(early[start:], late[: stop - start], torch.linspace(0, 1, stop - start)[:, None])
    torch.testing.assert_close(mel, torch.cat([early[:start], faded, late[stop - start :]]))
    assert len(mel) == frames_of(100)


def test_a_wave_in_tiles_is_the_whole_wave(folder, vocoder, monkeypatch):
    mel = torch.randn(150, 80, generator=torch.Generator().manual_seed(0))
    whole = vocoder.wave(mel)
    monkeypatch.setattr(hift, "_TILE_FRAMES", 40)
    torch.testing.assert_close(load_vocoder(folder / VOCODER_FILE).wave(mel), whole, atol=1e-5, rtol=0)


def test_bf16_stays_near_fp32(vocoder):
    exact, partly = vocoder.mel(UNITS[:9], SPEAKER), copy.deepcopy(vocoder)
    partly.use_bf16()
    for lower in partly, copy.deepcopy(vocoder).bfloat16():
        mel = lower.mel(UNITS[:9], SPEAKER)
        assert 0 < (mel - exact).norm() < 0.03 * exact.norm()
        assert lower.wave(mel).dtype == torch.float32


@pytest.mark.parametrize(
    ("units", "speaker", "message"),
    [
        (UNITS[None], SPEAKER, "one row of whole numbers"),
        (UNITS.float(), SPEAKER, "one row of whole numbers"),
        (torch.tensor([3, 4096]), SPEAKER, "4096 is not one"),
        (torch.tensor([-1]), SPEAKER, "-1 is not one"),
        (UNITS, SPEAKER[:5], r"shape \[192\]"),
        (UNITS, SPEAKER * torch.nan, "NaN"),
    ],
)
def test_bad_input_is_refused(vocoder, units, speaker, message):
    with pytest.raises(VocableError, match=message):
        vocoder(units, speaker)


def test_a_mel_with_its_frames_last_is_refused(vocoder):
    with pytest.raises(VocableError, match=r"shape \[frames, 80\]"):
        vocoder.wave(torch.zeros(80, 7))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("hift.ups.1.weight_g"), "'hift.ups.1.weight_g' is missing"),
        (lambda weights: weights.update({"flow.more": torch.zeros(1)}), "'flow.more' is left over"),
        (lambda weights: weights.update({"hift.conv_post.bias": torch.zeros(3)}), "shapes differ"),
        (lambda weights: weights.update({"hift.conv_pre.bias": torch.zeros(32)}), "shapes differ"),
        (lambda weights: weights.update({"code": Path()}), "not a vocoder's plain weights"),
    ],
)
def test_loading_is_strict(tmp_path, change, message):
    change(weights := vocoder_weights(TINY))
    torch.save(weights, tmp_path / "changed.pth")
    with pytest.raises(VocableError, match=message):
        load_vocoder(tmp_path / "changed.pth")


def test_sizes_and_the_fingerprint_come_from_the_file(tmp_path, folder, vocoder):
    other = load_vocoder(save_cosyvoice(tmp_path, units=64) / VOCODER_FILE)
    assert (vocoder.settings, other.settings.units) == (TINY, 64)
    assert other.fingerprint != vocoder.fingerprint == load_vocoder(folder / VOCODER_FILE).fingerprint


def test_listening_to_long_and_short_audio(folder):
    speaker, units = SpeakerModel(folder / SPEAKER_FILE), UnitExtractor(folder / UNITS_FILE)
    assert [len(units(chirp(samples))) for samples in (0, 319, 320, 480, 33 * 16000)] == [0, 0, 1, 2, 33 * 50]
    assert speaker(chirp(33 * 16000)) @ speaker(chirp(5 * 16000)) == pytest.approx(1, abs=0.01)
    with pytest.raises(VocableError, match=r"less than 0\.1 s"):
        speaker(chirp(1599))
    for model in speaker, units:
        for wave in chirp(2000)[None], chirp(2000) * torch.nan:
            with pytest.raises(VocableError, match="one row of finite samples"):
                model(wave)


def test_a_wrong_onnx_file_or_a_missing_runtime_is_named(folder, monkeypatch):
    with pytest.raises(VocableError, match="takes 2 inputs, not 1"):
        SpeakerModel(folder / UNITS_FILE)
    with pytest.raises(VocableError, match="Cannot read the speech tokenizer"):
        UnitExtractor(folder / VOCODER_FILE)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(VocableError, match="'taste' extra"):
        SpeakerModel(folder / SPEAKER_FILE)


def assert_fast_is_plain(function, x, atol):
    with torch.no_grad():
        fast = function(x)
    torch.testing.assert_close(fast, function(x), atol=atol, rtol=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("batch", "time", "width"), [(1, 1, 8), (3, 49, 20), (2, 530, 264)])
def test_fused_blocks_are_the_plain_ones(batch, time, width, threads):
    with seeded(CPU, "blocks"):
        blocks, x = FullBlocks(2, width, 2, 2 * width, 24).eval(), torch.randn(batch, time, width)
        for weight in blocks.parameters():
            weight.data += 0.1 * torch.randn_like(weight)
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(threads)
        assert_fast_is_plain(blocks, x, 3e-4 if width > 20 else 1e-5)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(("channels", "time"), [(128, 301), (256, 301), (20, 301), (128, 2)])
@pytest.mark.parametrize(("kernel", "dilation"), [(3, 1), (11, 5)])
def test_a_centred_convolution_is_torchs(channels, time, kernel, dilation):
    with seeded(CPU, "centred"):
        plain = torch.nn.Conv1d(channels, channels, kernel, padding="same", dilation=dilation)
        layer, x = DilatedConv(channels, kernel, dilation).eval(), torch.randn(2, time, channels)
    layer.load_state_dict(layer.convert(plain.weight, plain.bias))
    with torch.no_grad():
        torch.testing.assert_close(layer.centred(x, onto=x), x + plain(x.mT).mT, atol=3e-5, rtol=1e-5)


def test_the_fast_activations_are_the_plain_ones():
    x, snake = torch.linspace(-100, 100, 7000).view(1000, 7), BareSnake(7)
    snake.alpha.data = torch.tensor([-2, -0.01, 0, 1e-4, 0.3, 1, 5])
    assert_fast_is_plain(snake, x, 1e-5)
    with torch.no_grad():
        torch.testing.assert_close(mish(x), F.mish(x), atol=1e-6, rtol=1e-6)


def test_cosine_steps_reach_the_end_of_the_path():
    end = solve(lambda x, time: 2 * time, torch.zeros(1, 1), 5, midpoint=True, cosine=True)
    assert end.item() == pytest.approx(1)
