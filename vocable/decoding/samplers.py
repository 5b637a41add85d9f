"""Choosing a class from logits."""

from torch import Tensor

from vocable.noise import Noise


def sample_classes(logits: Tensor, noise: Noise, temperature: float, top_k: int) -> Tensor:
    """Draw from the `top_k` likeliest of [rows, ..., classes]. At temperature 0 this is the likeliest."""
    best, classes = logits.float().topk(min(top_k, logits.shape[-1]))
    gumbel = -(-noise.uniform(*best.shape[1:]).log()).log()
    drawn = best + temperature * gumbel.clamp(min=-100)
    return classes.gather(-1, drawn.argmax(-1, keepdim=True)).squeeze(-1)
