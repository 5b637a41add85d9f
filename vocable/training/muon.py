"""Muon (Jordan et al., 2024): momentum whose singular values are all brought near 1.

`torch.optim.Muon` orthogonalises one matrix at a time, in bf16, which a CPU without bf16 emulates. Here matrices of
one shape go together, and the iteration runs in fp32 on their small Gram matrices.
"""

import torch
from torch import Tensor

_A, _B, _C = 3.4445, -4.7750, 2.0315  # the quintic of the Muon paper
_ITERATIONS = 5


def orthogonalize(matrices: Tensor) -> Tensor:
    """Newton-Schulz on [count, rows, columns]."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    identity = torch.eye(x.shape[1], device=x.device)

    def factor(gram: Tensor) -> Tensor:
        return torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C).add_(identity, alpha=_A)

    if x.shape[2] < 2 * x.shape[1]:
        for _ in range(_ITERATIONS):
            x = factor(x @ x.mT) @ x
        return x
    # Each iteration multiplies x by a polynomial of its Gram matrix, so a wide x need only be touched twice.
    gram = x @ x.mT
    total = last = factor(gram)
    for _ in range(_ITERATIONS - 1):
        gram = last @ gram @ last
        last = factor(gram)
        total = last @ total
    return total @ x
