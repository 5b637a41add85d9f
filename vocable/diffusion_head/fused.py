"""The DiT's blocks for generation: four products and four kernels each, where the plain twin has forty."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def run_blocks(
    kernels: Any, blocks: Iterable[Any], x: Tensor, modulation: Tensor, history: Any, keys: Tensor | None
) -> Tensor:
    """x [n, draws, patch, width] after all blocks. `modulation` is [n, draws, 1, blocks * 6 * width].

    With one draw, `keys` [blocks, n, 2, heads, patch, head width] is filled with its keys and values.
    """
    n, draws, _, width = x.shape
    x, parts = x.to(torch.float32, copy=True).contiguous(), modulation.view(n * draws, -1, width).unbind(1)
    branch = last_gate = None
    for layer, block in enumerate(blocks):
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = parts[6 * layer : 6 * layer + 6]
        qkv, own = (
            block.qkv(kernels.add_norm(x, branch, last_gate, shift, scale)),
            None if keys is None else keys[layer],
        )
        attended = kernels.attend(qkv, block.sharpness, *history.rotation, history.keys[layer], history.absent, own)
        inner = block.mlp_in(kernels.add_norm(x, block.attention_out(attended), gate, mlp_shift, mlp_scale))
        branch, last_gate = block.mlp_out(F.gelu(inner, approximate="tanh")), mlp_gate
    assert branch is not None and last_gate is not None
    return torch.addcmul(x, branch, last_gate.view(n, draws, 1, width))
