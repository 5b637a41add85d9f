"""Learning a residual quantiser's codebooks: k-means on the first batch, then moving averages, on all ranks as one."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vocable.layers.rvq import ResidualQuantizer, nearest
from vocable.ranks import Ranks

_DECAY = 0.99
_KMEANS_ITERATIONS = 50
_DEAD_BELOW = 1 / 3  # of the mean use


class LearningQuantizer(ResidualQuantizer):
    """Codebooks change only in `settle`, so every pass of a step sees the same ones."""

    use: Tensor  # [levels, size]: the running mean of each entry's vectors per step, all zero before the first

    def __init__(self, codebooks: Tensor) -> None:
        """It starts from `codebooks` [levels, size, width], unless they are all zero."""
        super().__init__(*codebooks.shape)
        self.codebooks.copy_(codebooks)
        self.register_buffer("use", torch.zeros(codebooks.shape[:2]))
        self._seen: list[tuple[Tensor, Tensor]] = []

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Vectors [..., width] to their forms [..., levels, width] after each level, and the commitment loss [...].

        Gradients pass straight through. Until there are codebooks, so do the vectors.
        """
        codes, fixed = self.encode(vectors), vectors.detach()
        entries = self.codebooks[torch.arange(len(self.codebooks), device=codes.device), codes]
        sums = torch.where(self.codebooks.any(), entries.cumsum(-2), fixed.unsqueeze(-2))
        commitment = (vectors.unsqueeze(-2) - sums).square().mean((-2, -1))
        return sums + (vectors - fixed).unsqueeze(-2), commitment

    def observe(self, vectors: Tensor, tickets: Tensor) -> None:
        """Note `vectors` [count, width] to learn from. Their `tickets`, uniform in [0, 1), draw lots among them."""
        self._seen.append((vectors.detach(), tickets))

    def settle(self, ranks: Ranks, keep: bool) -> None:
        """End a step: move each entry toward its vectors, and put the entries that few use on vectors of this step."""
        seen, self._seen = self._seen, []
        if not keep:
            return
        residuals, tickets = (torch.cat(each) for each in zip(*seen, strict=True))
        empty, unused = not self.codebooks.any(), not self.use.any()
        lots = _draw(tickets, self.use.shape[1], ranks)
        for level, (codebook, use) in enumerate(zip(self.codebooks, self.use, strict=True)):
            spare, drawn = _means(residuals, lots.roll(level, 1), ranks)
            if empty:
                codebook.copy_(spare)
                for _ in range(_KMEANS_ITERATIONS):
                    means, counts = _means(residuals, F.one_hot(nearest(residuals, codebook), len(use)), ranks)
                    codebook.copy_(torch.where(counts[:, None] > 0, means, codebook))
            codes = nearest(residuals, codebook)
            means, counts = _means(residuals, F.one_hot(codes, len(use)), ranks)
            residuals = residuals - codebook[codes]
            if unused:
                use.copy_(counts if empty else counts.mean())
            use.lerp_(counts, 1 - _DECAY)
            codebook.lerp_(means, ((1 - _DECAY) * counts / use.clamp(min=1e-12))[:, None])
            # A revived entry also gets the mean use, or it would be replaced again before it could earn any.
            revived = (use < _DEAD_BELOW * counts.mean()) & (drawn > 0)
            codebook.copy_(torch.where(revived[:, None], spare, codebook))
            use.copy_(torch.where(revived, counts.mean(), use))


def _draw(tickets: Tensor, size: int, ranks: Ranks) -> Tensor:
    """[count, size]: which vector is each entry's spare. A ticket falls to one entry, and the highest there wins."""
    entries = (tickets * size).long()
    highest = ranks.reduce(tickets.new_zeros(size).scatter_reduce(0, entries, tickets, "amax"), largest=True)
    return F.one_hot(entries, size) * (tickets == highest[entries])[:, None]


def _means(vectors: Tensor, members: Tensor, ranks: Ranks) -> tuple[Tensor, Tensor]:
    """Each entry's mean and count over all ranks. A product, unlike a scatter, adds in the same order every time."""
    totals = ranks.reduce(members.T.float() @ F.pad(vectors, (0, 1), value=1))
    return totals[:, :-1] / totals[:, -1:].clamp(min=1), totals[:, -1]
