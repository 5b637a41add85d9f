"""The usual way to train a speech LM: codes join the vocabulary, level after level, and `transformers.Trainer` runs."""

import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers

from vocable.data.example import Example

CODEBOOK_SIZE = 2048


class _Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())


def attention(packed: bool, device: str) -> str:
    return "flash_attention_2" if packed and device != "cpu" and find_spec("flash_attn") else "sdpa"


def step_ends(
    backbone: Path, examples: list[Example], levels: int, clips: int, packed: bool, precision: str, device: str
) -> list[float]:
    """Train on `examples` in their order, `clips` a step, and give the time at which each step ended.

    More levels make longer rows, so a step is accumulated over that many passes, or their logits would not fit.
    """
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbone)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        backbone, dtype=torch.float32, attn_implementation=attention(packed, device)
    )
    first_code = model.config.vocab_size
    model.resize_token_embeddings(first_code + levels * CODEBOOK_SIZE, mean_resizing=False)
    model.config.use_cache = False  # or packed rows would see each other

    rows, end = [], [tokenizer.eos_token_id]
    for example in examples:
        prompt = tokenizer.encode(example.text) + end
        speech = (example.tokens.codes[:, :levels] + first_code + CODEBOOK_SIZE * torch.arange(levels)).flatten()
        answer = speech.tolist() + end
        rows.append({"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer})
    collator = transformers.DataCollatorWithFlattening() if packed else transformers.DataCollatorForSeq2Seq(tokenizer)
    passes, clock = min(levels, clips), _Clock()
    with tempfile.TemporaryDirectory() as out:
        arguments = transformers.TrainingArguments(
            out,
            per_device_train_batch_size=clips // passes,
            gradient_accumulation_steps=passes,
            num_train_epochs=1,
            train_sampling_strategy="sequential",
            bf16=precision == "bf16",
            use_cpu=device == "cpu",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, arguments, collator, rows, callbacks=[clock])
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return clock.ends
