"""AdamW, or Muon with AdamW for the rest, with weight averaging. One code steps whole weights and ZeRO's shards."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from vocable.training.config import TrainConfig
from vocable.training.muon import orthogonalize
from vocable.training.shards import Shard, assemble

AVERAGE = "average"

_FINAL_SHARE, _FINAL_EXPONENTIAL = 0.02, 0.01  # of the peak learning rate
_ADAMW: dict[str, Any] = {"eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}
_MOMENTUM = 0.95
_MUON_ELEMENTS = 1 << 26  # orthogonalised at once


def learning_rate(config: TrainConfig, step: int, steps: int) -> float:
    """The rate for `step`, counted from 1, of `steps`. The plateau lets a run be extended without a new warm-up."""
    rising = step / max(1, config.warmup_steps)
    left = (steps - step) / (config.decay_share * steps) if config.decay_share else 1.0
    falling = {
        "linear": _FINAL_SHARE + left,
        "cosine": math.sin(min(left, 1) * math.pi / 2) ** 2,
        "exponential": _FINAL_EXPONENTIAL ** (1 - min(left, 1)),
    }
    return config.lr * min(1.0, rising, falling[config.decay_shape])


class Optimizer(torch.optim.Optimizer):
    """DeepSpeed swaps each group's parameters for flat partitions, and may call `step` for one of those at a time."""

    def __init__(self, parameters: Mapping[str, nn.Parameter], matrices: Collection[Tensor], config: TrainConfig):
        """`matrices` are those of `parameters` that Muon may take."""
        self._decay = config.average
        self._adam: dict[str, Any] = _ADAMW | {"beta1": config.beta1, "beta2": config.beta2}
        self.members: dict[tuple[bool, float], dict[str, nn.Parameter]] = defaultdict(dict)  # of each group
        for name, parameter in parameters.items():
            muon = config.optimizer == "muon" and parameter in matrices
            self.members[muon, config.weight_decay * (parameter.ndim > 1)][name] = parameter
        groups = [
            {"params": list(members.values()), "muon": muon, "weight_decay": weight_decay}
            for (muon, weight_decay), members in self.members.items()
        ]
        super().__init__(groups, {"lr": 0.0})
        self.lr: float | None = None  # of the coming step, which None skips
        self.steps = 0  # taken so far

    def place(self, shards: Sequence[Shard], across: torch.device | None) -> None:
        """Learn where the masters are, and make their state. `across` is as for `assemble`."""
        self.shards, self._across = shards, across
        muon = {name: muon for (muon, _), members in self.members.items() for name in members}
        self._matrices: dict[torch.Size, list[Shard]] = defaultdict(list)
        for shard in shards:
            if muon[shard.name]:
                self._matrices[shard.shape].append(shard)
            if not (state := self.state[shard.master]):
                for slot in ["momentum"] if muon[shard.name] else ["exp_avg", "exp_avg_sq"]:
                    state[slot] = torch.zeros_like(shard.master)
                if self._decay:
                    state[AVERAGE] = shard.master.detach().clone()

    def whole(self, shard: Shard, slot: str | None = None) -> Tensor:
        """The whole of a parameter's master, or of one slot of its state."""
        return assemble([shard], lambda master: self.state[master][slot] if slot else master, self._across)[0]

    def slots(self) -> Iterator[tuple[Shard, str]]:
        return ((shard, slot) for shard in self.shards for slot in self.state[shard.master])

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        if self.lr is None:
            return
        for group in filter(lambda group: group["params"], self.param_groups):
            masters = group["params"]
            # ZeRO gives a weight that no loss used a gradient of zero, so one process must too.
            gradients = [torch.zeros_like(master) if master.grad is None else master.grad for master in masters]
            (self._muon if group["muon"] else self._adamw)(masters, gradients, self.lr, group["weight_decay"])
            if self._decay:
                # The average is short at first, so that it soon forgets the initial weights.
                decay = min(self._decay, (1 + self.steps) / (10 + self.steps))
                torch._foreach_lerp_(self._slot(masters, AVERAGE), masters, 1 - decay)

    def _slot(self, masters: list[Tensor], slot: str) -> list[Tensor]:
        return [self.state[master][slot] for master in masters]

    def _adamw(self, masters: list[Tensor], gradients: list[Tensor], lr: float, weight_decay: float) -> None:
        steps = list(torch.full((len(masters),), float(self.steps), device=masters[0].device))
        moments = self._slot(masters, "exp_avg"), self._slot(masters, "exp_avg_sq")
        adamw(masters, gradients, *moments, [], steps, lr=lr, weight_decay=weight_decay, **self._adam)

    def _muon(self, masters: list[Tensor], gradients: list[Tensor], lr: float, weight_decay: float) -> None:
        """Momentum stays sharded, and only the direction of each matrix is put together."""
        momenta = self._slot(masters, "momentum")
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)
        torch._foreach_mul_(masters, 1 - lr * weight_decay)
        directions = dict(zip(masters, gradients, strict=True))
        for shape, alike in self._matrices.items():
            present = [shard for shard in alike if shard.master in directions]
            count = max(1, _MUON_ELEMENTS // shape.numel())
            for shards in (present[first : first + count] for first in range(0, len(present), count)):
                updates = orthogonalize(torch.stack(assemble(shards, directions.__getitem__, self._across)))
                for shard, update in zip(shards, updates.to(masters[0].device), strict=True):
                    # Scaled to AdamW's usual size (Liu et al., 2025), so that one learning rate serves both.
                    shard.within(shard.master).add_(shard.of(update), alpha=-lr * 0.2 * max(shape) ** 0.5)
