"""`transformers` causal language models as backbones.

Their attention is routed to a `Packing`. Packed training and cached decoding then share one forward pass, and neither
depends on the library's masks and caches, which differ between its versions.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import CONFIG_MAPPING, AttentionInterface, AutoConfig, AutoModelForCausalLM

from vocable.errors import VocableError
from vocable.layers.packing import Packing
from vocable.pretrained.loading import load_model
from vocable.settings import bounded

SCRATCH = "scratch"

_ATTENTION = "vocable"


@dataclass
class ScratchConfig:
    """The size of a Qwen2 backbone that starts from random weights."""

    layers: int = bounded(12, 1)
    width: int = bounded(768, 2)
    heads: int = bounded(12, 1)
    feedforward: int = bounded(2048, 1)

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise VocableError(
                f"scratch.width ({self.width}) must be a multiple of twice scratch.heads ({self.heads})."
            )


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    packing: Packing = options["packing"]
    scale, window = options.get("scaling"), options.get("sliding_window")
    return packing.attend(module.layer_idx, query, key, value, scale, window)[None], None


AttentionInterface.register(_ATTENTION, _attend)


class Backbone(nn.Module):
    def __init__(self, lm: Any) -> None:
        super().__init__()
        self.lm = lm
        self.width: int = lm.get_input_embeddings().embedding_dim
        self.max_positions: int = lm.config.max_position_embeddings

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Backbone":
        """The architecture that `describe` recorded, with random weights."""
        if description.get("model_type") not in CONFIG_MAPPING:
            raise VocableError(f"This transformers has no '{description.get('model_type')}' backbone. Upgrade it.")
        config = AutoConfig.for_model(**description)
        options = {"attn_implementation": _ATTENTION, "dtype": torch.float32, "trust_remote_code": False}
        return cls(AutoModelForCausalLM.from_config(config, **options))

    @classmethod
    def from_scratch(cls, config: ScratchConfig, vocabulary_size: int) -> "Backbone":
        backbone = cls.from_description(
            {
                "model_type": "qwen2",
                "vocab_size": vocabulary_size,
                "hidden_size": config.width,
                "intermediate_size": config.feedforward,
                "num_hidden_layers": config.layers,
                "num_attention_heads": config.heads,
                "num_key_value_heads": config.heads,
            }
        )
        # The library's 0.02 would be swamped by the first few updates at a small model's learning rate.
        nn.init.normal_(backbone.lm.get_input_embeddings().weight, std=0.3)
        return backbone

    @classmethod
    def from_pretrained(cls, name: str, new_vocabulary_size: int | None) -> "Backbone":
        """A Hub id or folder. With a vocabulary other than its own, it gets fresh text embeddings."""
        lm = load_model(AutoModelForCausalLM, "backbone", name, torch.device("cpu")).requires_grad_(True)
        backbone = cls(lm)
        backbone._take_over_attention(name)
        if new_vocabulary_size is not None:
            lm.resize_token_embeddings(new_vocabulary_size, mean_resizing=False)
            lm.config.pad_token_id = lm.config.bos_token_id = lm.config.eos_token_id = None
            lm.get_input_embeddings().padding_idx = None
            for layer in (lm.get_input_embeddings(), lm.get_output_embeddings()):
                nn.init.normal_(layer.weight, std=0.02)
        return backbone

    def describe(self) -> dict[str, Any]:
        return {key: value for key, value in self.lm.config.to_dict().items() if not key.startswith("_")}

    def embed(self, ids: Tensor) -> Tensor:
        return self.lm.get_input_embeddings()(ids)

    def forward(self, inputs: Tensor, packing: Packing) -> Tensor:
        """[total, width] embeddings to [total, width] hidden states."""
        output = self.lm.base_model(
            inputs_embeds=inputs[None], position_ids=packing.positions[None], use_cache=False, packing=packing
        )
        return output.last_hidden_state[0]

    def logits(self, hidden: Tensor) -> Tensor:
        return self.lm.get_output_embeddings()(hidden)

    @torch.no_grad()
    def _take_over_attention(self, name: str) -> None:
        """Switch to our attention, and make sure that the second of two packed texts still gets the model's logits."""
        ids = torch.arange(1, 17)
        expected = self.lm(input_ids=ids[None, 8:]).logits[0]
        self.lm.set_attn_implementation(_ATTENTION)
        refusal = VocableError(
            f"The backbone '{name}' does not give its own results on packed sequences. "
            "Use one of the Qwen2, Qwen3 or Llama families."
        )
        try:
            found = self.logits(self(self.embed(ids), Packing([8, 8], ids.device)))[8:]
        except (KeyError, TypeError, AttributeError) as error:
            raise refusal from error
        if not torch.allclose(found, expected, atol=1e-3 * float(expected.abs().max())):
            raise refusal
