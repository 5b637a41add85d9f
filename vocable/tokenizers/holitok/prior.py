"""The latents' prior: a causal normalising flow of shift-only couplings. It serves the KL term alone."""

import torch
from torch import Tensor, nn

from vocable.layers.conv import Conv
from vocable.layers.streaming import Forgetful

_COUPLINGS, _LAYERS, _KERNEL = 4, 4, 5


class Flow(nn.Module):
    """[batch, steps, width] to the same. It keeps volume, so there is no determinant to add."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.couplings = nn.ModuleList(_Coupling(width // 2, hidden) for _ in range(_COUPLINGS))

    def forward(self, x: Tensor) -> Tensor:
        for coupling in self.couplings:
            kept, moved = x.chunk(2, 2)
            x = torch.cat([kept, moved + coupling(kept)], 2).flip(2)
        return x

    def divergence(self, sample: Tensor, log_deviation: Tensor) -> Tensor:
        """An estimate of the posterior's KL divergence from the prior, element by element."""
        return self(sample).float().square() / 2 - log_deviation - 0.5


class _Coupling(nn.Module):
    """A WaveNet, whose output starts at zero."""

    def __init__(self, half: int, hidden: int) -> None:
        super().__init__()
        self.inputs, self.output = nn.Linear(half, hidden), nn.Linear(hidden, half)
        self.gated = nn.ModuleList(Conv(hidden, 2 * hidden, _KERNEL) for _ in range(_LAYERS))
        self.mixes = nn.ModuleList(nn.Linear(hidden, hidden * min(2, _LAYERS - layer)) for layer in range(_LAYERS))
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.inputs(x), []
        for conv, mix in zip(self.gated, self.mixes, strict=True):
            signal, gate = conv(x, Forgetful()).chunk(2, 2)
            skip, *residual = mix(signal.tanh() * gate.sigmoid()).split(x.shape[2], 2)
            x = sum(residual, x)
            skips.append(skip)
        return self.output(torch.stack(skips).sum(0))
