"""The light denoiser: a residual MLP that sees one latent, its time and one condition vector."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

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
        """The clean latents, from `noisy` [..., latent_width] at `time` [..., 1]. `condition` broadcasts over them."""
        angles = time * math.pi / 2 * torch.arange(1, _TIME_FREQUENCIES + 1, device=time.device)
        # Early on the path the input is nearly all noise. Fading it in spares the network learning to ignore it.
        x = self.input(torch.cat([noisy * time, angles.sin(), angles.cos()], -1)) + self.condition(condition)
        for block in self.blocks:
            x = x + block(x)
        return self.output(F.layer_norm(x, x.shape[-1:]))
