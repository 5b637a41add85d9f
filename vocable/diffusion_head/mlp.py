"""The light denoiser: a residual MLP that sees one latent, its time and one condition vector."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocable.diffusion_head.flow import time_features

_TIME_FREQUENCIES = 16


class FlowMLP(nn.Module):
    def __init__(self, latent_width: int, condition_width: int, width: int, layers: int) -> None:
        super().__init__()
        self.input = nn.Linear(latent_width + 2 * _TIME_FREQUENCIES, width)
        self.condition = nn.Linear(condition_width, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(layers)
        )
        self.output = nn.Linear(width, latent_width)
        nn.init.zeros_(self.output.weight)

    def forward(self, noisy: Tensor, time: Tensor, condition: Tensor) -> Tensor:
        """[..., latent_width] to the same, at `time` [..., 1]. `condition` broadcasts over them."""
        x = self.input(torch.cat([noisy, time_features(time, _TIME_FREQUENCIES)], -1)) + self.condition(condition)
        for block in self.blocks:
            x = x + block(x)
        return self.output(F.layer_norm(x, x.shape[-1:]))
