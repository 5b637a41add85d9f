"""`transformers` causal language models as backbones.

Where it gives the same results, their attention is routed to a `Packing`. Packed training and cached decoding then
share one forward pass, and neither depends on the library's masks and caches, which differ between its versions.
"""

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from transformers import CONFIG_MAPPING, AttentionInterface, AutoConfig, AutoModelForCausalLM
from transformers.initialization import no_init_weights

from vocable.errors import VocableError
from vocable.layers.frozen import Frozen
from vocable.layers.modules import blocks, training_flops
from vocable.layers.packing import Packing
from vocable.pretrained.loading import load_model, quiet
from vocable.pretrained.lora import without_lora
from vocable.progress import log
from vocable.settings import bounded

SCRATCH = "scratch"

_ATTENTION = "vocable"
_CHUNK_LOGITS = 1 << 26  # held at once by the text loss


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
    if options.get("softcap") or options.get("s_aux") is not None:
        raise NotImplementedError("capped attention, or attention sinks")
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    packing: Packing = options["packing"]
    scale, window = options.get("scaling"), options.get("sliding_window")
    # The layer goes by its module: reading its number would make torch.compile start anew for each.
    return packing.attend(module, query, key, value, scale, window)[None], None


AttentionInterface.register(_ATTENTION, _attend)


class _Probe(Packing):
    """Notes the windows that a model asks for."""

    def __init__(self, lengths: list[int]) -> None:
        super().__init__(lengths, torch.device("cpu"))
        self.windows: set[int | None] = set()

    def attend(
        self,
        layer: Hashable,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None = None,
        window: int | None = None,
    ) -> Tensor:
        self.windows.add(window)
        return super().attend(layer, query, key, value, scale, window)


class Backbone(nn.Module):
    """If it `packs`, it runs on our attention. If not, it keeps its own, and gets padded batches."""

    def __init__(self, lm: Any, packs: bool) -> None:
        super().__init__()
        self.lm, self.packs = lm, packs
        self.step: Callable[[Tensor, Packing], Tensor | None] | None = None  # a faster way to take some passes
        self.width: int = lm.get_input_embeddings().embedding_dim
        self._settings = lm.config.get_text_config()
        self.max_positions: int = getattr(self._settings, "max_position_embeddings", None) or sys.maxsize

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Backbone":
        """The architecture that `describe` recorded, with weights that have yet to be loaded."""
        settings = dict(description)
        packs = settings.pop("packs", True)
        with no_init_weights():
            lm = _build(settings, packs)
        lm.tie_weights()
        return cls(lm, packs)

    @classmethod
    def from_scratch(cls, config: ScratchConfig, vocabulary_size: int) -> "Backbone":
        settings = {
            "model_type": "qwen2",
            "vocab_size": vocabulary_size,
            "hidden_size": config.width,
            "intermediate_size": config.feedforward,
            "num_hidden_layers": config.layers,
            "num_attention_heads": config.heads,
            "num_key_value_heads": config.heads,
        }
        lm = _build(settings, packs=True)
        # The library's 0.02 would be swamped by the first few updates at a small model's learning rate.
        nn.init.normal_(lm.get_input_embeddings().weight, std=0.3)
        return cls(lm, packs=True)

    @classmethod
    def from_pretrained(cls, name: str, new_vocabulary_size: int | None) -> "Backbone":
        """A Hub id or folder. With a vocabulary other than its own, it gets fresh text embeddings."""
        lm = load_model(AutoModelForCausalLM, "backbone", name, torch.device("cpu")).requires_grad_(True)
        backbone = cls(lm, packs=False)
        backbone._try_packing(name)
        if new_vocabulary_size is not None:
            lm.resize_token_embeddings(new_vocabulary_size, mean_resizing=False)
            lm.config.pad_token_id = lm.config.bos_token_id = lm.config.eos_token_id = None
            lm.get_input_embeddings().padding_idx = None
            for layer in backbone.text_layers:
                nn.init.normal_(layer.weight, std=0.02)
        return backbone

    @property
    def text_layers(self) -> tuple[Any, Any]:
        """The embedding and the text head, which may share one weight."""
        return self.lm.get_input_embeddings(), self.lm.get_output_embeddings()

    @property
    def vocabulary_size(self) -> int:
        return self.lm.get_input_embeddings().num_embeddings

    def describe(self) -> dict[str, Any]:
        settings = {key: value for key, value in self.lm.config.to_dict().items() if not key.startswith("_")}
        return settings | {"packs": self.packs}

    def embed(self, ids: Tensor) -> Tensor:
        return self.lm.get_input_embeddings()(ids)

    def forward(self, inputs: Tensor, packing: Packing) -> Tensor:
        """[total, width] embeddings to [total, width] hidden states."""
        if self.step and (hidden := self.step(inputs, packing)) is not None:
            return hidden
        if not self.packs:
            return packing.run_padded(self._run, inputs)
        # Given a view, torch.compile would compile the first block apart from the others.
        return self._run(inputs[None].clone(), position_ids=packing.positions[None], packing=packing)[0]

    def logits(self, hidden: Tensor) -> Tensor:
        """Some families scale or cap what their head gives."""
        setting, head = partial(getattr, self._settings), self.lm.get_output_embeddings()
        logits = head(hidden) if isinstance(head, Frozen) else F.linear(hidden, head.weight, head.bias)
        if (scale := (setting("logit_scale", None) or 1) / (setting("logits_scaling", None) or 1)) != 1:
            logits = logits * scale
        return (logits / cap).tanh() * cap if (cap := setting("final_logit_softcapping", None)) else logits

    def text_losses(self, hidden: Tensor, ids: Tensor, teacher: Tensor | None = None) -> Tensor:
        """[1, n] cross-entropies, which are 0 at negative ids. A `teacher`'s states add a row of KL divergences.

        A large vocabulary's logits are made a chunk at a time, and again for the gradient.
        """

        def losses(hidden: Tensor, ids: Tensor, teacher: Tensor | None = None) -> Tensor:
            found = self.logits(hidden).float().log_softmax(1)
            terms = [F.nll_loss(found, ids.clamp(min=-1), ignore_index=-1, reduction="none")]
            if teacher is not None:
                wanted = self.logits(teacher).detach().float().log_softmax(1)
                terms.append((wanted.exp() * (wanted - found)).sum(1))
            return torch.stack(terms)

        rows, inputs = max(1, _CHUNK_LOGITS // self.vocabulary_size), [hidden, ids, teacher]
        if len(ids) <= rows:
            return losses(hidden, ids, teacher)
        chunks = zip(*(each.split(rows) for each in inputs if each is not None), strict=True)
        return torch.cat([checkpoint(losses, *chunk, use_reentrant=False) for chunk in chunks], 1)

    @torch.no_grad()
    def teacher(self, ids: Tensor, packing: Packing) -> Tensor:
        """The states that the text model gave `ids` before LoRA changed it."""
        training = self.training
        try:
            with without_lora(self.eval()):
                return self(self.embed(ids), packing)
        finally:
            self.train(training)

    def flops(self) -> tuple[int, int, int]:
        """Training operations for a position, for a pair of positions that attend, and for a text target."""
        layers, heads = blocks(self), getattr(self._settings, "num_attention_heads", 0)
        attended = heads and heads * (getattr(self._settings, "head_dim", None) or self.width // heads)
        return sum(map(training_flops, layers)), 12 * attended * len(layers), training_flops(self.text_layers[1])

    def _run(self, inputs: Tensor, **options: Any) -> Tensor:
        return self.lm.base_model(inputs_embeds=inputs, use_cache=False, **options).last_hidden_state

    @torch.no_grad()
    def _try_packing(self, name: str) -> None:
        """Switch to our attention, if the second of two packed texts then gets its own states whatever the first is."""
        first, other, second = self.embed(torch.arange(1, 25)).split(8)
        pairs = torch.stack([torch.cat([second, first]), torch.cat([second, other])])
        expected, twin = self._run(pairs)[:, :8]
        tolerance = float(expected.abs().max())
        if not torch.allclose(expected, twin, rtol=0, atol=1e-5 * tolerance):
            raise VocableError(f"The backbone '{name}' sees ahead of each position. Give a causal language model.")

        own, probe, self.packs = self.lm.config._attn_implementation, _Probe([8, 8]), True
        try:
            with quiet():
                self.lm.set_attn_implementation(_ATTENTION)
                found, twin = (self(torch.cat([before, second]), probe)[8:] for before in (first, other))
            self.packs = (
                torch.allclose(found, expected, rtol=0, atol=1e-4 * tolerance)
                and torch.allclose(found, twin, rtol=0, atol=1e-6 * tolerance)
                # A window that a model applies through its mask alone would not show on so few positions.
                and not getattr(self._settings, "attention_chunk_size", None)
                and (any(probe.windows) or not getattr(self._settings, "sliding_window", None))
            )
        except (KeyError, TypeError, AttributeError, ValueError, RuntimeError):
            self.packs = False
        if not self.packs:
            with quiet():
                self.lm.set_attn_implementation(own)
            log.warning("The backbone '%s' cannot keep packed sequences apart. It runs unpacked, and slower.", name)


def _build(settings: dict[str, Any], packs: bool) -> Any:
    if settings.get("model_type") not in CONFIG_MAPPING:
        raise VocableError(f"This transformers has no '{settings.get('model_type')}' backbone. Upgrade it.")
    options = {"attn_implementation": _ATTENTION if packs else None, "dtype": torch.float32, "trust_remote_code": False}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings), **options)
