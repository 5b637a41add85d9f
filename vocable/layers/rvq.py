"""Residual vector quantisation: each level's codebook describes what the levels before it left over."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ResidualQuantizer(nn.Module):
    codebooks: Tensor  # [levels, size, width]

    def __init__(self, levels: int, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("codebooks", torch.zeros(levels, size, width))

    def encode(self, vectors: Tensor) -> Tensor:
        """Vectors [..., width] to codes [..., levels], taking the nearest entry at each level."""
        residual = vectors.detach().reshape(-1, vectors.shape[-1])
        codes = []
        for codebook in self.codebooks:
            # The squared distance, less the residual's own norm, which is the same for every entry.
            norms = torch.linalg.vector_norm(codebook, dim=1).square()
            codes.append(torch.addmm(norms, residual, codebook.T, alpha=-2).argmin(1))
            residual = residual - codebook[codes[-1]]
        return torch.stack(codes, dim=1).view(*vectors.shape[:-1], len(codes))

    def decode(self, codes: Tensor) -> Tensor:
        """Codes [..., leading levels] to the sum of their entries, [..., width]."""
        size = self.codebooks.shape[1]
        offsets = size * torch.arange(codes.shape[-1], device=codes.device)
        return F.embedding(codes + offsets, self.codebooks.flatten(0, 1)).sum(-2)
