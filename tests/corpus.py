"""A made-up language for tests: each word is a hum of its own pitch, so its text and times are known exactly."""

import json

import numpy as np
import torch
from safetensors.torch import load_file

import vocable
from vocable.settings import flatten

RATE = 16_000
ENGLISH = ("one", "café", "red", "21")
TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)

# Small enough to train a few steps in a moment.
MICRO = {
    "scratch": {"layers": 2, "width": 32, "heads": 2, "feedforward": 64},
    "text.kind": "letters",
    "speech.width": 16,
    "flow": {"width": 32, "layers": 1, "steps": 3, "temperature": 0.7},
    "gaussian.width": 16,
    "codes": {"depth_width": 32, "depth_layers": 0, "levels": 3, "temperature": 0.8},
    "voice.seconds": 0.3,
    "max_seconds": 4,
    "data.valid_share": 0.2,
    "train": {"steps": 4, "batch_seconds": 4, "warmup_steps": 0, "lr": 0.01, "log_every": 1, "tensorboard": False},
}
DIT = {
    "flow": {"network": "dit", "predicts": "velocity", "layers": 2, "heads": 2, "window": 3, "draws": 2},
    "flow.width": 32,
    "flow.steps": 3,
    "flow.history_noise": 0.1,
    "flow.unconditioned": 0.2,
    "flow.guidance": 1.2,
    "flow.solver": "midpoint",
    "adapter": {"kind": "patch", "layers": 1, "width": 16, "heads": 2},
    "ctc.weight": 0.3,
}
MICRO_CODEC = {
    "codec": {"filters": 2, "width": 8, "levels": 3, "codebook_size": 16},
    "codec.transformer": {"width": 16, "depth": 2, "heads": 2, "hidden": 24, "window": 16, "overlap": 4},
    "dropout": 0,
    "losses": {"critic_width": 2, "character_width": 8},
    "data.valid_share": 0.2,
    "train.accumulation": 1,
    "train": {"steps": 3, "batch_seconds": 1.28, "warmup_steps": 0, "log_every": 1, "tensorboard": False},
}
MICRO_HOLITOK = {
    "crop_seconds": 0.32,
    "codec": {"sample_rate": 16000, "width": 4, "strides": [4, 4, 4, 10], "encoder_channels": [2, 3, 4, 5, 6]},
    "codec.encoder_units": 2,
    "codec.lstm_layers": 1,
    "codec.decoder_channels": 16,
    "codec.kernels": [3, 5],
    "codec.dilations": [1, 3],
    "semantic": {"width": 8, "layers": 1, "heads": 2, "hidden": 8},
    "losses": {"period_width": 1, "spectrum_width": 2, "flow_width": 4},
    "stages": {"autoencoder": 2, "bottleneck": 2},
    "data.valid_share": 0.2,
    "train": {"steps": 6, "batch_seconds": 0.64, "log_every": 1, "tensorboard": False, "decay_share": 0},
    "train.precision": "fp32",
    "train.strategy": "single",
    "train.compile": False,
    "train.activation_checkpointing": False,
}


def hum(numbers, speaker=0):
    """The words with these numbers, and their times."""
    pieces, times, start = [], [], 0.0
    for number in numbers:
        seconds = 0.24 + 0.08 * number
        time = np.arange(round(seconds * RATE)) / RATE
        pitch = 130 * 1.6**number * (1 + 0.02 * speaker)
        wave = sum(np.sin(2 * np.pi * pitch * harmonic * time) / harmonic for harmonic in range(1, 5))
        pieces.append(0.2 * wave * np.hanning(len(time)) ** 0.3)
        times.append((round(start, 3), round(start + seconds, 3)))
        start += seconds
    return vocable.Audio(np.concatenate(pieces), RATE), times


def write_manifest(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def make_corpus(folder, words=ENGLISH, clips=12, longest=3, separator=" ", timed=True, seed=0, **fields):
    """Write clips by two speakers and their manifest, and return the manifest's path."""
    rng, rows = np.random.default_rng(seed), []
    for clip in range(clips):
        numbers = [clip % len(words), *rng.integers(len(words), size=rng.integers(longest))]
        audio, times = hum(numbers, speaker=clip % 2)
        audio.samples[0, :2] = torch.tensor([clip, seed]) / 32768  # Twins could not be held out from each other.
        audio.save(folder / f"{clip}.wav")
        row = {"id": f"clip-{seed}-{clip}", "audio": f"{clip}.wav", "speaker": f"speaker-{clip % 2}", **fields}
        row["text"] = separator.join(words[number] for number in numbers)
        if timed:
            row["words"] = [[*span, words[number]] for span, number in zip(times, numbers, strict=True)]
        rows.append(row)
    return write_manifest(folder / "manifest.jsonl", rows)


def make_tokenizer(folder):
    """A small Mimi with random weights. It loads in a moment, and needs no network."""
    from transformers import MimiConfig, MimiModel

    sizes = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_filters": 2,
        "upsample_groups": 32,
    }
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
    codes = {"codebook_size": 64, "codebook_dim": 16, "vector_quantization_hidden_dimension": 16, "num_quantizers": 8}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = MimiModel(MimiConfig(**sizes, **heads, **codes))
        for name, buffer in model.named_buffers():
            if name.endswith("embed_sum"):
                buffer.normal_(std=0.02)
    model.save_pretrained(folder)
    return folder


def make_backbone(folder, family, **settings):
    """Save a small random `transformers` model, and return it."""
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 99}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes | settings))
    model.save_pretrained(folder)
    return model.eval()


def make_chat_model(folder, template=TEMPLATE, byte_level=True):
    """A small random backbone with a tokenizer of its own. One that is not `byte_level` is like Llama 2's."""
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    pieces, control = Tokenizer(models.BPE(byte_fallback=not byte_level)), ["<|start|>", "<|end|>"]
    if byte_level:
        pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        pieces.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        steps = [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        pieces.decoder, alphabet = decoders.Sequence(steps), [*map(chr, range(33, 127)), *"\n▁éïÉ’你好世界，。"]
    trainer = trainers.BpeTrainer(vocab_size=300, special_tokens=control, initial_alphabet=alphabet)
    pieces.train_from_iterator(["the", " the", " the cat" * byte_level, " then", " there", "世界"] * 3, trainer)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token=control[1], chat_template=template)
    tokenizer.save_pretrained(folder)
    make_backbone(folder, "qwen3", tie_word_embeddings=True, vocab_size=len(tokenizer) + 3)
    return str(folder)


def make_teachers(folder, language_model):
    """The `teachers` settings of a small random WavLM, alone and as an x-vector model."""
    from transformers import Wav2Vec2FeatureExtractor, WavLMConfig, WavLMForXVector

    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    sizes |= {"conv_dim": [4] * 7, "num_conv_pos_embedding_groups": 2, "tdnn_dim": [4] * 5, "xvector_output_dim": 6}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = WavLMForXVector(WavLMConfig(**sizes, do_stable_layer_norm=True, initializer_range=0.3))
    for part in (model, Wav2Vec2FeatureExtractor(do_normalize=False)):
        part.save_pretrained(folder)
    return {"frames": str(folder), "frame_layer": 1, "speaker": str(folder), "language_model": language_model}


def train_holitok(data, teachers, out, settings=None, device="cpu"):
    """The whole recipe of `holitok`, on a very small model."""
    overrides = flatten(MICRO_HOLITOK | {"teachers": teachers}) | flatten(settings or {})
    return vocable.train("holitok", data, out, overrides=overrides, device=device)


def train_taslm(store, backbone, out, settings=None, device="cpu"):
    micro = {"tokenizer": vocable.Store(store).index.tokenizer, "backbone": backbone, "data.valid_share": 0.2}
    micro |= {"aligned": {"distillation": 0.9, "text_weight": 0.5, "dialogues": 0.5, "gate": 0.5}}
    micro |= {"flow": MICRO["flow"], "codes.temperature": 1, "train": MICRO["train"] | {"lr": 1e-3}}
    return vocable.train("taslm-emb-tiny", store, out, overrides=micro | (settings or {}), device=device)


def train_micro(data, out, settings=None, device="cpu", **options):
    return vocable.train("tiny", data, out, overrides=MICRO | (settings or {}), device=device, **options)


def train_codec(data, out, settings=None, device="cpu", **options):
    """The whole recipe of `past`, on a very small model."""
    return vocable.train("past", data, out, overrides=MICRO_CODEC | (settings or {}), device=device, **options)


def train_taste(store, out, settings=None, device="cpu"):
    """Five steps over the three stages, with the vocoder of `store`."""
    sizes = {
        "width": 4,
        "levels": 2,
        "codebook_size": 8,
        "speaker_width": 4,
        "vocoder": vocable.Store(store).index.tokenizer,
    }
    sizes["parallel"] = {"text_width": 8, "text_layers": 1, "width": 8, "layers": 1, "dropout": 0}
    sizes["units"] = {"layers": 1, "width": 16, "heads": 2, "feedforward": 16, "text_layers": 1, "speech_layers": 1}
    micro = {"taste": sizes, "text.kind": "letters", "stages": {"text": 2, "continuous": 1}, "data.valid_share": 0.2}
    micro["train"] = MICRO["train"] | {"steps": 5, "optimizer": "adamw", "lr": 1e-3}
    return vocable.train("taste-tiny", store, out, overrides=micro | (settings or {}), device=device)


def micro_arguments(data, out, settings):
    """The command line that does the same as `train_micro`."""
    pairs = [f"{key}={value}" for key, value in (flatten(MICRO) | flatten(settings)).items()]
    return ["train", "tiny", "--data", str(data), "--out", str(out), "--device", "cpu", "--json", *pairs]


def assert_same_weights(run, other, tolerance):
    weights = [load_file(folder / "model.safetensors") for folder in (run, other)]
    torch.testing.assert_close(*weights, atol=tolerance, rtol=0)
