"""Loading the authors' tokenizer, strictly, from their release. Sizes are read off the shapes of the weights."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import WhisperForConditionalGeneration

from vocable.layers.compact import load_compact
from vocable.layers.modules import unfilled
from vocable.pretrained.whisper import whisper_config
from vocable.text.backbone import BackboneVocabulary
from vocable.tokenizers.checkpoints import Weights, assign, count_layers, fetch, fingerprint, fitting
from vocable.tokenizers.shards import Shards
from vocable.tokenizers.taste.config import AggregatorConfig, SavedTaste, TasteSettings, UnitsConfig
from vocable.tokenizers.taste.listener import ROLE, ReleasedListener
from vocable.tokenizers.taste.model import Taste
from vocable.tokenizers.taste.network import TasteNetwork
from vocable.tokenizers.taste.release import COSYVOICE, read_config
from vocable.tokenizers.taste.s3 import CosyVoice

QUANTIZER = "audio_tower.vq.rvq"

_ENCODER = "audio_tower.audio_joint_encoder_segmenter.audio_encoder.encoder"
_AGGREGATOR = "audio_tower.audio_joint_encoder_segmenter.audio_segmenter.decoder"
_DECODER = "speech_decoder"
_UNUSED = r"\.rvq\.mlps\.|\._codebook\.(initted|cluster_size|embed_avg)$"  # never run, or only in training

_TOWER = "audio_tower_config.kwargs_for_joint_encoder_segmenter"
_SUPPORTED = {
    f"{_TOWER}.forward_type": "asr_attn_pooling",
    f"{_TOWER}.is_word_level": True,
    f"{_TOWER}.skip_prefix_idx": 4,
    "speech_decoder_config.fuse_encoded_audio_text_type": "weighted_sum",
    "speech_decoder_config.fuse_encoded_audio_text_kwargs.normalize": False,
    "speech_decoder_config.encoder__normalize_before": True,
    "speech_decoder_config.encoder__input_layer": "linear",
    "speech_decoder_config.llm__input_layer": "linear_legacy",
    "speech_decoder_config.encoder__pos_enc_layer_type": "rel_pos_espnet",
    "speech_decoder_config.llm__pos_enc_layer_type": "rel_pos_espnet",
}


class ReleasedTaste(Taste):
    def pack(self, folder: Path) -> None:
        """It is found again by name."""


def load_released_taste(name: str, source: str) -> Taste:
    config, shards = read_config(source, _SUPPORTED), Shards(source, "audio_tower.", f"{_DECODER}.")
    shards.drop(_UNUSED)
    whisper = _whisper_name(config.get(f"{_TOWER}.model_name_or_path"))
    shallow_layer = config.get(f"{_TOWER}.target_hidden_layer", AggregatorConfig().shallow_layer)
    vocoder, vocabulary = CosyVoice(COSYVOICE, partial(fetch, source)), BackboneVocabulary("keep", whisper)
    misfit = f"The weights in {source} are not those of a TASTE tokenizer on '{whisper}'"
    with fitting(shards, misfit):
        model = _whisper(whisper, shards)
        listener = ReleasedListener(whisper, shallow_layer, model)
        weights = {key: shards.pop(key) for key in list(shards)}
    parts = {"whisper": listener.fingerprint, "vocoder": vocoder.fingerprint}
    identity = fingerprint({"model": "released taste", **parts}, weights)
    with fitting(weights, misfit):
        settings = _sizes(weights, whisper, shallow_layer)
        with unfilled():
            network = TasteNetwork(settings, listener, vocabulary.size, vocoder)
        load_compact(network, _convert(weights, network))
    del model.model.decoder.layers, model.model.decoder.layer_norm
    saved = SavedTaste(settings, "en", None, listener.fingerprint, vocoder.fingerprint)
    return ReleasedTaste(name, identity, saved, network, listener, vocoder, vocabulary)


def _whisper_name(named: Any) -> str:
    """The model that the tokenizer began as. A config may name it by a path that only its authors have."""
    usable = isinstance(named, str) and (re.fullmatch(r"\w[\w.-]*/[\w.-]+", named) or Path(named).is_dir())
    return named if usable else TasteSettings().whisper


def folded(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The weight and bias of two linear layers in a row."""
    (weight, bias), (then, offset) = ([each.float() for each in layer] for layer in (first, second))
    return then @ weight, F.linear(bias, then, offset)


def layer(take: Callable[[str], Tensor], key: str) -> tuple[Tensor, Tensor]:
    return take(f"{key}.weight"), take(f"{key}.bias")


def _whisper(name: str, shards: Shards) -> Any:
    """The encoder and the aggregator's embeddings. The decoder's blocks are only shapes for the aggregator to copy."""
    config = whisper_config(name, ROLE)
    config.decoder_layers = count_layers(shards, f"{_AGGREGATOR}.layers")
    with unfilled():
        model: Any = WhisperForConditionalGeneration(config)
    encoder, decoder = model.model.encoder, model.model.decoder
    load_compact(encoder, {key: shards.pop(f"{_ENCODER}.{key}") for key in encoder.state_dict()})
    del model.proj_out
    assign(decoder.embed_tokens, {"weight": shards.pop(f"{_AGGREGATOR}.embed_tokens.weight")})  # as narrow as stored
    assign(decoder.embed_positions, {"weight": shards.pop(f"{_AGGREGATOR}.embed_positions.weight").float()})
    return model


def _sizes(weights: Weights, whisper: str, shallow_layer: int) -> TasteSettings:
    _, codebook_size, width = weights[f"{QUANTIZER}.layers.0._codebook.embed"].shape
    heads, head_width = weights[f"{_DECODER}.llm.encoders.0.self_attn.pos_bias_u"].shape
    return TasteSettings(
        whisper=whisper,
        vocoder=COSYVOICE,
        width=width,
        levels=count_layers(weights, f"{QUANTIZER}.layers"),
        codebook_size=codebook_size,
        speaker_width=weights[f"{_DECODER}.spk_embed_affine_layer.weight"].shape[-1],
        aggregator=AggregatorConfig(
            shallow_layer, count_layers(weights, f"{_AGGREGATOR}.layers"), 0, unit_length=False
        ),
        units=UnitsConfig(
            layers=count_layers(weights, f"{_DECODER}.llm.encoders"),
            width=heads * head_width,
            heads=heads,
            feedforward=len(weights[f"{_DECODER}.llm.encoders.0.feed_forward.w_1.bias"]),
            text_layers=count_layers(weights, f"{_DECODER}.text_encoder.encoders"),
            speech_layers=count_layers(weights, f"{_DECODER}.audio_token_encoder.encoders"),
            positions="relative",
            input_width=weights[f"{_DECODER}.text_embedding.weight"].shape[-1],
        ),
    )


def _convert(weights: Weights, network: Any) -> Weights:
    """The quantiser's way back to Whisper's width is folded into the layer that reads it."""

    def take(name: str, part: str = "") -> Tensor:
        return weights.pop(f"{_DECODER}.{part}{name}")

    levels = range(len(network.quantizer.codebooks))
    codebooks = torch.cat([weights.pop(f"{QUANTIZER}.layers.{level}._codebook.embed") for level in levels]).float()
    head, biases = layer(take, "llm_decoder")
    own = {
        "quantizer.codebooks": codebooks,
        "quantizer.use": torch.zeros(codebooks.shape[:2]),
        "decoder.embedding.weight": take("text_embedding.weight"),
        "decoder.gates": take("fuse_encoded_audio_text_module.weights"),
        "decoder.marks": take("llm_embedding.weight")[:, None],
        "decoder.codes": F.pad(take("speech_embedding.weight"), (0, 0, 0, 1))[None],
        "decoder.heads": head.T[None],
        "decoder.biases": biases[None],
        "decoder.withheld": codebooks.mean(1).sum(0),  # The release never went without a code, so it gets the mean.
    }
    layers = {
        "aggregator.norm": layer(weights.pop, f"{_AGGREGATOR}.layer_norm"),
        "aggregator.output": layer(weights.pop, f"{QUANTIZER}.project_in"),
        "decoder.delivery": folded(
            layer(weights.pop, f"{QUANTIZER}.project_out"), layer(take, "audio_embed_affine_layer")
        ),
        "decoder.text_out": layer(take, "text_encoder_affine_layer"),
        "decoder.speech_out": layer(take, "audio_token_encoder_affine_layer"),
        "decoder.speaker": layer(take, "spk_embed_affine_layer"),
    }
    for key, (weight, bias) in layers.items():
        own |= {f"{key}.weight": weight, f"{key}.bias": bias}
    for number, block in enumerate(network.aggregator.blocks):
        for key in block.layer.state_dict():
            own[f"aggregator.blocks.{number}.layer.{key}"] = weights.pop(f"{_AGGREGATOR}.layers.{number}.{key}")
    for ours, theirs in {"text": "text_encoder", "speech": "audio_token_encoder", "stack": "llm"}.items():
        stack = network.decoder.get_submodule(ours).convert(partial(take, part=f"{theirs}."))
        own |= {f"decoder.{ours}.{key}": weight for key, weight in stack.items()}
    return own
