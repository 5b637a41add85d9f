"""The judge of what is said: how surprising a pretrained text model finds it."""

import math

import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

from vocable.hub import fetching
from vocable.pretrained.listening import inference
from vocable.pretrained.loading import load_model

_MOST_IDS = 400  # of a prompt and of a text, which together fit GPT-2
_IDS_OF_SILENCE = 8


class TextJudge:
    def __init__(self, name: str, device: torch.device) -> None:
        with fetching("text judge", name):
            self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self._model = load_model(AutoModelForCausalLM, "text judge", name, device)

    def __call__(self, prompt: str, text: str) -> tuple[float, int]:
        """The nats of `text` after `prompt`, and its number of tokens. No text at all counts as some random tokens."""
        tokenizer, device = self._tokenizer, self._model.device
        if not text.strip():
            return _IDS_OF_SILENCE * math.log(len(tokenizer)), _IDS_OF_SILENCE
        before, ids = tokenizer([prompt, f" {text}"], add_special_tokens=False, split_special_tokens=True).input_ids
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        ids = ids[:_MOST_IDS]
        whole = torch.tensor([start, *before[-_MOST_IDS:], *ids], device=device)
        with inference(device):
            logits = self._model(whole[None, :-1], use_cache=False).logits[0, -len(ids) :]
        return float(F.cross_entropy(logits, whole[-len(ids) :], reduction="sum")), len(ids)
