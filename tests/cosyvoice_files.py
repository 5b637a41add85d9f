"""CosyVoice's vocoder, speaker model and speech tokenizer with random weights, in the layout of TASTE's release."""

import math
from dataclasses import replace

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper, save
from past_files import weights_of_layout

from vocable.tokenizers.taste.cosyvoice.checkpoint import SPEAKER_FILE, UNITS_FILE, VOCODER_FILE
from vocable.tokenizers.taste.cosyvoice.config import HEAD_WIDTH, VocoderSettings

TINY = VocoderSettings(
    encoder_width=16,
    encoder_depth=2,
    encoder_heads=2,
    encoder_hidden=24,
    unet_width=16,
    unet_heads=2,
    unet_middle_stages=1,
    unet_stage_depth=1,
    pitch_width=8,
    hift_width=16,
)


def save_cosyvoice(folder, **sizes):
    """Write `cosyvoice/` into `folder`. `sizes` replace those of `TINY`, such as `units` and `speaker_width`."""
    settings = replace(TINY, **sizes)
    (folder / VOCODER_FILE).parent.mkdir(parents=True, exist_ok=True)
    torch.save(vocoder_weights(settings), folder / VOCODER_FILE)
    _save_speaker_model(folder / SPEAKER_FILE, settings.speaker_width)
    _save_unit_model(folder / UNITS_FILE, settings.units)
    return folder


def vocoder_weights(settings):
    """Seeded by their names, and scaled for voiced and unvoiced frames and a wave that seldom clips."""
    layout = Layout()
    _flow(layout, settings)
    _unet(layout, settings)
    _hift(layout, settings)
    return weights_of_layout(layout.tensors)


class Layout:
    def __init__(self):
        self.tensors = []

    def put(self, key, *shape, std=0.1, mean=0.0):
        self.tensors.append({"key": key, "shape": shape, "std": std, "mean": mean, "dtype": "float32"})

    def layer(self, key, *shape, bias=True, gain=1.0):
        self.put(f"{key}.weight", *shape, std=gain * math.prod(shape[1:]) ** -0.5)
        if bias:
            self.put(f"{key}.bias", shape[0])

    def norm(self, key, width):
        self.put(f"{key}.weight", width, mean=1.0)
        self.put(f"{key}.bias", width)

    def normalised(self, key, *shape, outputs=None, gain=1.0, bias=0.0):
        self.put(f"{key}.weight_v", *shape)
        self.put(f"{key}.weight_g", shape[0], 1, 1, std=gain / 10, mean=gain)
        self.put(f"{key}.bias", outputs or shape[0], mean=bias)

    def stack(self, name, inputs, width, depth, heads, hidden, norms=("norm_mha", "norm_ff")):
        self.layer(f"{name}.embed.out.0", width, inputs)
        self.norm(f"{name}.embed.out.1", width)
        self.norm(f"{name}.after_norm", width)
        for key in (f"{name}.encoders.{number}" for number in range(depth)):
            for part in "q", "k", "v", "pos":
                self.layer(f"{key}.self_attn.linear_{part}", width, width, bias=part != "pos")
            self.layer(f"{key}.self_attn.linear_out", width, width, gain=width**0.5)
            for part in "uv":
                self.put(f"{key}.self_attn.pos_bias_{part}", heads, width // heads, std=0.5)
            self.layer(f"{key}.feed_forward.w_1", hidden, width)
            self.layer(f"{key}.feed_forward.w_2", width, hidden, gain=width**0.5)
            for norm in norms:
                self.norm(f"{key}.{norm}", width)


def _flow(layout, settings):
    width, mels, heads = settings.encoder_width, settings.mels, settings.encoder_heads
    layout.put("flow.input_embedding.weight", settings.units, width, std=1.0)
    layout.layer("flow.spk_embed_affine_layer", mels, settings.speaker_width, gain=10)
    layout.stack("flow.encoder", width, width, settings.encoder_depth, heads, settings.encoder_hidden)
    layout.layer("flow.encoder_proj", mels, width)
    for number in range(0, 12, 3):
        layout.layer(f"flow.length_regulator.model.{number}", mels, mels, 3)
        layout.norm(f"flow.length_regulator.model.{number + 1}", mels)
    layout.layer("flow.length_regulator.model.12", mels, mels, 1)


def _unet(layout, settings):
    unet, width, inner = "flow.decoder.estimator", settings.unet_width, settings.unet_heads * HEAD_WIDTH

    def normed(key, inputs):
        layout.layer(f"{key}.block.0", width, inputs, 3)
        layout.norm(f"{key}.block.1", width)

    stages = {"down_blocks.0": 4 * settings.mels, "down_blocks.1": width}
    stages |= {f"mid_blocks.{number}": width for number in range(settings.unet_middle_stages)}
    for name, inputs in (stages | {"up_blocks.0": 2 * width, "up_blocks.1": 2 * width}).items():
        layout.layer(f"{unet}.{name}.0.mlp.1", width, 4 * width)
        normed(f"{unet}.{name}.0.block1", inputs)
        normed(f"{unet}.{name}.0.block2", width)
        layout.layer(f"{unet}.{name}.0.res_conv", width, inputs, 1, gain=0.7)
        for number in range(settings.unet_stage_depth):
            key = f"{unet}.{name}.1.{number}"
            for part in "qkv":
                layout.layer(f"{key}.attn1.to_{part}", inner, width, bias=False)
            layout.layer(f"{key}.attn1.to_out.0", width, inner)
            layout.layer(f"{key}.ff.net.0.proj", 4 * width, width)
            layout.layer(f"{key}.ff.net.2", width, 4 * width)
            for norm in "norm1", "norm3":
                layout.norm(f"{key}.{norm}", width)
    for name in "down_blocks.0.2.conv", "down_blocks.1.2", "up_blocks.1.2":
        layout.layer(f"{unet}.{name}", width, width, 3)
    layout.layer(f"{unet}.up_blocks.0.2.conv", width, width, 4)
    layout.layer(f"{unet}.time_mlp.linear_1", 4 * width, 4 * settings.mels)
    layout.layer(f"{unet}.time_mlp.linear_2", 4 * width, 4 * width)
    normed(f"{unet}.final_block", width)
    layout.layer(f"{unet}.final_proj", settings.mels, width, 1)


def _hift(layout, settings):
    width, pitch = settings.hift_width, settings.pitch_width

    def branch(key, channels, kernel):
        for place in (f"{half}.{number}" for half in (1, 2) for number in range(3)):
            layout.normalised(f"{key}.convs{place}", channels, channels, kernel, gain=0.5)
            layout.put(f"{key}.activations{place}.alpha", channels, std=0.2, mean=1.0)

    for number in range(5):
        layout.normalised(f"hift.f0_predictor.condnet.{2 * number}", pitch, pitch if number else settings.mels, 3)
    layout.layer("hift.f0_predictor.classifier", 1, pitch, gain=200)
    layout.layer("hift.m_source.l_linear", 1, 9)
    layout.normalised("hift.conv_pre", width, settings.mels, 7)
    for stage, (listens, kernel) in enumerate([(16, 7), (1, 11)]):
        channels = width >> (stage + 1)
        layout.normalised(f"hift.ups.{stage}", 2 * channels, channels, 16, outputs=channels)
        layout.layer(f"hift.source_downs.{stage}", channels, 18, listens)
        branch(f"hift.source_resblocks.{stage}", channels, kernel)
        for number, own in enumerate((3, 7, 11), 3 * stage):
            branch(f"hift.resblocks.{number}", channels, own)
    layout.normalised("hift.conv_post", 18, width // 4, 7, gain=0.5, bias=-0.5)


def _save_speaker_model(path, width):
    """Filterbanks [1, frames, 80] to [1, width]."""
    nodes = [
        helper.make_node("MatMul", ["input", "weight"], ["mixed"]),
        helper.make_node("Relu", ["mixed"], ["bent"]),
        helper.make_node("ReduceMean", ["bent"], ["output"], axes=[1], keepdims=0),
    ]
    inputs = [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, "frames", 80])]
    output = helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, width])
    _save_onnx(path, nodes, inputs, output, np.random.RandomState(0).standard_normal((80, width)))


def _save_unit_model(path, units):
    """A log-mel [1, 128, frames] and its length to units [1, frames / 2]."""
    nodes = [
        helper.make_node("Conv", ["feats", "weight"], ["scores"], strides=[2], pads=[1, 1]),
        helper.make_node("ArgMax", ["scores"], ["indices"], axis=1, keepdims=0),
    ]
    inputs = [
        helper.make_tensor_value_info("feats", TensorProto.FLOAT, [1, 128, "frames"]),
        helper.make_tensor_value_info("feats_length", TensorProto.INT32, [1]),
    ]
    output = helper.make_tensor_value_info("indices", TensorProto.INT64, [1, "units"])
    weight = np.random.RandomState(1).standard_normal((units, 128, 3))
    _save_onnx(path, nodes, inputs, output, weight - weight.mean((1, 2), keepdims=True))


def _save_onnx(path, nodes, inputs, output, weight):
    graph = helper.make_graph(nodes, "tiny", inputs, [output], [numpy_helper.from_array(np.float32(weight), "weight")])
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
