"""Each path that speeds up inference on a CPU, against its plain twin: the same layer with gradients enabled."""

import copy
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from vocable.layers import lstm, snake, snake_cpu
from vocable.layers.causal_conv import DilatedConv
from vocable.layers.conv import Conv, ConvTranspose
from vocable.layers.linear import Linear
from vocable.layers.lstm import ResidualLSTM, _run_on_gpu, _run_whole
from vocable.layers.numba_threads import can_cache
from vocable.layers.weight_norm import normalise_weights
from vocable.pretrained.listening import over_padded


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def assert_twins(run, atol=1e-5):
    plain = run()
    assert plain.requires_grad
    with torch.no_grad():
        torch.testing.assert_close(run(), plain, atol=atol, rtol=1e-5)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("shape", [(), (0,), (1,), (2,), (3, 8), (25,), (2, 150), (401,)])
def test_linear(shape, bias):
    layer, x = Linear(512, 520, bias).eval(), torch.randn(*shape, 1024)[..., ::2]
    assert_twins(lambda: layer(x))


def test_linear_follows_autocast_and_dtype():
    layer, x = Linear(512, 512).eval(), torch.randn(30, 512)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
    assert_twins(lambda: layer.double()(x.double()), atol=1e-12)


CONVS = {
    "three taps": lambda causal: Conv(32, 16, 3, causal=causal),
    "strided": lambda causal: Conv(32, 48, 4, 2, causal=causal),
    "odd stride, no bias": lambda causal: Conv(32, 48, 10, 5, causal=causal, bias=False),
    "partial strides": lambda causal: Conv(32, 48, 5, 2, causal=causal),
    "one channel": lambda causal: Conv(32, 1, 7, causal=causal),
    "transposed": lambda causal: ConvTranspose(32, 8, 10, 5, causal),
}


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("batch", "time"), [(1, 2600), (2, 2601), (1, 9)])
@pytest.mark.parametrize("name", CONVS)
def test_convolution(name, batch, time, causal):
    layer, x = CONVS[name](causal).eval(), torch.randn(batch, time, 32)
    assert_twins(lambda: layer(x, {}))


def recurrent(bidirectional, forget_bias=0.0):
    layer = ResidualLSTM(16, 2, bidirectional).eval()
    for name, bias in layer.named_parameters():
        if "bias_ih" in name:
            bias.data[16:32] += forget_bias
            bias.data[:16] -= forget_bias / 2  # keeps a lasting memory from saturating the output
    return layer


@pytest.mark.parametrize("forget_bias", [0, 2, 8])
@pytest.mark.parametrize("lengths", [[5], [128], [301], [1200], [40, 17, 1]])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_lstm_however_long_it_remembers(bidirectional, lengths, forget_bias):
    layer, x = recurrent(bidirectional, forget_bias), torch.randn(len(lengths), lengths[0], 16)
    assert_twins(lambda: layer(x.clone(), torch.tensor(lengths), {}))


@pytest.mark.parametrize(("forget_bias", "most"), [(0, 0.5), (8, 1)])
def test_lanes_save_steps_and_never_add_any(forget_bias, most, monkeypatch):
    calls, product = [], lstm.onednn_linear
    monkeypatch.setattr(lstm, "onednn_linear", lambda *factors: calls.append(1) or product(*factors))
    with torch.no_grad():
        recurrent(False, forget_bias)(torch.randn(1, 700, 16), torch.tensor([700]), {})
    assert 0 < len(calls) <= most * 2 * 700


@torch.no_grad()
def test_lstm_stream_equals_whole():
    layer, x, state = recurrent(False), torch.randn(1, 500, 16), {}
    pieces = [layer(piece.clone(), torch.tensor([piece.shape[1]]), state) for piece in x.split([1, 200, 3, 296], 1)]
    torch.testing.assert_close(torch.cat(pieces, 1), layer(x, torch.tensor([500]), {}))


@pytest.mark.parametrize(
    ("build", "run"),
    [
        (lambda: Linear(512, 512), lambda layer: layer(torch.ones(30, 512))),
        (lambda: Conv(32, 8, 4, 2), lambda layer: layer(torch.ones(1, 2000, 32), {})),
        (lambda: recurrent(True), lambda layer: layer(torch.ones(1, 200, 16), torch.tensor([200]), {})),
    ],
)
def test_weights_may_change_after_a_call(build, run):
    layer = build().eval()
    assert_twins(lambda: run(layer))
    for weight in layer.parameters():
        weight.data.mul_(-0.5)
    assert_twins(lambda: run(layer))
    assert_twins(lambda: run(copy.deepcopy(layer)))


def test_the_gpus_plain_loop_equals_torchs_lstm(monkeypatch):
    monkeypatch.setattr("vocable.layers.lstm._kernel", lambda: None)
    cell, chunk, state = torch.nn.LSTM(6, 4), torch.randn(5, 3, 6), torch.randn(2, 3, 4)
    torch.testing.assert_close(_run_on_gpu(cell, chunk, state), _run_whole(cell, chunk, state))


@pytest.mark.parametrize("channels", [24, 128, 136, 144, 520])
@pytest.mark.parametrize(("kernel", "dilation"), [(2, 1), (3, 1), (3, 32), (7, 3), (11, 5), (16, 1)])
def test_a_dilated_convolution_in_blocks_and_in_a_stream(channels, kernel, dilation):
    layer, x = DilatedConv(channels, kernel, dilation).eval(), torch.randn(2, 403, channels)

    def run():
        state = {}
        return torch.cat([layer(piece, state, piece, 0.1) for piece in x.split([3, 291, 109], 1)], 1)

    assert_twins(run, atol=3e-5)
    x.requires_grad_()
    for change in (lambda: layer.requires_grad_(False), lambda: layer.linear.weight.mul_(-1)):
        change()
        with torch.no_grad():
            fast = run()
        assert layer._transformed
        torch.testing.assert_close(fast, copy.deepcopy(layer)(x, {}, x, 0.1), atol=3e-5, rtol=1e-5)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_the_fused_convolution_at_any_size(threads):
    rng, before = torch.Generator().manual_seed(threads), torch.get_num_threads()
    try:
        torch.set_num_threads(threads)
        for _ in range(25):
            batch, time, panels, kernel, dilation = (
                int(torch.randint(1, n, (), generator=rng)) for n in (4, 900, 3, 11, 7)
            )
            layer = DilatedConv(24 * panels, 1 + kernel, dilation).eval()
            x = torch.randn(batch, time, 24 * panels)
            assert_twins(partial(lambda layer, x: layer(x, {}), layer, x), atol=3e-5)
    finally:
        torch.set_num_threads(before)


def test_a_normalised_weight_is_transformed_anew():
    layer, x = DilatedConv(48, 7, 1).eval(), torch.randn(1, 400, 48)
    normalise_weights(layer)
    with torch.no_grad():
        for _ in range(8):
            layer.linear.parametrizations.weight.original1.normal_()
            torch.testing.assert_close(layer(x, {})[:, :20], layer(x[:, :20], {}), atol=3e-5, rtol=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shape", [(1, 12, 1), (3, 4000, 5), (2, 90, 300)])
def test_the_fused_snake_and_its_gradient(shape, threads):
    inputs = [
        each.requires_grad_() for each in (3 * torch.randn(shape), 4 * torch.rand(shape[2]), torch.rand(shape[2]))
    ]
    direction, before, results = torch.randn(shape)[:, 11:], torch.get_num_threads(), []
    try:
        torch.set_num_threads(threads)
        for output in (
            snake_cpu.snake(*inputs, snake.lowpass()),
            snake.plain(*inputs, snake.lowpass().expand(2, 1, -1)),
        ):
            results.append([output, *torch.autograd.grad(output, inputs, direction)])
    finally:
        torch.set_num_threads(before)
    for fused, plain in zip(*results, strict=True):
        assert (fused - plain).abs().max() < 1e-4 * plain.abs().max()


def test_the_snake_is_its_definition_in_any_chunks():
    layer, x, taps = snake.Snake(2), torch.randn(1, 20, 2), snake.lowpass()
    torch.nn.init.normal_(layer.alpha)
    doubled = 2 * F.conv_transpose1d(x[0].T[:, None], taps[None, None], stride=2)[:, :, :40]
    bent = doubled + (layer.alpha.exp()[:, None, None] * doubled).sin() ** 2
    expected, state = F.conv1d(F.pad(bent, (11, 0), "replicate"), taps[None, None], stride=2)[:, 0].T, {}
    torch.testing.assert_close(torch.cat([layer(piece, state) for piece in x.split(3, 1)], 1)[0], expected)


def test_the_fused_snake_leaves_torchs_threads_as_they_are():
    program = (
        "import torch; from vocable.layers.snake import Snake; torch.set_num_threads(2);"
        "Snake(1)(torch.ones(1, 1, 1), {}); assert torch.get_num_threads() == 2"
    )
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"NUMBA_NUM_THREADS": "3"}, check=True)


def test_the_gpus_snake_kernel_in_tritons_interpreter():
    pytest.importorskip("triton")
    job = Path(__file__).with_name("snake_job.py")
    subprocess.run([sys.executable, job], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


def test_kernels_are_kept_on_disk_only_where_they_can_be(monkeypatch):
    assert can_cache()
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert not can_cache()


@pytest.mark.parametrize("length", [3, 60, 61])
def test_a_steady_end_is_convolved_once_with_the_same_result(length):
    layers = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 3, padding=1), torch.nn.Conv1d(3, 3, 3, 2, padding=1))
    for sounding in range(length + 1):
        x = F.pad(torch.randn(2, 2, sounding), (0, length - sounding), value=-0.5)
        torch.testing.assert_close(over_padded(layers, x, stride=2, reach=2), layers(x))
