"""The loss balancer (Défossez et al., 2022): a loss's weight is its share of the gradient, whatever its own scale."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from vocable.ranks import Ranks

_DECAY = 0.999


class Balancer(nn.Module):
    """Gradients are divided by the running mean of their norms over earlier steps, and at the first step by their own
    norms. A row's gradient then does not depend on how a batch is spread over ranks and passes."""

    shares: Tensor
    totals: Tensor  # running sums of each loss's norm, and last of the rows

    def __init__(self, weights: Mapping[str, float]) -> None:
        super().__init__()
        self.names = [name for name, weight in weights.items() if weight]
        shares = torch.tensor([weights[name] for name in self.names])
        self.register_buffer("shares", shares / shares.sum(), persistent=False)
        self.register_buffer("totals", torch.zeros(len(shares) + 1))
        self._seen: list[Tensor] = []

    def forward(self, losses: Mapping[str, Tensor], output: Tensor, counted: Tensor) -> Tensor:
        """The gradient [batch, time], of norm about 1 in each row, for the `output` from which `losses` were taken."""
        each = [torch.autograd.grad(losses[name].sum(), output, retain_graph=True)[0] for name in self.names]
        gradients = torch.stack(each) * counted[:, None]
        norms = torch.linalg.vector_norm(gradients, dim=2)
        self._seen.append(torch.cat([norms.sum(1), counted.sum(0, keepdim=True)]))
        usual = torch.where(self.totals[-1] > 0, (self.totals[:-1] / self.totals[-1])[:, None], norms)
        return (gradients * (self.shares[:, None] / (usual + 1e-12))[:, :, None]).sum(0)

    def settle(self, ranks: Ranks, keep: bool) -> None:
        """End a step."""
        seen, self._seen = self._seen, []
        if keep:
            self.totals.mul_(_DECAY).add_(ranks.reduce(torch.stack(seen).sum(0)))
