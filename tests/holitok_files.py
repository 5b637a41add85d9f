"""Checkpoints with random weights, in the format in which HoliTok's authors publish theirs."""

import torch
from past_files import weights_of_layout

from vocable.layers.snake import lowpass

STRIDES = (2, 2, 2, 4, 6, 10)


def save_holitok(path, weights):
    path.parent.mkdir(exist_ok=True)
    torch.save({"format": "holitok-runtime-state-dict-v1", "model_name": "test", "model": weights}, path)
    return path


def reference_weights(tensors):
    listed = {each["key"]: torch.tensor(each["values"]).view(each["shape"]) for each in tensors if "values" in each}
    return listed | weights_of_layout([each for each in tensors if "values" not in each])


def small_holitok():
    """The released depth and strides, with a few channels."""
    weights, width, generator = {}, 4, torch.Generator().manual_seed(0)

    def put(key, *shape, scale=0.1, mean=0.0):
        weights[key] = mean + scale * torch.randn(shape, generator=generator)

    def conv(key, first, second, kernel, bias=None, gain=1.0):
        put(f"{key}.weight_v", first, second, kernel)
        put(f"{key}.weight_g", first, 1, 1, scale=gain / 10, mean=gain)
        if bias != 0:
            put(f"{key}.bias", bias or first, scale=0.03)

    def snake(key, channels, filters=1):
        for name in ("alpha", "beta"):
            put(f"{key}.act.{name}", channels)
        for name in ("upsample", "downsample.lowpass"):
            weights[f"{key}.{name}.filter"] = lowpass().repeat(filters, 1, 1)

    def linear(key, *shape):
        put(f"{key}.weight", *shape, scale=shape[1] ** -0.5)
        put(f"{key}.bias", shape[0])

    conv("audio_encoder.generator.0.layer", 3, 1, 3, gain=10)
    conv("audio_encoder.generator.20.layer", width, 3, 5)
    conv("decoder.conv_pre", 64, width, 5)
    for stage, stride in enumerate(STRIDES):
        conv(f"audio_encoder.generator.{2 + 3 * stage}.layer", 3, 3, 2 * stride)
        conv(f"decoder.ups.{5 - stage}.0", 2 << stage, 1 << stage, 2 * stride, bias=1 << stage)
        for number in range(6):
            for place in (2, 5):
                conv(f"audio_encoder.generator.{3 + 3 * stage}.layers.{number}.{place}", 3, 3, 3, gain=0.4)
            for block, kernel in enumerate((3, 7, 11), 3 * (5 - stage)):
                snake(f"decoder.resblocks.{block}.activations.{number}", 1 << stage)
                key = f"decoder.resblocks.{block}.convs{1 + number % 2}.{number // 2}"
                conv(key, 1 << stage, 1 << stage, kernel, gain=0.3)
    snake("decoder.activation_post", 1)
    conv("decoder.conv_post", 1, 1, 7, bias=0, gain=0.2)
    for key in ("enc_mi_layer", "dec_mi_layer"):
        linear(f"{key}.0", 4 * width, width)
        linear(f"{key}.2", width, 4 * width)
        for name, weight in torch.nn.LSTM(4 * width, 4 * width, 4, device="meta").named_parameters():
            put(f"{key}.1.lstm.{name}", *weight.shape, scale=0.3)
    linear("pre_proj", 2 * width, width, 1)
    linear("post_proj", width, width, 1)
    return weights
