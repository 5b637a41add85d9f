"""AdamW, or Muon with AdamW for the rest, with clipping and a warm-up, plateau and decay schedule."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from vocable.training.config import TrainConfig
from vocable.training.muon import Muon

_FINAL_SHARE = 0.02  # of the peak learning rate


def learning_rate(config: TrainConfig, step: int, steps: int) -> float:
    """The rate for `step`, counted from 1, of `steps`. The plateau lets a run be extended without a new warm-up."""
    rising = step / max(1, config.warmup_steps)
    falling = _FINAL_SHARE + (steps - step) / (config.decay_share * steps) if config.decay_share else 1.0
    return config.lr * min(1.0, rising, falling)


class Optimizer:
    def __init__(self, parameters: Iterable[nn.Parameter], matrices: list[nn.Parameter], config: TrainConfig) -> None:
        """`matrices` are those of `parameters` that Muon may take."""
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._clip = config.clip or torch.inf
        for_muon = set(matrices) if config.optimizer == "muon" else set()
        rest = [parameter for parameter in self._parameters if parameter not in for_muon]
        groups: list[dict[str, Any]] = [
            {"params": [parameter for parameter in rest if parameter.ndim > 1], "weight_decay": config.weight_decay},
            {"params": [parameter for parameter in rest if parameter.ndim <= 1], "weight_decay": 0.0},
        ]
        self._optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)]
        if for_muon:
            self._optimizers.append(Muon(matrices, config.lr, config.weight_decay))

    def step(self, loss: torch.Tensor, lr: float) -> float:
        """Descend on `loss`, and return the gradient's norm. If that is not finite, no weight changes."""
        loss.backward(inputs=self._parameters)
        norm = nn.utils.clip_grad_norm_(self._parameters, self._clip, foreach=True)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr
            if norm.isfinite():
                optimizer.step()
            optimizer.zero_grad()
        return float(norm)

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)
