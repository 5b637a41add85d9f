"""PAST's transformer: a post-norm BERT over overlapping windows, averaged with its own input."""

from collections import defaultdict
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_NORM_EPS = 1e-12
_WINDOWS = {"cpu": 4, "cuda": 256}  # at a time


@dataclass(frozen=True)
class TransformerConfig:
    width: int
    depth: int
    heads: int
    hidden: int
    window: int
    overlap: int


class Transformer(nn.Module):
    def __init__(self, outer: int, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        self.input, self.output = nn.Linear(outer, config.width), nn.Linear(config.width, outer)
        self.positions = nn.Parameter(torch.zeros(config.window, config.width))
        self.norm = nn.LayerNorm(config.width, _NORM_EPS)
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.depth))

    def forward(self, x: Tensor, lengths: list[int]) -> Tensor:
        """[batch, time, outer] to the same. A frame's result is the mean over the windows that hold it.

        As in the released code, a clip that needs several windows has its last ones filled with zeros, and attends to
        them as if they were speech.
        """
        window, hop = self.config.window, self.config.window - self.config.overlap
        spans = defaultdict(list)  # by the size at which they run
        for row, length in enumerate(lengths):
            for start in range(0, length, hop if length > window else window):
                spans[min(window, length)].append((row, slice(start, min(start + window, length))))
        total, count, at_once = torch.zeros_like(x), torch.zeros_like(x[:, :, :1]), _WINDOWS[x.device.type]
        for size, alike in spans.items():
            for group in (alike[first : first + at_once] for first in range(0, len(alike), at_once)):
                pieces = [self.input(x[span]) for span in group]
                results = self._mix(torch.stack([F.pad(piece, (0, 0, 0, size - len(piece))) for piece in pieces]))
                for span, piece, result in zip(group, pieces, results, strict=True):
                    total[span] += result[: len(piece)]
                    count[span] += 1
        return total / count.clamp(min=1)

    def _mix(self, inputs: Tensor) -> Tensor:
        x = self.norm(inputs + self.positions[: inputs.shape[1]])
        for block in self.blocks:
            x = block(x)
        return self.output((inputs + x) / 2)


class _Block(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.qkv, self.attention_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp_in, self.mlp_out = nn.Linear(width, config.hidden), nn.Linear(config.hidden, width)
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width, _NORM_EPS), nn.LayerNorm(width, _NORM_EPS)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = self.attention_norm(self.attention_out(attended).add_(x))
        return self.mlp_norm(self.mlp_out(F.gelu(self.mlp_in(x))).add_(x))
