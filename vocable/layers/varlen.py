"""Causal attention over packed sequences with no padding at all, where a CUDA kernel for it exists."""

from importlib.util import find_spec

import torch
from torch import Tensor

from vocable.devices import has_bf16

_HAS_FLASH_ATTN = find_spec("flash_attn") is not None


def has_kernels(device: torch.device) -> bool:
    """They need Ampere or later. Ask outside compiled code, which cannot follow the question to the driver."""
    return device.type == "cuda" and has_bf16(device)


def attention_kernel(kernels: bool, dtype: torch.dtype, head_width: int) -> str:
    """Which of "flash-attn", "varlen" (torch's own) and "sdpa" serves. The first two need half precision."""
    if not (kernels and dtype != torch.float32 and head_width % 8 == 0 and head_width <= 256):
        return "sdpa"
    return "flash-attn" if _HAS_FLASH_ATTN else "varlen"


def attend_varlen(
    kernel: str,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    borders: Tensor,
    longest: int,
    scale: float | None,
    window: int | None,
) -> Tensor:
    """[total, heads, width] in and out. `borders` is int32: where each sequence starts, and where the last one ends."""
    lengths, reach = (borders, borders, longest, longest), (-1 if window is None else window - 1, 0)
    query, key = query.to(value.dtype), key.to(value.dtype)  # Rotation in fp32 promotes them.
    if kernel == "flash-attn":
        from flash_attn import flash_attn_varlen_func

        return flash_attn_varlen_func(query, key, value, *lengths, softmax_scale=scale, causal=True, window_size=reach)
    from torch.nn.attention.varlen import varlen_attn

    # torch 2.11's kernel cannot share keys among heads.
    key, value = (shared.repeat_interleave(query.shape[1] // shared.shape[1], 1) for shared in (key, value))
    return varlen_attn(query, key, value, *lengths, scale=scale, window_size=reach)  # type: ignore[return-value]
