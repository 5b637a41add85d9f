"""Checkpoints with random weights, in the format in which PAST's authors publish theirs."""

import zlib

import numpy as np
import torch
from omegaconf import OmegaConf
from transformers import BertConfig, BertModel


def save_past(path, config, weights, **others):
    torch.save({"xp.cfg": OmegaConf.create(config), "best_state": {"model": weights}, **others}, path)
    return path


def weights_of_layout(tensors):
    """The weights that the reference vectors were made with."""
    weights = {}
    for each in tensors:
        noise = np.random.RandomState(zlib.crc32(each["key"].encode())).standard_normal(each["shape"])
        weights[each["key"]] = torch.from_numpy((noise * each["std"] + each["mean"]).astype(each["dtype"]))
    return weights


def small_past(causal=False):
    """The settings and weights of a small model, whose windows are a few frames long."""
    sizes = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 20}
    seanet = {"dimension": 8, "n_filters": 2, "ratios": [8, 5, 4, 2], "compress": 2, "causal": "${encodec.causal}"}
    seanet |= {"kernel_size": 7, "residual_kernel_size": 3, "last_kernel_size": 7, "lstm": 2}
    seanet |= {"lstm_bidirectional": not causal, "encoder": {}, "decoder": {"trim_right_ratio": 1.0}}
    seanet["transformer_params"] = sizes | {"max_frames_in_trans": 6, "overlap_frames": 2}
    config = {"rate": 16000, "encodec": {"causal": causal, "sample_rate": "${rate}"}, "seanet": seanet}
    config |= {"rvq": {"n_q": 4, "bins": 32}, "user": "${oc.env:NO_SUCH_VARIABLE}"}
    weights = {}

    def conv(key, inputs, outputs, kernel, kind="conv"):
        shape = (outputs, inputs, kernel) if kind == "conv" else (inputs, outputs, kernel)
        parts = {"weight_v": torch.randn(shape), "weight_g": 0.7 + torch.rand(shape[0], 1, 1)}
        add(f"{key}.{kind}.{kind}", parts | {"bias": 0.03 * torch.randn(outputs)})

    def add(prefix, parts):
        parts = parts if isinstance(parts, dict) else parts.state_dict()
        weights.update({f"{prefix}.{name}": tensor for name, tensor in parts.items()})

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for key, *shape in [("encoder.model.0", 1, 2), ("encoder.model.15", 32, 8)]:
            conv(key, *shape, 7)
        for key, *shape in [("decoder.model.0", 8, 32), ("decoder.model.15", 2, 1)]:
            conv(key, *shape, 7)
        for stage, ratio in enumerate([2, 4, 5, 8]):
            width = 2 << stage
            conv(f"encoder.model.{3 + 3 * stage}", width, 2 * width, 2 * ratio)
            conv(f"decoder.model.{12 - 3 * stage}", 2 * width, width, 2 * ratio, "convtr")
            for unit in f"encoder.model.{1 + 3 * stage}", f"decoder.model.{13 - 3 * stage}":
                conv(f"{unit}.block.1", width, width // 2, 3)
                conv(f"{unit}.block.3", width // 2, width, 1)
        for key in "encoder.model.13", "decoder.model.1":
            add(f"{key}.lstm", torch.nn.LSTM(32, 32, 2, bidirectional=not causal))
            add(f"{key}.projection", {} if causal else torch.nn.Linear(64, 32))
        bert = BertModel(BertConfig(**sizes, vocab_size=3, max_position_embeddings=6, initializer_range=0.3))
        parts = {"in_projection": torch.nn.Linear(8, 12), "out_projection": torch.nn.Linear(12, 8)}
        add("encoder.encoder_transformer", torch.nn.ModuleDict(parts | {"transformer_encoder": bert}))
        for level in range(4):
            add(f"quantizer.vq.layers.{level}._codebook", {"embed": torch.randn(32, 8) * 0.3 / (1 + level)})
    return config, weights


def make_past(path, causal=False):
    return save_past(path, *small_past(causal))
