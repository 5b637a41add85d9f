"""Loading Mimi, strictly, from a checkpoint in the `transformers` layout."""

import re
from dataclasses import asdict, fields
from pathlib import Path

import torch
from torch import Tensor, nn

from vocable.devices import autocast
from vocable.errors import VocableError
from vocable.files import read_json
from vocable.layers.conv import Conv, DepthwiseUpsample
from vocable.layers.modules import unfilled
from vocable.layers.transformer import WindowedTransformer
from vocable.tokenizers.checkpoints import assign, fetch, fingerprint, fitting, read_weights
from vocable.tokenizers.mimi.model import LEVELS, Mimi, MimiConfig

# Settings that would change the result without changing the shape of any weight.
_FIXED = {"hidden_act": "gelu", "pad_mode": "constant", "trim_right_ratio": 1.0, "use_causal_conv": True}

_BLOCK_KEYS = {
    "attention_norm.weight": "input_layernorm.weight",
    "attention_norm.bias": "input_layernorm.bias",
    "attention_out.weight": "self_attn.o_proj.weight",
    "attention_scale": "self_attn_layer_scale.scale",
    "mlp_norm.weight": "post_attention_layernorm.weight",
    "mlp_norm.bias": "post_attention_layernorm.bias",
    "mlp_in.weight": "mlp.fc1.weight",
    "mlp_out.weight": "mlp.fc2.weight",
    "mlp_scale": "mlp_layer_scale.scale",
}


def load_mimi(name: str, source: str) -> Mimi:
    config = _read_config(fetch(source, "config.json"))
    path = fetch(source, "model.safetensors")
    weights = {key: tensor for key, tensor in read_weights(path).items() if not _is_spare(key)}
    identity = fingerprint({"model": "mimi", "levels": LEVELS, **asdict(config)}, weights)
    with unfilled():
        mimi = Mimi(config, name, identity)

    with fitting(weights, f"The weights in {path} are not those of the Mimi in its config.json"):
        _load_side(mimi.encoder, weights, [*_conv_keys(weights, "encoder"), "downsample.conv"], "encoder_transformer")
        _load_side(mimi.decoder, weights, ["upsample.conv", *_conv_keys(weights, "decoder")], "decoder_transformer")
        assign(mimi.quantizer, _quantizer_weights(weights))
    with autocast(torch.device("cpu"), "fp32"):
        mimi.quantizer.fit_unmix()
    return mimi


def _read_config(path: Path) -> MimiConfig:
    settings = read_json(path)
    settings |= settings.get("rope_parameters") or {}  # Where transformers 5 saves rope_theta.
    for key, value in _FIXED.items():
        if settings.get(key, value) != value:
            raise VocableError(f"{path} sets {key} to {settings[key]!r}, and Vocable's Mimi supports only {value!r}.")
    try:
        return MimiConfig(**{field.name: settings[field.name] for field in fields(MimiConfig)})
    except KeyError as error:
        raise VocableError(f"{path} lacks the setting {error}. Copy it from kyutai/mimi's config.json.") from error


def _is_spare(key: str) -> bool:
    """Whether a weight serves only training, or a level beyond those that we use."""
    level = re.search(r"acoustic_residual_vector_quantizer\.layers\.(\d+)", key)
    return key.endswith(".initialized") or (level is not None and int(level[1]) >= LEVELS - 1)


def _conv_keys(weights: dict[str, Tensor], side: str) -> list[str]:
    """The names of one side's convolutions, in the order in which they run."""
    keys = [key.removesuffix(".weight") for key in weights if re.fullmatch(rf"{side}\.layers\..*\.weight", key)]
    return sorted(keys, key=lambda key: [int(number) for number in re.findall(r"\d+", key)])


def _load_side(side: nn.Module, weights: dict[str, Tensor], conv_keys: list[str], transformer_key: str) -> None:
    """Move the encoder's or decoder's weights out of `weights` and into `side`."""
    convs = [module for module in side.modules() if isinstance(module, Conv | DepthwiseUpsample)]
    for conv, key in zip(convs, conv_keys, strict=True):
        assign(conv, conv.convert(weights.pop(f"{key}.weight"), weights.pop(f"{key}.bias", None)))
    (transformer,) = (module for module in side.modules() if isinstance(module, WindowedTransformer))
    for index, block in enumerate(transformer.blocks):
        prefix = f"{transformer_key}.layers.{index}"
        qkv = torch.cat([weights.pop(f"{prefix}.self_attn.{part}_proj.weight") for part in "qkv"])
        renamed = {ours: weights.pop(f"{prefix}.{theirs}") for ours, theirs in _BLOCK_KEYS.items()}
        assign(block, {"qkv.weight": qkv, **renamed})


def _quantizer_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    def take(side: str, key: str) -> Tensor:
        return weights.pop(f"quantizer.{side}_residual_vector_quantizer.{key}")

    def codebook(side: str, level: int) -> Tensor:
        usage = take(side, f"layers.{level}.codebook.cluster_usage").clamp(min=1e-5)
        return take(side, f"layers.{level}.codebook.embed_sum") / usage[:, None]

    sides = "semantic", "acoustic"
    return {
        "project_in.weight": torch.cat([take(side, "input_proj.weight")[..., 0] for side in sides]),
        "semantic.codebooks": codebook("semantic", 0)[None],
        "acoustic.codebooks": torch.stack([codebook("acoustic", level) for level in range(LEVELS - 1)]),
        "project_out.weight": torch.cat([take(side, "output_proj.weight")[..., 0] for side in sides], dim=1),
    }
