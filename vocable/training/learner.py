"""One stage's working model and optimisers, in one process. `ZeroLearner` spreads the same over ranks."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vocable.layers.modules import blocks, named_weights
from vocable.ranks import Ranks
from vocable.training.config import TrainConfig
from vocable.training.optimizer import AVERAGE, Optimizer
from vocable.training.recipe import Stage
from vocable.training.shards import Shard

Work = Callable[[], dict[str, Tensor]]

_VARIANTS = 64


class Learner:
    """Updates are known by their number in the stage. `close` leaves `source` with its flags and methods as before."""

    def __init__(self, source: nn.Module, stage: Stage, config: TrainConfig, ranks: Ranks) -> None:
        self._source, self._config, self._ranks, self._undo = source, config, ranks, ExitStack()
        self.module = self._working_module().to(ranks.device)
        self.parts = [self.module.get_submodule(update.part) for update in stage.updates]
        within_parts = {parameter for part in self.parts for parameter in part.parameters()}
        frozen = {parameter for name in stage.frozen for parameter in self.module.get_submodule(name).parameters()}
        for parameter in self.module.parameters():
            self._undo.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad &= parameter in within_parts and parameter not in frozen
            parameter.data = parameter.data.contiguous()  # Shards are flat views.
        self._own = [self._trained_parameters(part) for part in self.parts]
        matrices = {weight for block in blocks(self.module) for weight in block.parameters() if weight.ndim == 2}
        self.optimizers = [Optimizer(own, matrices, config) for own in self._own]
        self._wrap_blocks()
        self._place()

    def focus(self, update: int) -> None:
        """Let gradients reach the weights of this update alone."""
        for number, own in enumerate(self._own):
            for parameter in own.values():
                parameter.requires_grad = number == update

    def evaluate(self, work: Work) -> dict[str, Tensor]:
        """Run `work`, which calls `module`, without training."""
        return work()

    def accumulate(self, update: int, work: Work) -> dict[str, Tensor]:
        """Add the gradient of the terms that `work` gives. `train.accumulation` of these come before each `step`."""
        terms = work()
        torch.stack(list(terms.values())).sum().backward()
        return terms

    def step(self, update: int, lr: float | None) -> float:
        """Descend, and return the gradient's norm. If that is not finite, or `lr` is None, no weight changes."""
        optimizer, parameters = self.optimizers[update], list(self._own[update].values())
        norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters if parameter.grad is not None])
        if 0 < self._config.clip < norm:
            nn.utils.clip_grads_with_norm_(parameters, self._config.clip, norm)
        optimizer.lr = lr if norm.isfinite() else None
        optimizer.step()
        optimizer.zero_grad()
        return float(norm)

    def publish(self) -> None:
        """Bring the source module up to date."""

    def optimizer_state(self) -> dict[str, Tensor]:
        """Whole tensors, by slot and parameter, so that any strategy can load them. Only the first rank gets them."""
        wholes = (
            (f"{slot}/{shard.name}", optimizer.whole(shard, slot))
            for optimizer in self.optimizers
            for shard, slot in optimizer.slots()
        )
        return {name: whole.cpu() for name, whole in wholes if self._ranks.is_first}

    def load_optimizer_state(self, tensors: Mapping[str, Tensor]) -> None:
        for optimizer in self.optimizers:
            for shard, slot in optimizer.slots():
                shard.within(optimizer.state[shard.master][slot]).copy_(shard.of(tensors[f"{slot}/{shard.name}"]))

    def swap_average(self) -> None:
        """Exchange the weights and their running average, if one is kept."""
        for optimizer in self.optimizers:
            for master, state in optimizer.state.items():
                if AVERAGE in state:
                    current = master.detach().clone()
                    master.detach().copy_(state[AVERAGE])
                    state[AVERAGE] = current

    @contextmanager
    def averaged(self) -> Iterator[None]:
        self.swap_average()
        yield
        self.swap_average()

    def close(self) -> None:
        self._undo.close()

    def _working_module(self) -> nn.Module:
        return self._source

    def _place(self) -> None:
        for optimizer, own in zip(self.optimizers, self._own, strict=True):
            optimizer.place([Shard(name, p.shape, p, 0, 0, p.numel()) for name, p in own.items()], across=None)

    def _trained_parameters(self, part: nn.Module) -> dict[str, Any]:
        inside = set(part.parameters())
        return {name: p for name, p in named_weights(self.module).items() if p.requires_grad and p in inside}

    def _wrap_blocks(self) -> None:
        """Blocks are compiled one by one: alike ones share their code, and ZeRO-3 can act between them."""
        if not (self._config.compile or self._config.activation_checkpointing):
            return
        for block in blocks(self.module):
            forward: Callable[..., Any] = block.forward
            if self._config.compile:
                # Blocks of one class and many sizes, such as a codec's stages, each need variants of their own.
                forward = torch._dynamo.config.patch(recompile_limit=_VARIANTS)(torch.compile(forward, dynamic=True))
            if self._config.activation_checkpointing:
                forward = partial(checkpoint, forward, use_reentrant=False)
            block.forward = forward
            self._undo.callback(delattr, block, "forward")
