"""Full-size models with random weights, and stores of random tokens. Speed depends on neither's values."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from vocable.data.example import Example
from vocable.data.shards import finish_store, write_shard
from vocable.data.store import Index, shard_path
from vocable.tokenizers import Tokenizer, load_tokenizer
from vocable.tokenizers.checkpoints import save_trained
from vocable.tokenizers.holitok.config import HoliTokSettings, SavedHoliTok
from vocable.tokenizers.holitok.model import HoliTok
from vocable.tokenizers.holitok.start import start_afresh
from vocable.tokens import Tokens

_QWEN = {"hidden_size": 896, "intermediate_size": 4864, "num_attention_heads": 14, "num_key_value_heads": 2}
_QWEN |= {"num_hidden_layers": 24, "vocab_size": 151936, "tie_word_embeddings": True}
BACKBONES = {
    "qwen2.5-0.5b": _QWEN,
    "small": _QWEN | {"hidden_size": 112, "intermediate_size": 608, "num_hidden_layers": 2, "vocab_size": 8192},
}
_WORDS_PER_SECOND = 2.7


def make_mimi(folder: Path) -> Tokenizer:
    model = transformers.MimiModel(transformers.MimiConfig())
    for name, buffer in model.named_buffers():
        if name.endswith("embed_sum"):
            buffer.normal_()
    model.save_pretrained(folder)
    return load_tokenizer(folder, "cpu")


def make_holitok(folder: Path) -> Tokenizer:
    saved = SavedHoliTok(HoliTokSettings())
    start_afresh(codec := HoliTok(saved))
    save_trained(folder, "holitok", saved, codec.state_dict())
    return load_tokenizer(folder, "cpu")


def make_backbone(folder: Path, size: str, texts: Iterable[str]) -> Path:
    """Its text tokenizer is trained on `texts`, and gives about one token a word."""
    model = transformers.AutoModelForCausalLM.from_config(transformers.Qwen2Config(**BACKBONES[size]))
    model.save_pretrained(folder)
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(texts, 8000, min_frequency=1, special_tokens=["<|endoftext|>"], show_progress=False)
    pieces.save(str(folder / "tokenizer.json"))
    transformers.AutoTokenizer.from_pretrained(folder, eos_token="<|endoftext|>").save_pretrained(folder)
    return folder


def make_examples(tokenizer: Tokenizer, count: int, shortest: float, longest: float) -> list[Example]:
    """Their durations are spread evenly over that range of seconds."""
    rng, spec, examples = np.random.default_rng(0), tokenizer.spec, []
    lexicon = ["".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 5)) for _ in range(1000)]
    for number, seconds in enumerate(rng.uniform(shortest, longest, count).tolist()):
        steps = round(seconds * spec.frame_rate)
        codes = torch.from_numpy(rng.integers(spec.codebook_size, size=(steps, spec.levels))) if spec.levels else None
        latents = None if spec.levels else torch.from_numpy(rng.standard_normal((steps, spec.width), np.float32))
        tokens = Tokens(codes, latents, (steps - spec.tail) * spec.hop, tokenizer.fingerprint)
        text = " ".join(lexicon[word] for word in rng.integers(1000, size=round(seconds * _WORDS_PER_SECOND)))
        examples.append(Example(str(number), text, str(number % 50), "en", tokens, steps / spec.frame_rate))
    return examples


def make_store(folder: Path, tokenizer: Tokenizer, examples: list[Example]) -> Path:
    write_shard(shard_path(folder, "0"), examples)
    finish_store(folder, Index(tokenizer.name, tokenizer.fingerprint, "made up", {"en": len(examples)}, ["0"]))
    return folder
