"""The head for discrete codes: a classifier per level, in parallel or one level after another."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocable.decoding.samplers import sample_classes
from vocable.diffusion_head.dit import Past
from vocable.errors import VocableError
from vocable.lm.heads.base import SpeechHead, Targets
from vocable.noise import Noise
from vocable.settings import bounded

_DEPTH_HEAD_WIDTH = 32
_SHARPNESS_PACE = 30  # One number a level must move far, at the learning rate of all the others.


@dataclass
class CodesConfig:
    levels: int | None = bounded(None, 1)
    depth_layers: int = bounded(0, 0)
    depth_width: int = bounded(256, _DEPTH_HEAD_WIDTH)
    train_codebooks: bool = True
    by_distance: bool = False
    temperature: float = bounded(0.8, 0)
    top_k: int = bounded(50, 1)

    def __post_init__(self) -> None:
        if self.depth_width % _DEPTH_HEAD_WIDTH:
            raise VocableError(f"codes.depth_width must be a multiple of {_DEPTH_HEAD_WIDTH}, not {self.depth_width}.")


class CodesHead(SpeechHead):
    """A code's embedding, in and out, starts as its vector in the tokenizer, so similar codes share what is learnt."""

    def __init__(self, config: CodesConfig, hidden_width: int, codebooks: Tensor) -> None:
        """`codebooks` is [levels, size, width]."""
        super().__init__()
        levels, size, width = codebooks.shape
        self.temperature, self.top_k = config.temperature, config.top_k
        self.codebooks = nn.Parameter(codebooks, requires_grad=config.train_codebooks)
        self.depth = DepthTransformer(config, hidden_width, levels, width) if config.depth_layers else None
        self.queries = nn.Parameter(torch.zeros(levels, config.depth_width if self.depth else hidden_width, width))
        self.bias = nn.Parameter(torch.zeros(levels, size))
        self.sharpness = nn.Parameter(torch.zeros(levels)) if config.by_distance else None

    def vectors(self, steps: Tensor) -> Tensor:
        return self._embed(steps).sum(1)

    def loss(self, hidden: Tensor, targets: Targets) -> dict[str, Tensor]:
        return {"codes": -self.score(hidden, targets.steps, targets.places)}

    def score(self, hidden: Tensor, steps: Tensor, places: Tensor) -> Tensor:
        """The log-probability of the codes, averaged over levels."""
        logits = self._logits(self._states(hidden, steps[:, :-1]), slice(None))
        losses = F.cross_entropy(logits.flatten(0, 1).float(), steps.T.flatten(), reduction="none")
        return -losses.view(logits.shape[:2]).mean(0)

    def sample(self, hidden: Tensor, noise: Noise, temperature: float, pasts: Sequence[Past] = ()) -> Tensor:
        levels = len(self.codebooks)
        at_once = 1 if self.depth else levels
        codes = hidden.new_zeros(len(hidden), 0, dtype=torch.long)
        for first in range(0, levels, at_once):
            group = slice(first, first + at_once)
            logits = self._logits(self._states(hidden, codes)[:, group], group).transpose(0, 1)
            codes = torch.cat([codes, sample_classes(logits, noise, temperature, self.top_k)], 1)
        return codes

    def _embed(self, codes: Tensor) -> Tensor:
        """[n, leading levels] to [n, leading levels, width]."""
        offsets = torch.arange(codes.shape[1], device=codes.device) * self.codebooks.shape[1]
        return F.embedding(codes + offsets, self.codebooks.flatten(0, 1))

    def _states(self, hidden: Tensor, known: Tensor) -> Tensor:
        """[n, levels, width]: what each level is predicted from, at least up to the first that is not `known`."""
        if self.depth:
            return self.depth(hidden, self._embed(known))
        return hidden[:, None].expand(-1, len(self.codebooks), -1)

    def _logits(self, states: Tensor, levels: slice) -> Tensor:
        """[levels, n, size]."""
        # Deep codebooks are faint. Each is brought to one scale, so that all levels learn equally fast.
        codebooks = self.codebooks[levels]
        scale = torch.linalg.vector_norm(codebooks, dim=(1, 2), keepdim=True) / codebooks.shape[1] ** 0.5
        queries = states.transpose(0, 1) @ self.queries[levels] / scale
        bias = self.bias[levels, None]
        if self.sharpness is not None:  # Without this, the outermost code in a direction wins until the bias has grown.
            bias = (
                bias
                - _SHARPNESS_PACE * self.sharpness[levels, None, None] * (codebooks / scale).square().sum(2)[:, None]
            )
        return torch.baddbmm(bias, queries, codebooks.transpose(1, 2))


class DepthTransformer(nn.Module):
    """A small causal transformer over the levels of one step."""

    def __init__(self, config: CodesConfig, hidden_width: int, levels: int, code_width: int) -> None:
        super().__init__()
        width = config.depth_width
        self.condition = nn.Linear(hidden_width, width)
        self.input = nn.Linear(code_width, width)
        self.levels = nn.Parameter(torch.randn(levels, width) * 0.02)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, width // _DEPTH_HEAD_WIDTH, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(config.depth_layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden: Tensor, known: Tensor) -> Tensor:
        """[n, k + 1, width]: a state for each of the `known` [n, k, code width] levels and for the next."""
        so_far = F.pad(known, (0, 0, 1, 0)).cumsum(1)
        x = self.condition(hidden)[:, None] + self.input(so_far) + self.levels[: so_far.shape[1]]
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], device=x.device)
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        return self.norm(x)
