"""PAST's transformers. Each one's output is mixed with its own input, by a share that only training varies."""

from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.linear import Linear
from vocable.layers.streaming import State
from vocable.layers.transformer import WindowedTransformer
from vocable.tokenizers.past.config import TransformerConfig

_NORM_EPS = 1e-12
_INITIAL_DEVIATION = 0.02
_WINDOWS = {"cpu": 4, "cuda": 256}  # at a time


class Mixer(nn.Module):
    """[batch, time, outer] to the same. `mix` is the blocks' share of the result."""

    dropout = 0.0  # of attention, in training

    def __init__(self, outer: int, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        self.input, self.output = nn.Linear(outer, config.width), nn.Linear(config.width, outer)

    def _mixed(self, inputs: Tensor, result: Tensor, mix: Tensor | float) -> Tensor:
        return self.output(inputs * (1 - mix) + result * mix)


class CausalTransformer(Mixer):
    """A frame sees itself and those before it in a sliding window. Rotary positions keep each frame's cost the same."""

    def __init__(self, outer: int, config: TransformerConfig) -> None:
        super().__init__(outer, config)
        sizes = config.width, config.depth, config.heads, config.hidden, config.window
        self.body, self.norm = WindowedTransformer(*sizes, rope_base=1e4, norm_eps=1e-5), nn.LayerNorm(config.width)

    def forward(self, x: Tensor, state: State, mix: Tensor | float = 0.5) -> Tensor:
        inputs = self.input(x)
        return self._mixed(inputs, self.norm(self.body(inputs, state, self.dropout * self.training)), mix)


class Transformer(Mixer):
    """A post-norm BERT over overlapping windows.

    With `filler`, as in the released code, a long clip's last windows are filled with zeros, which are attended to as
    if they were speech. Without, its last window ends where it does.
    """

    def __init__(self, outer: int, config: TransformerConfig, filler: bool) -> None:
        super().__init__(outer, config)
        self.filler = filler
        self.positions = nn.Parameter(torch.empty(config.window, config.width))
        self.norm = nn.LayerNorm(config.width, _NORM_EPS)
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.depth))
        for weight in (self.positions, *self.blocks.parameters()):
            if weight.ndim == 2 and not weight.is_meta:
                nn.init.normal_(weight, std=_INITIAL_DEVIATION)

    def forward(self, x: Tensor, state: State, mix: Tensor | float = 0.5) -> Tensor:
        """Rows of one window at most."""
        return self._window(self.input(x), mix)

    def windows(self, x: Tensor, lengths: list[int]) -> Tensor:
        """Rows of any `lengths`. A frame's result is the mean over the windows that hold it."""
        spans = defaultdict(list)  # by the size at which they run
        for row, length in enumerate(lengths):
            size = min(self.config.window, length)
            for start in self._starts(length):
                spans[size].append((row, slice(start, min(start + size, length))))
        total, count, at_once = torch.zeros_like(x), torch.zeros_like(x[:, :, :1]), _WINDOWS[x.device.type]
        for size, alike in spans.items():
            for group in (alike[first : first + at_once] for first in range(0, len(alike), at_once)):
                pieces = [self.input(x[span]) for span in group]
                filled = torch.stack([F.pad(piece, (0, 0, 0, size - len(piece))) for piece in pieces])
                for span, piece, result in zip(group, pieces, self._window(filled, 0.5), strict=True):
                    total[span] += result[: len(piece)]
                    count[span] += 1
        return total / count.clamp(min=1)

    def _starts(self, length: int) -> list[int]:
        window, hop = self.config.window, self.config.window - self.config.overlap
        if length <= window:
            return [0] if length else []
        return [*range(0, length, hop)] if self.filler else [*range(0, length - window, hop), length - window]

    def _window(self, inputs: Tensor, mix: Tensor | float) -> Tensor:
        x = self.norm(inputs + self.positions[: inputs.shape[1]])
        for block in self.blocks:
            x = block(x, self.dropout * self.training)
        return self._mixed(inputs, x, mix)


class _Block(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.qkv, self.attention_out = Linear(width, 3 * width), Linear(width, width)
        self.mlp_in, self.mlp_out = Linear(width, config.hidden), Linear(config.hidden, width)
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width, _NORM_EPS), nn.LayerNorm(width, _NORM_EPS)

    def forward(self, x: Tensor, dropout: float) -> Tensor:
        query, key, value = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout).transpose(1, 2).flatten(2)
        x = self.attention_norm(self.attention_out(attended).add_(x))
        return self.mlp_norm(self.mlp_out(F.gelu(self.mlp_in(x))).add_(x))
