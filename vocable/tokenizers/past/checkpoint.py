"""Loading PAST, strictly, from a checkpoint in its authors' format."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vocable.errors import VocableError
from vocable.layers.conv import Conv
from vocable.layers.lstm import ResidualLSTM
from vocable.layers.modules import unfilled
from vocable.layers.seanet import Seanet
from vocable.tokenizers.checkpoints import assign, fingerprint, fitting, plain_weight
from vocable.tokenizers.past.config import PastConfig, TransformerConfig
from vocable.tokenizers.past.model import Past, WholeClipPast
from vocable.tokenizers.past.pickled import Settings, read_pickle
from vocable.tokenizers.past.transformer import Transformer

# Settings that would change the result without changing the name or shape of any weight.
_FIXED = {
    "encodec.renormalize": False,
    "seanet.activation": "ELU",
    "seanet.activation_params.alpha": 1.0,
    "seanet.pad_mode": "constant",
    "seanet.decoder.trim_right_ratio": 1.0,
    "seanet.decoder.final_activation": None,
    "seanet.transformer_params.do_skip_connection": True,
}
# Weights that serve only training, or nothing.
_SPARE = re.compile(r"^auxiliary_tasks|word_embeddings|position_ids|\.pooler\.|\.(inited|cluster_size|embed_avg)$")
_BLOCK_KEYS = {
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "mlp_in": "intermediate.dense",
    "mlp_out": "output.dense",
    "mlp_norm": "output.LayerNorm",
}
_PARTS = ("weight", "bias")


def load_past(name: str, path: Path) -> Past:
    checkpoint = read_pickle(path)
    try:
        checkpoint = {**checkpoint}
        config = _read_config(Settings(checkpoint["xp.cfg"], path), path)
        stored = checkpoint["best_state"]["model"]  # the running average; a top-level "model" is the last step's
        # Copied, or the whole mapped file would stay in memory beside the weights that are converted.
        weights = {key: tensor.float().clone() for key, tensor in stored.items() if not _SPARE.search(key)}
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise VocableError(
            f"{path} is not a PAST checkpoint ({error!r}). It needs 'xp.cfg' and 'best_state'."
        ) from error
    identity = fingerprint({"model": "past", **asdict(config)}, weights)
    with fitting(weights, f"The weights in {path} are not those of the PAST that it describes"):
        with unfilled():
            transformer = Transformer(config.width, config.transformer, filler=True)
            past = WholeClipPast(config, transformer, name, identity)
        _load_side(past.encoder, weights, "encoder", lstm_index=3 * len(config.seanet.ratios) + 1)
        _load_side(past.decoder, weights, "decoder", lstm_index=1)
        assign(transformer, _transformer_weights(transformer, weights))
        tables = [weights.pop(f"quantizer.vq.layers.{level}._codebook.embed") for level in range(config.levels)]
        assign(past.quantizer, {"codebooks": torch.stack(tables)})
    return past


def _read_config(settings: Settings, path: Path) -> PastConfig:
    shared = {f"seanet.{side}.{key}": settings.get(f"seanet.{key}") for side, key in _overridden(settings)}
    for key, value in (shared | _FIXED).items():
        if (found := settings.get(key, value)) != value:
            raise VocableError(f"{path} sets {key} to {found!r}, and Vocable's PAST supports only {value!r}.")

    def under(group: str, *keys: str) -> list[Any]:
        return [settings[f"{group}.{key}"] for key in keys]

    kernels = "kernel_size", "residual_kernel_size", "last_kernel_size"
    sizes = "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
    return PastConfig(
        sample_rate=settings["encodec.sample_rate"],
        width=settings["seanet.dimension"],
        levels=settings["rvq.n_q"],
        codebook_size=settings["rvq.bins"],
        lstm_layers=settings["seanet.lstm"],
        bidirectional=settings["seanet.lstm_bidirectional"],
        seanet=Seanet(*under("seanet", "n_filters", "ratios", *kernels, "compress", "causal")),
        transformer=TransformerConfig(
            *under("seanet.transformer_params", *sizes, "max_frames_in_trans", "overlap_frames")
        ),
    )


def _overridden(settings: Settings) -> list[tuple[str, str]]:
    """The shared settings that one side sets for itself."""
    own = [(side, key) for side in ("encoder", "decoder") for key in settings.get(f"seanet.{side}") or {}]
    return [(side, key) for side, key in own if key in settings["seanet"]]


def _load_side(side: Any, weights: dict[str, Tensor], name: str, lstm_index: int) -> None:
    """Move the convolutions and the LSTM of the encoder or decoder out of `weights` and into `side`."""
    keys = [key.removesuffix(".weight_v") for key in weights if key.startswith(name) and key.endswith(".weight_v")]
    keys.sort(key=lambda key: [int(number) for number in re.findall(r"\d+", key)])
    for conv, key in zip([module for module in side.modules() if isinstance(module, Conv)], keys, strict=True):
        weight = plain_weight(weights.pop(f"{key}.weight_v"), weights.pop(f"{key}.weight_g"))
        assign(conv, conv.convert(weight, weights.pop(f"{key}.bias")))
    _load_lstm(side.lstm, weights, f"{name}.model.{lstm_index}")


def _load_lstm(lstm: ResidualLSTM, weights: dict[str, Tensor], prefix: str) -> None:
    layer: Any
    for number, layer in enumerate(lstm.layers):
        for cell, suffix in zip(layer, ("", "_reverse"), strict=False):
            names = [f"{part}_{source}_l" for part in _PARTS for source in ("ih", "hh")]
            assign(cell, {f"{name}0": weights.pop(f"{prefix}.lstm.{name}{number}{suffix}") for name in names})
    if isinstance(lstm.projection, nn.Linear):
        assign(lstm.projection, {part: weights.pop(f"{prefix}.projection.{part}") for part in _PARTS})


def _transformer_weights(transformer: Transformer, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    def take(key: str) -> Tensor:
        return weights.pop(f"encoder.encoder_transformer.{key}")

    embeddings = "transformer_encoder.embeddings"
    positions = take(f"{embeddings}.position_embeddings.weight") + take(f"{embeddings}.token_type_embeddings.weight")[0]
    ours = {"positions": positions}
    names = {"input": "in_projection", "output": "out_projection", "norm": f"{embeddings}.LayerNorm"}
    for number in range(len(transformer.blocks)):
        block = f"transformer_encoder.encoder.layer.{number}"
        names |= {f"blocks.{number}.{name}": f"{block}.{theirs}" for name, theirs in _BLOCK_KEYS.items()}
        for part in _PARTS:
            each = [take(f"{block}.attention.self.{role}.{part}") for role in ("query", "key", "value")]
            ours[f"blocks.{number}.qkv.{part}"] = torch.cat(each)
    return ours | {f"{name}.{part}": take(f"{theirs}.{part}") for name, theirs in names.items() for part in _PARTS}
