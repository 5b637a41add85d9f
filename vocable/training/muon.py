"""Muon (Jordan et al., 2024): momentum whose singular values are all brought near 1.

`torch.optim.Muon` orthogonalises one matrix at a time, in bf16, which a CPU without bf16 emulates. Here matrices of
one shape go together, and the iteration runs in fp32 on their small Gram matrices.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_A, _B, _C = 3.4445, -4.7750, 2.0315  # the quintic of the Muon paper
_ITERATIONS = 5


def orthogonalize(matrices: Tensor) -> Tensor:
    """Newton-Schulz on [count, rows, columns], with rows <= columns."""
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


class Muon(torch.optim.Optimizer):
    """Updates are scaled to AdamW's usual size (Liu et al., 2025), so that one learning rate serves both."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float, momentum: float = 0.95) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is None:
                    continue
                state = self.state[matrix]
                if not state:
                    state["momentum"] = torch.zeros_like(matrix)
                nesterov = matrix.grad.lerp(
                    state["momentum"].lerp_(matrix.grad, 1 - group["momentum"]), group["momentum"]
                )
                wide = (matrix, nesterov) if matrix.shape[0] <= matrix.shape[1] else (matrix.T, nesterov.T)
                by_shape[wide[0].shape].append(wide)
            for shape, pairs in by_shape.items():
                updates = orthogonalize(torch.stack([direction for _, direction in pairs]))
                for (matrix, _), update in zip(pairs, updates, strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.add_(update, alpha=-group["lr"] * 0.2 * shape[1] ** 0.5)
