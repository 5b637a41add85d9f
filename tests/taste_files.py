"""A TASTE and its TASLM with seeded weights, in the layout of the authors' release. Only Whisper's encoder is real."""

import json
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import torch
from cosyvoice_files import Layout, save_cosyvoice
from past_files import weights_of_layout
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import (
    AutoConfig,
    PreTrainedTokenizerFast,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperModel,
    WhisperTokenizer,
)

from vocable import Audio
from vocable.devices import moved
from vocable.layers.packing import Packing
from vocable.lm.layouts import teach
from vocable.lm.sequence import pack
from vocable.noise import Noise, keyed, seeded
from vocable.tokenizers.taste.script import Script, Speech

TOWER = "audio_tower.audio_joint_encoder_segmenter"
LLAMA = "spoken_lm.language_model.base_model.model"


@dataclass(frozen=True)
class Sizes:
    whisper: str = "openai/whisper-tiny"
    shallow_layer: int = 2
    code_width: int = 8
    codebook_size: int = 16
    units: int = 64
    speaker_width: int = 8
    input_width: int = 8
    unit_width: int = 16
    unit_heads: int = 2
    unit_hidden: int = 24
    unit_layers: int = 2
    vocabulary: int = 272
    width: int = 32
    heads: int = 4
    key_heads: int = 2
    hidden: int = 48
    layers: int = 2
    rank: int = 4


def make_case(sizes=Sizes()):
    """Seeded inputs for `results`. The wave is a gliding tone in noise."""
    rng, time = np.random.RandomState(0), np.arange(32000) / 16000
    wave = 0.2 * np.sin(2 * np.pi * (150 + 100 * time) * time) * np.sin(9 * time) + 0.02 * rng.standard_normal(32000)
    speaker = rng.standard_normal(sizes.speaker_width)
    floats = {"wave": wave, "speaker": speaker / np.linalg.norm(speaker)}
    units = torch.tensor(rng.randint(sizes.units, size=12))
    return {name: torch.tensor(each).float() for name, each in floats.items()} | {"units": units}


def save_release(folder, sizes=Sizes()):
    """Each part is a shard of its own, in bf16."""
    whisper, files = AutoConfig.from_pretrained(sizes.whisper), {}
    save_cosyvoice(folder, units=sizes.units, speaker_width=sizes.speaker_width)
    _save_vocabulary(folder / "llama_tokenizer")
    for name, fill in {"tower": _tower, "decoder": _decoder, "lm": _lm}.items():
        fill(layout := Layout(), sizes, whisper)
        weights = {each["key"]: weights_of_layout([each])[each["key"]].bfloat16() for each in layout.tensors}
        if name == "tower":
            encoder = WhisperModel.from_pretrained(sizes.whisper, dtype="bfloat16").encoder.state_dict()
            weights |= {f"{TOWER}.audio_encoder.encoder.{key}": weight for key, weight in encoder.items()}
        if name == "decoder":  # It never ends by itself, so that the aligner has enough audio to time words in.
            weights["speech_decoder.llm_decoder.bias"][-1] = -30
        save_file(weights, folder / f"{name}.safetensors", {"format": "pt"})
        files |= dict.fromkeys(weights, f"{name}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    (folder / "config.json").write_text(json.dumps(_config(sizes)))
    return folder


@torch.no_grad()
def results(model, case, text):
    """What each part makes of the `case`'s 16 kHz wave, speaker vector and units, to set beside the authors' code."""
    taste, lm, words, found = model.tokenizer, model.lm, text.split(), {}
    hook = taste.network.aggregator.register_forward_hook(lambda *call: found.update(vectors=call[2][0]))
    with patch.object(taste, "_time", lambda *_, check: torch.zeros(len(words), 2)):  # The wave says no words.
        tokens = taste.encode(Audio(case["wave"], 16000), text)
    hook.remove()

    script, units = Script.of([taste.vocabulary.read(words, "en")], taste.vocabulary.size), case["units"]
    given = [moved(each, lm.device) for each in (script, tokens.latents[None], case["speaker"][None])]
    speech = moved(Speech(units[None, :, None], torch.tensor([len(units)]), None), lm.device)
    found["unit_logits"] = taste.network.decoder.teach(*given, speech)[0][:, :, 0]
    with patch("vocable.tokenizers.taste.units.sample_classes", lambda logits, *_: logits.argmax(1)):
        found["greedy_units"] = taste.network.decoder.speak(*given, 0)[0].units[:40, 0]

    packed = moved(pack([teach("aligned", model._turn(tokens, model._prompter.plain))]), lm.device)
    hidden = lm.hidden(packed, Packing(packed.lengths, lm.device))
    places = packed.speech_targets[0]
    predicted = lm.head.sample(hidden[places], Noise([keyed(0)], [len(places)], lm.device), lm.head.temperature)
    found |= {"text_logits": lm.backbone.logits(hidden[:-1]), "predicted": predicted}
    found |= {"codes": tokens.codes, "predicted_codes": taste.quantize(predicted)}
    return {name: each.cpu() for name, each in found.items()}


def save_whisper(folder):
    """A random one that spells in bytes, for tests without a network."""
    control = [f"<|{name}|>" for name in ("endoftext", "startoftranscript", "notimestamps")]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *control]
    tokenizer = WhisperTokenizer({piece: number for number, piece in enumerate(pieces)}, [])
    tokenizer.add_tokens(control, special_tokens=True)
    sizes = {"d_model": 16, "vocab_size": len(pieces), "pad_token_id": 0, "decoder_start_token_id": 257}
    sizes |= dict.fromkeys(("bos_token_id", "eos_token_id"), 256)
    for side in "encoder", "decoder":
        sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
    with seeded(torch.device("cpu"), 0):
        model = WhisperForConditionalGeneration(WhisperConfig(**sizes))
    for part in (model, tokenizer, WhisperFeatureExtractor()):
        part.save_pretrained(folder)
    return str(folder)


def _config(sizes):
    """What Vocable reads of it."""
    tower = {"model_name_or_path": sizes.whisper, "target_hidden_layer": sizes.shallow_layer}
    rope = {"factor": 32.0, "high_freq_factor": 4.0, "low_freq_factor": 1.0, "original_max_position_embeddings": 8192}
    text = {"model_type": "llama", "vocab_size": sizes.vocabulary, "hidden_size": sizes.width, "rms_norm_eps": 1e-5}
    text |= {"num_attention_heads": sizes.heads, "num_key_value_heads": sizes.key_heads, "tie_word_embeddings": True}
    text |= {"intermediate_size": sizes.hidden, "num_hidden_layers": sizes.layers, "max_position_embeddings": 131072}
    return {
        "model_type": "taste",
        "audio_tower_config": {"kwargs_for_joint_encoder_segmenter": tower},
        "spoken_lm_config": {"delay": 1, "kwargs_for_lora": {"lora_r": sizes.rank, "lora_alpha": 2 * sizes.rank}},
        "text_config": text | {"rope_theta": 500000.0, "rope_scaling": rope | {"rope_type": "llama3"}},
    }


def _save_vocabulary(folder):
    """Bytes, a few longer pieces, and Llama's two control tokens."""
    merges = [("Ġ", letter) for letter in "thawsbi"] + [("h", "e"), ("Ġt", "he"), ("e", "r")]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    start, end = (control := {"bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"}).values()
    tokenizer.add_special_tokens([start, end])
    tokenizer.post_processor = processors.TemplateProcessing(f"{start} $A", special_tokens=[(start, len(pieces))])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **control).save_pretrained(folder)
    (folder / "special_tokens_map.json").write_text(json.dumps(control))


def _tower(layout, sizes, whisper):
    decoder, quantizer, width = f"{TOWER}.audio_segmenter.decoder", "audio_tower.vq.rvq", whisper.d_model
    layout.put(f"{decoder}.embed_tokens.weight", whisper.vocab_size, width, std=0.5)
    layout.put(f"{decoder}.embed_positions.weight", whisper.max_target_positions, width)
    layout.norm(f"{decoder}.layer_norm", width)
    for key in (f"{decoder}.layers.{number}" for number in range(2)):
        for attention in "self_attn", "encoder_attn":
            layout.norm(f"{key}.{attention}_layer_norm", width)
            for name in "q", "k", "v", "out":
                layout.layer(f"{key}.{attention}.{name}_proj", width, width, bias=name != "k")
        layout.layer(f"{key}.fc1", whisper.decoder_ffn_dim, width)
        layout.layer(f"{key}.fc2", width, whisper.decoder_ffn_dim)
        layout.norm(f"{key}.final_layer_norm", width)
    layout.layer(f"{quantizer}.project_in", sizes.code_width, width)
    layout.layer(f"{quantizer}.project_out", width, sizes.code_width)
    for level in range(4):
        key = f"{quantizer}.layers.{level}._codebook"
        for name in "embed", "embed_avg":
            layout.put(f"{key}.{name}", 1, sizes.codebook_size, sizes.code_width, std=0.5 * 0.7**level)
        layout.put(f"{key}.cluster_size", 1, sizes.codebook_size, mean=1.0)
        layout.put(f"{key}.initted", 1, std=0.0, mean=1.0)
    layout.layer(f"{quantizer}.mlps.0.proj_in", sizes.code_width, 2 * sizes.code_width)


def _decoder(layout, sizes, whisper):
    width, narrow = sizes.unit_width, sizes.input_width
    for name, shape in {
        "text": (whisper.vocab_size, narrow),
        "llm": (2, width),
        "speech": (sizes.units, width),
    }.items():
        layout.put(f"speech_decoder.{name}_embedding.weight", *shape, std=1.0)
    affine = {"text_encoder": (width, width), "audio_token_encoder": (width, width)}
    affine |= {"spk_embed": (width, sizes.speaker_width), "audio_embed": (narrow, whisper.d_model)}
    for name, shape in affine.items():
        layout.layer(f"speech_decoder.{name}_affine_layer", *shape)
    layout.layer("speech_decoder.llm_decoder", sizes.units + 1, width)
    layout.put("speech_decoder.fuse_encoded_audio_text_module.weights", 2, std=0.5)
    for name, inputs, depth, norms in [
        ("text_encoder", narrow, 3, ("norm_mha", "norm_ff")),
        ("audio_token_encoder", narrow, 2, ("norm_mha", "norm_ff")),
        ("llm", width, sizes.unit_layers, ("norm1", "norm2")),
    ]:
        layout.stack(f"speech_decoder.{name}", inputs, width, depth, sizes.unit_heads, sizes.unit_hidden, norms)


def _lm(layout, sizes, whisper):
    width, keys = sizes.width, sizes.width // sizes.heads * sizes.key_heads
    layout.layer("spoken_lm.fuse_for_bridge_in_llm.linear", width, whisper.d_model, gain=0.2)
    layout.put("spoken_lm.fuse_for_bridge_in_llm.weights", 2, std=0.5)
    layout.layer("spoken_lm.extract_for_bridge_out_llm.fc_mu", sizes.code_width, width)
    layout.put("spoken_lm.extract_for_bridge_out_llm.b_logvar", sizes.code_width, std=0.5, mean=-2.0)
    layout.put("spoken_lm.pad_text_unit_embed", width)
    layout.put("spoken_lm.pad_audio_unit_embed", whisper.d_model, std=1.0)
    layout.put(f"{LLAMA}.model.embed_tokens.weight", sizes.vocabulary, width, std=width**-0.5)
    layout.put(f"{LLAMA}.model.norm.weight", width, mean=1.0)
    shapes = {f"self_attn.{name}": (keys if name in "kv" else width, width) for name in "qkvo"}
    shapes |= {"mlp.gate": (sizes.hidden, width), "mlp.up": (sizes.hidden, width), "mlp.down": (width, sizes.hidden)}
    for key in (f"{LLAMA}.model.layers.{number}" for number in range(sizes.layers)):
        for norm in "input", "post_attention":
            layout.put(f"{key}.{norm}_layernorm.weight", width, mean=1.0)
        for name, (outputs, inputs) in shapes.items():
            layout.layer(f"{key}.{name}_proj.base_layer", outputs, inputs, bias=False)
            layout.layer(f"{key}.{name}_proj.lora_A.default", sizes.rank, inputs, bias=False)
            layout.layer(f"{key}.{name}_proj.lora_B.default", outputs, sizes.rank, bias=False, gain=0.2)
