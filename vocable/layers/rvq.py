"""Residual vector quantisation: each level's codebook describes what the levels before it left over."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Vectors searched at a time, which bounds the table of distances.
_SEARCH_ROWS = 256


class ResidualQuantizer(nn.Module):
    codebooks: Tensor  # [levels, size, width]

    def __init__(self, levels: int, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("codebooks", torch.zeros(levels, size, width))

    def encode(self, vectors: Tensor) -> Tensor:
        """Vectors [..., width] to codes [..., levels], taking the nearest entry at each level."""
        residual = vectors.detach()
        codes = []
        for codebook in self.codebooks:
            codes.append(nearest(residual, codebook))
            residual = residual - codebook[codes[-1]]
        return torch.stack(codes, dim=-1)

    def search(self, vectors: Tensor, beams: int) -> Tensor:
        """Like `encode`, but keeping `beams` paths open, as the nearest entry may not lead to the nearest sum."""
        flat = vectors.detach().reshape(-1, vectors.shape[-1])
        codes = torch.cat([self._search(block, beams) for block in flat.split(_SEARCH_ROWS)])
        return codes.view(*vectors.shape[:-1], len(self.codebooks))

    def decode(self, codes: Tensor) -> Tensor:
        """Codes [..., leading levels] to the sum of their entries, [..., width]."""
        total = self.codebooks.new_zeros(*codes.shape[:-1], self.codebooks.shape[2])
        for level, codebook in zip(codes.unbind(-1), self.codebooks, strict=False):
            total += F.embedding(level, codebook)
        return total

    def _search(self, vectors: Tensor, beams: int) -> Tensor:
        rows = torch.arange(len(vectors), device=vectors.device)[:, None]
        residuals = vectors[:, None]  # [rows, beams, width], best first
        paths = rows.new_empty(len(vectors), 1, 0)  # [rows, beams, levels so far]
        for codebook in self.codebooks:
            distances = _distances(residuals, codebook).add_(residuals.square().sum(2, keepdim=True))
            best = distances.flatten(1).topk(beams, largest=False).indices
            parents, codes = best // len(codebook), best % len(codebook)
            residuals = residuals[rows, parents] - codebook[codes]
            paths = torch.cat([paths[rows, parents], codes[..., None]], dim=2)
        return paths[:, 0]


def nearest(vectors: Tensor, codebook: Tensor) -> Tensor:
    return _distances(vectors, codebook).argmin(-1)


def _distances(vectors: Tensor, codebook: Tensor) -> Tensor:
    """Squared distances [..., size] to the entries, less each vector's own squared norm."""
    return F.linear(-2 * vectors, codebook, torch.linalg.vector_norm(codebook, dim=1).square())
