"""Adapters, which make one of the backbone's input embeddings from each speech step."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocable.errors import VocableError
from vocable.layers.block import Block
from vocable.layers.graphs import Graphs
from vocable.layers.linear import Linear
from vocable.layers.packing import Packing
from vocable.lm.space import SpeechSpace
from vocable.settings import bounded, choice

_MOST_REPLAYED = 128  # patches. With more, launching the kernels takes less time than running them.


@dataclass
class AdapterConfig:
    kind: str = choice("linear", "patch", "semantic")
    train: bool = True
    layers: int = bounded(8, 1)
    width: int = bounded(1024, 1)
    heads: int = bounded(16, 1)

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise VocableError(f"adapter.width ({self.width}) must be a multiple of adapter.heads ({self.heads}).")


class Adapter(nn.Linear):
    """A projection, after an encoder if the kind has one. That gives each frame's features, and a patch their mean."""

    def __init__(self, config: AdapterConfig, space: SpeechSpace, width: int) -> None:
        kinds = {"patch": lambda: PatchEncoder(config, space), "semantic": lambda: SemanticReader(space)}
        encoder: Any = kinds[config.kind]() if config.kind in kinds else None
        super().__init__(encoder.width if encoder else space.width, width, bias=False)
        self.encoder = encoder.requires_grad_(config.train) if encoder else None

    def forward(self, steps: Tensor, packing: Packing, counts: Sequence[int]) -> Tensor:  # type: ignore[override]
        """[n, step width] to [n, width]. Each sequence of `packing` holds one of `counts` of the steps."""
        if self.encoder:
            features = self.encoder(steps, packing, counts)
            steps = F.layer_norm(features, features.shape[-1:]).mean(1)
        return super().forward(steps)


class PatchEncoder(nn.Module):
    """Base: a transformer over the frames of one patch, which all see each other and nothing else."""

    def __init__(self, config: AdapterConfig, space: SpeechSpace) -> None:
        super().__init__()
        self.width, self.patch = config.width, space.patch
        self.inputs, self.frames = Linear(space.frame_width, config.width), nn.Embedding(space.patch, config.width)
        self.blocks = nn.ModuleList(Block(config.width, config.heads, 4 * config.width) for _ in range(config.layers))
        nn.init.normal_(self.frames.weight, std=0.3)
        self.graphs: Graphs | None = None

    def forward(self, steps: Tensor, packing: Packing, counts: Sequence[int]) -> Tensor:
        if self.graphs and 0 < len(steps) <= _MOST_REPLAYED:
            return self.graphs.by_rows(self._encode, steps)[0]
        return self._encode(steps)[0]

    def _encode(self, steps: Tensor) -> tuple[Tensor]:
        frames = self.frames(torch.arange(self.patch, device=steps.device))
        x = self.inputs(steps.unflatten(1, (self.patch, -1))) + frames
        for block in self.blocks:
            x = block(x, _within_patch)
        return (x,)


class SemanticReader(nn.Module):
    """Unite: the tokenizer's causal semantic encoder, which hears all the frames of a sequence as one stream."""

    def __init__(self, space: SpeechSpace) -> None:
        super().__init__()
        self.semantic = space.tokenizer.semantic_encoder().cpu().train()
        self.width, self.patch, self._latents = int(self.semantic.width), space.patch, space.latents  # type: ignore[arg-type]

    def forward(self, steps: Tensor, packing: Packing, counts: Sequence[int]) -> Tensor:
        frames = packing.beside([self.patch * count for count in counts])
        return self.semantic(self._latents(steps), packing=frames).unflatten(0, (len(steps), self.patch))


def _within_patch(layer: Hashable, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    return ((query @ key.mT / key.shape[-1] ** 0.5).softmax(-1).to(value.dtype) @ value).transpose(1, 2)
