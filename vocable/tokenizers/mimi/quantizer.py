"""Mimi's quantiser: one semantic level beside the acoustic ones, each side with its own half of two projections."""

import torch
from torch import Tensor, nn

from vocable.layers.rvq import ResidualQuantizer

# On speech, inversion finds 76% of the codes with 1 beam, 95% with 8 and 97% with 32.
_BEAMS = 8
# The error that inversion expects in latents, as a share of their power.
_NOISE = 1e-3


class SplitQuantizer(nn.Module):
    unmix: Tensor  # [2 * entry_width, width], from `fit_unmix`

    def __init__(self, width: int, levels: int, size: int, entry_width: int) -> None:
        super().__init__()
        self.project_in = nn.Linear(width, 2 * entry_width, bias=False)
        self.semantic = ResidualQuantizer(1, size, entry_width)
        self.acoustic = ResidualQuantizer(levels - 1, size, entry_width)
        self.project_out = nn.Linear(2 * entry_width, width, bias=False)
        self.register_buffer("unmix", torch.zeros(2 * entry_width, width), persistent=False)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The encoder's output [..., width] to codes and their latents, with gradients passed straight through."""
        halves = self.project_in(features)
        semantic, acoustic = halves.chunk(2, dim=-1)
        codes = torch.cat([self.semantic.encode(semantic), self.acoustic.encode(acoustic)], dim=-1)
        return codes, self.project_out(self._entries(codes) + (halves - halves.detach()))

    def decode(self, codes: Tensor) -> Tensor:
        return self.project_out(self._entries(codes))

    def invert(self, latents: Tensor) -> Tensor:
        """Undo `decode`. `forward` cannot: latents and the encoder's output lie in different spaces."""
        semantic, acoustic = (latents @ self.unmix.T).chunk(2, dim=-1)
        return torch.cat([self.semantic.encode(semantic), self.acoustic.search(acoustic, _BEAMS)], dim=-1)

    @torch.no_grad()
    def fit_unmix(self) -> None:
        """Derive from the weights the Wiener filter that parts latents into their semantic and acoustic halves.

        The plain inverse of `project_out` has a condition number of 1e5: noise of 1% would change most codes.
        """
        entries = [side.codebooks.flatten(0, 1) for side in (self.semantic, self.acoustic)]
        covariance = torch.block_diag(*[side.T @ side for side in entries]).double()
        mix = self.project_out.weight.double()
        observed = mix @ covariance @ mix.T
        observed.diagonal().add_(_NOISE * observed.diagonal().mean())
        self.unmix = torch.linalg.solve(observed, mix @ covariance).T.float()

    def _entries(self, codes: Tensor) -> Tensor:
        return torch.cat([self.semantic.decode(codes[..., :1]), self.acoustic.decode(codes[..., 1:])], dim=-1)
