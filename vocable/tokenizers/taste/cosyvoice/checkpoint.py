"""Loading the vocoder, strictly, from TASTE's `voice_generator.pth`. Sizes are read off the shapes of the weights."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vocable.layers.conv import Conv
from vocable.layers.modules import unfilled
from vocable.layers.relative import RelativeTransformer
from vocable.tokenizers.checkpoints import Weights, assign, count_layers, fingerprint, fitting, plain_weight, read_plain
from vocable.tokenizers.taste.cosyvoice.config import HEAD_WIDTH, VocoderSettings
from vocable.tokenizers.taste.cosyvoice.vocoder import Vocoder

VOCODER_FILE = "cosyvoice/voice_generator.pth"
SPEAKER_FILE = "cosyvoice/speaker_embed.onnx"
UNITS_FILE = "cosyvoice/speech_tokenizer_v1.onnx"

_UNET = "flow.decoder.estimator"
_BLOCK_KEYS = {
    "attention_norm": ["norm1"],
    "qkv": ["attn1.to_q", "attn1.to_k", "attn1.to_v"],
    "attention_out": ["attn1.to_out.0"],
    "mlp_norm": ["norm3"],
    "mlp_in": ["ff.net.0.proj"],
    "mlp_out": ["ff.net.2"],
}

Layers = Iterator[tuple[Any, ...]]  # One of our layers, and the names in the file of those whose outputs it joins.


def load_vocoder(path: Path) -> Vocoder:
    """The frozen vocoder, in fp32 on the CPU, with its weight norm folded."""
    weights = {key: tensor.float() for key, tensor in read_plain(path, "vocoder").items()}
    with fitting(weights, f"The weights in {path} are not those of CosyVoice's vocoder"):
        settings = _sizes(weights)
        identity = fingerprint({"model": "cosyvoice", **asdict(settings)}, weights)
        with unfilled():
            vocoder = Vocoder(settings, identity)
        # The last quarter of the U-Net's inputs is a prompt's mel, which TASTE leaves at zero.
        for name in "block1.block.0", "res_conv":
            key = f"{_UNET}.down_blocks.0.0.{name}.weight"
            weights[key] = weights[key].split([3 * settings.mels, settings.mels], 1)[0]
        weights["hift.f0_predictor.classifier.weight"].unsqueeze_(2)
        for layer, *keys in (
            *_flow_layers(vocoder.flow),
            *_unet_layers(vocoder.flow.unet),
            *_hift_layers(vocoder.hift),
        ):
            assign(layer, _convert(weights, layer, keys))
    return vocoder.eval().requires_grad_(False)


def _sizes(weights: Weights) -> VocoderSettings:
    units, encoder_width = weights["flow.input_embedding.weight"].shape
    mels, speaker_width = weights["flow.spk_embed_affine_layer.weight"].shape
    heads, _ = weights["flow.encoder.encoders.0.self_attn.pos_bias_u"].shape
    inner, unet_width = weights[f"{_UNET}.down_blocks.0.1.0.attn1.to_q.weight"].shape
    return VocoderSettings(
        units=units,
        speaker_width=speaker_width,
        mels=mels,
        encoder_width=encoder_width,
        encoder_depth=count_layers(weights, "flow.encoder.encoders"),
        encoder_heads=heads,
        encoder_hidden=weights["flow.encoder.encoders.0.feed_forward.w_1.bias"].numel(),
        unet_width=unet_width,
        unet_heads=inner // HEAD_WIDTH,
        unet_middle_stages=count_layers(weights, f"{_UNET}.mid_blocks"),
        unet_stage_depth=count_layers(weights, f"{_UNET}.down_blocks.0.1"),
        pitch_width=weights["hift.f0_predictor.condnet.0.bias"].numel(),
        hift_width=weights["hift.conv_pre.bias"].numel(),
    )


def _flow_layers(flow: Any) -> Layers:
    yield flow.embedding, "flow.input_embedding"
    yield flow.speaker, "flow.spk_embed_affine_layer"
    yield flow.encoder, "flow.encoder"
    yield flow.narrow, "flow.encoder_proj"
    for number, layer in enumerate(flow.smooth):
        yield from _normed(layer, "flow.length_regulator.model", 3 * number)
    yield flow.content, f"flow.length_regulator.model.{3 * len(flow.smooth)}"


def _normed(layer: Any, key: str, first: int = 0) -> Layers:
    yield layer.conv, f"{key}.{first}"
    yield layer.norm, f"{key}.{first + 1}"


def _unet_layers(unet: Any) -> Layers:
    counts = {"down": 2, "mid": len(unet.stages) - 4, "up": 2}
    keys = [f"{_UNET}.{part}_blocks.{number}" for part, count in counts.items() for number in range(count)]
    for stage, key in zip(unet.stages, keys, strict=True):
        yield from _normed(stage.first, f"{key}.0.block1.block")
        yield from _normed(stage.second, f"{key}.0.block2.block")
        yield stage.bypass, f"{key}.0.res_conv"
        for number, block in enumerate(stage.blocks):
            for ours, names in _BLOCK_KEYS.items():
                yield block.get_submodule(ours), *(f"{key}.1.{number}.{name}" for name in names)
    yield unet.shifts, *(f"{key}.0.mlp.1" for key in keys)
    yield unet.time_in, f"{_UNET}.time_mlp.linear_1"
    yield unet.time_out, f"{_UNET}.time_mlp.linear_2"
    yield unet.down, f"{keys[0]}.2.conv"
    yield unet.before_middle, f"{keys[1]}.2"
    yield unet.up, f"{keys[-2]}.2.conv"
    yield unet.after_last, f"{keys[-1]}.2"
    yield from _normed(unet.final, f"{_UNET}.final_block.block")
    yield unet.output, f"{_UNET}.final_proj"


def _hift_layers(hift: Any) -> Layers:
    *convs, classifier = (layer for layer in hift.pitch.layer if isinstance(layer, Conv))
    yield from ((conv, f"hift.f0_predictor.condnet.{2 * number}") for number, conv in enumerate(convs))
    yield classifier, "hift.f0_predictor.classifier"
    yield hift.mix, "hift.m_source.l_linear"
    shaper = hift.filter.layer
    yield shaper.inputs, "hift.conv_pre"
    yield shaper.output, "hift.conv_post"
    for number, stage in enumerate((shaper.coarse, shaper.fine)):
        yield stage.up, f"hift.ups.{number}"
        yield stage.listen, f"hift.source_downs.{number}"
        yield from _branch_layers(stage.source, f"hift.source_resblocks.{number}")
        for place, branch in enumerate(stage.branches, number * len(stage.branches)):
            yield from _branch_layers(branch, f"hift.resblocks.{place}")


def _branch_layers(branch: Any, key: str) -> Layers:
    for number, unit in enumerate(branch):
        yield unit.before, f"{key}.activations1.{number}"
        yield unit.first, f"{key}.convs1.{number}"
        yield unit.between, f"{key}.activations2.{number}"
        yield unit.second, f"{key}.convs2.{number}"


def _convert(weights: Weights, layer: nn.Module, keys: list[str]) -> Weights:
    def take(name: str) -> Tensor:
        """A copy, so that the mapped file need not stay in memory."""
        return torch.cat([weights.pop(f"{key}.{name}") for key in keys])

    if isinstance(layer, RelativeTransformer):
        return layer.convert(take)
    if not isinstance(layer, Conv):
        return {name: take(name) for name in layer.state_dict()}
    weight = take("weight") if f"{keys[0]}.weight" in weights else plain_weight(take("weight_v"), take("weight_g"))
    return layer.convert(weight, take("bias"))
