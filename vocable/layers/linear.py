"""A linear layer that picks a CPU's fastest matrix product for the number of rows. It keeps no copy of its weight."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LARGE_WEIGHT = 1 << 18  # With fewer entries, a product is too short for the choice to matter.
_FEW_ROWS = 24
_MANY_ROWS = 400
_LARGE_PRODUCT = 1 << 21  # multiplications

# On AMD's CPUs, MKL leaves AVX-512 unused, and oneDNN is over twice as fast. On Intel's they are alike.
WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"


def cpu_inference(x: Tensor) -> bool:
    """Whether `x` is for the fast paths, which are tuned for float32 on a CPU and have no gradients."""
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        and torch.backends.mkldnn.is_available()
    )


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` by oneDNN. The weight may also be in oneDNN's own layout."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, whose own product shares few rows badly between threads."""
    rows = x.shape[:-1].numel()
    if not (weight.is_contiguous() and cpu_inference(x)):  # On a slice of a weight, oneDNN is many times slower.
        return F.linear(x, weight, bias)
    if WIDE_VECTORS and rows * weight.numel() >= _LARGE_PRODUCT:
        return onednn_linear(x, weight, bias)
    if not (weight.numel() >= _LARGE_WEIGHT and 0 < rows <= _MANY_ROWS and torch.get_num_threads() > 1):
        return F.linear(x, weight, bias)
    if rows == 1 or rows > _FEW_ROWS:
        return onednn_linear(x, weight, bias)
    # As the left factor, the weight is read where it lies.
    result = F.linear(weight, x.reshape(rows, -1).contiguous()).T.contiguous().view(*x.shape[:-1], -1)
    return result if bias is None else result.add_(bias)


class Linear(nn.Linear):
    """`nn.Linear`, but faster for inference on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias) if self.training else linear(x, self.weight, self.bias)
