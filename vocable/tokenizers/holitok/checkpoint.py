"""Loading HoliTok, strictly, from files in its authors' format. Sizes are read off the shapes of the weights."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vocable.errors import VocableError
from vocable.layers.conv import Conv
from vocable.layers.modules import unfilled
from vocable.layers.snake import Snake, lowpass
from vocable.tokenizers.checkpoints import (
    Weights,
    assign,
    count_layers,
    fetch,
    fingerprint,
    fitting,
    plain_weight,
    read_plain,
)
from vocable.tokenizers.holitok.config import HoliTokSettings, SavedHoliTok, SemanticSettings
from vocable.tokenizers.holitok.model import HoliTok
from vocable.tokenizers.holitok.network import Recurrent
from vocable.tokenizers.holitok.semantic import SemanticEncoder

REPOSITORY = "bovod-sjtu/HoliTok"
FOLDERS = {"holitok-base": "HoliTok-Base", "holitok-unite": "HoliTok-Unite"}
CODEC, SEMANTIC = "model.pt", "semantic.pt"
HASHES = {
    "HoliTok-Base/model.pt": "bf69dd89c2fbcd511602377c9ac8bf559179667269f9820811a9c17cdc8d53a0",
    "HoliTok-Unite/model.pt": "93a7cb4cd39ad99e50ecbb03f48b97dc81da966e4ffcd76f8ce988ddf04c2dcb",
    "HoliTok-Base/semantic.pt": "ffbc2ddadbcf057da82267ea61e3fb6562877b79658d4f59149cd939358a8b91",
    "HoliTok-Unite/semantic.pt": "0db70c5f827aa847dbcc9799816600d46fe868a2e3119407236ea163eb3d9058",
}

# Weights that serve only the authors' training.
_SPARE = re.compile(
    r"(flow|gq|quantizer|supervise_net|sid_mlp|(self_distill|vq_ds|vq_us|before_vq|after_vq)_proj)\."
    r"|(wavlm|xvector|pitch|intensity|vq_recon)_|code_activity|decoder_buckets"
)
_SEMANTIC_KEYS = {
    "attention_norm": "attn_norm",
    "attention_out": "attn.o_proj",
    "mlp_norm": "ffn_norm",
    "mlp_in": "ffn.fc1",
    "mlp_out": "ffn.fc2",
}
_ENCODER = "audio_encoder.generator"


def load_released(name: str) -> HoliTok:
    """The semantic encoder is 2.7 GB, and is fetched only when it is asked for."""
    tokenizer = _load(name, _published(f"{FOLDERS[name]}/{CODEC}"), True)
    tokenizer.load_semantic = lambda: read_semantic(_published(f"{FOLDERS[name]}/{SEMANTIC}"))
    return tokenizer


def load_holitok(name: str, path: Path) -> HoliTok:
    """A `model.pt`, with the `semantic.pt` beside it if there is one."""
    semantic = path.with_name(SEMANTIC)
    tokenizer = _load(name, path, semantic.is_file())
    tokenizer.load_semantic = partial(read_semantic, semantic) if tokenizer.spec.semantic else None
    return tokenizer


def read_semantic(path: Path) -> SemanticEncoder:
    ours = re.compile(r"supervise_net\.(in_proj|encoder(?!\.speaker_token))\.")
    stored = read_plain(path, "semantic encoder")
    weights = {key.removeprefix("supervise_net."): each.float() for key, each in stored.items() if ours.match(key)}
    with fitting(weights, f"The weights in {path} are not those of HoliTok's semantic encoder"):
        hidden, width = weights["encoder.layers.0.ffn.fc1.weight"].shape
        layers = count_layers(weights, "encoder.layers")
        projection = weights.pop("in_proj.weight", torch.eye(width))
        own = {"inputs.weight": projection, "inputs.bias": weights.pop("in_proj.bias", torch.zeros(width))}
        for number in range(layers):
            theirs, block = f"encoder.layers.{number}", f"blocks.{number}"
            own[f"{block}.qkv.weight"] = torch.cat([weights.pop(f"{theirs}.attn.{x}_proj.weight") for x in "qkv"])
            for name, key in _SEMANTIC_KEYS.items():
                own |= {f"{block}.{name}.{part}": weights.pop(f"{theirs}.{key}.{part}") for part in ("weight", "bias")}
        with unfilled():
            encoder = SemanticEncoder(projection.shape[1], SemanticSettings(width, layers, hidden=hidden))
        assign(encoder, own)
    return encoder


def _published(filename: str) -> Path:
    path = fetch(REPOSITORY, filename)
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != HASHES[filename]:
            raise VocableError(
                f"{path} is not the {filename} that HoliTok's authors published: its SHA-256 differs. "
                "Delete it to fetch it again, or give its path to use it as it is."
            )
    return path


def _load(name: str, path: Path, has_semantic: bool) -> HoliTok:
    weights = {key: tensor.float() for key, tensor in read_plain(path, "HoliTok").items() if not _SPARE.match(key)}
    with fitting(weights, f"The weights in {path} are not those of HoliTok's codec"):
        settings = _sizes(weights)
        identity = fingerprint({"model": "holitok", **asdict(settings)}, weights)
        with unfilled():
            tokenizer = HoliTok(SavedHoliTok(settings, has_semantic=has_semantic), name, identity)
        for key, layer in _layers(tokenizer):
            # Copied, or the whole mapped file would stay in memory.
            assign(layer, {part: each.clone() for part, each in _convert(weights, key, layer, path).items()})
    return tokenizer


def _sizes(weights: Weights) -> HoliTokSettings:
    released = HoliTokSettings()
    convs = [0, *range(2, 3 * len(released.strides), 3)]
    return HoliTokSettings(
        width=len(weights["post_proj.bias"]),
        encoder_channels=[len(weights[f"{_ENCODER}.{number}.layer.bias"]) for number in convs],
        decoder_channels=len(weights["decoder.conv_pre.bias"]),
    )


def _layers(tokenizer: HoliTok) -> Iterator[tuple[str, nn.Module]]:
    """Each of our layers, after its name in the authors' files."""
    encoder: Any = tokenizer.encoder
    decoder: Any = tokenizer.decoder
    yield from ((f"{_ENCODER}.0.layer", encoder.stem), (f"{_ENCODER}.20.layer", encoder.ahead))
    for number, stage in enumerate(encoder.stages):
        yield f"{_ENCODER}.{2 + 3 * number}.layer", stage.down
        for place, unit in enumerate(stage.units.layer):
            key = f"{_ENCODER}.{3 + 3 * number}.layers.{place}"
            yield from ((f"{key}.2", unit.first), (f"{key}.5", unit.second))
    yield from (("enc_mi_layer", encoder.bottleneck), ("pre_proj", encoder.moments))
    yield from (
        ("post_proj", decoder.inputs),
        ("dec_mi_layer", decoder.bottleneck),
        ("decoder.conv_pre", decoder.ahead),
    )
    for number, stage in enumerate(decoder.stages):
        yield f"decoder.ups.{number}.0", stage.layer.up
        for block, branch in enumerate(stage.layer.branches, number * len(stage.layer.branches)):
            key = f"decoder.resblocks.{block}"
            for place, unit in enumerate(branch):
                yield from ((f"{key}.activations.{2 * place}", unit.before), (f"{key}.convs1.{place}", unit.first))
                yield from (
                    (f"{key}.activations.{2 * place + 1}", unit.between),
                    (f"{key}.convs2.{place}", unit.second),
                )
    yield from zip(("decoder.activation_post", "decoder.conv_post"), decoder.output.layer, strict=True)


def _convert(weights: Weights, key: str, layer: nn.Module, path: Path) -> Weights:
    def take(name: str) -> Tensor:
        return weights.pop(f"{key}.{name}")

    if isinstance(layer, Conv):
        weight = plain_weight(take("weight_v"), take("weight_g"))
        return layer.convert(weight, None if layer.linear.bias is None else take("bias"))
    if isinstance(layer, Snake):
        own = {"alpha": take("act.alpha"), "beta": take("act.beta")}
        filters = torch.stack([take("upsample.filter")[:, 0], take("downsample.lowpass.filter")[:, 0]])
        if layer.filters is None and not torch.allclose(filters, lowpass(), atol=1e-6):
            raise VocableError(f"{path} has other filters in {key} than HoliTok's fixed ones. Give a released model.")
        return own if layer.filters is None else own | {"filters": filters}
    if isinstance(layer, Recurrent):
        own = {
            f"{ours}.{part}": take(f"{n}.{part}")
            for ours, n in (("widen", 0), ("narrow", 2))
            for part in ("weight", "bias")
        }
        for name in layer.lstm.state_dict():
            _, depth, _, part = name.split(".")
            own[f"lstm.{name}"] = take(f"1.lstm.{part.removesuffix('0')}{depth}")
        return own
    return {"weight": take("weight")[:, :, 0], "bias": take("bias")}
