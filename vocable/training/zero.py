"""Training under DeepSpeed's ZeRO, with an engine for each update."""

import copy
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, distributed, nn

from vocable.errors import VocableError, import_extra
from vocable.layers.modules import blocks, named_weights
from vocable.ranks import open_process_group
from vocable.training.config import TrainConfig
from vocable.training.learner import Learner, Work
from vocable.training.optimizer import Optimizer
from vocable.training.shards import Shard
from vocable.training.zero_config import zero_config


def _environment(device: torch.device) -> Any:
    """A context with what DeepSpeed reads from the environment, as it starts and under ZeRO-3 in every pass."""
    local = os.environ.get("LOCAL_RANK", str(device.index or 0))
    return patch.dict(os.environ, DS_ACCELERATOR=device.type, LOCAL_RANK=local)


@contextmanager
def starting_deepspeed(device: torch.device) -> Iterator[Any]:
    """Yield the library, on our device and off standard output, which is for results."""
    with _environment(device), redirect_stdout(sys.stderr):
        deepspeed = import_extra("deepspeed", "deepspeed", "ZeRO")
        # On a CPU it would spend minutes compiling an operator that only its inference uses.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
        yield deepspeed


def check_zero(config: TrainConfig, device: torch.device) -> None:
    """Refuse now a missing DeepSpeed, or settings for it that cannot be used."""
    with starting_deepspeed(device) as deepspeed, _blaming_settings(config):
        deepspeed.DeepSpeedConfig(zero_config(config))


@contextmanager
def _blaming_settings(config: TrainConfig) -> Iterator[None]:
    try:
        yield
    except (ValueError, AssertionError, TypeError) as error:
        if not config.deepspeed:
            raise
        cause = " ".join(str(error).partition("For further")[0].split())
        raise VocableError(f"DeepSpeed refuses the settings in {config.deepspeed}: {cause}") from error


class _Root(nn.Module):
    """What an engine wraps: one update's part of the model, and a forward pass that runs any losses."""

    def __init__(self, part: nn.Module) -> None:
        super().__init__()
        self.part = part

    def forward(self, work: Work) -> dict[str, Tensor]:
        return work()


class ZeroLearner(Learner):
    """ZeRO changes a module for good, so it gets a copy. The source stays whole, in fp32, on the CPU."""

    _accumulating = False

    def evaluate(self, work: Work) -> dict[str, Tensor]:
        return self._inside_roots(work, self._engines)()

    def accumulate(self, update: int, work: Work) -> dict[str, Tensor]:
        engine = self._engines[update]
        if self._accumulating:
            engine.step()  # Between boundaries this only counts.
        terms = engine(self._inside_roots(work, [other for other in self._engines if other is not engine]))
        # The terms are shares of a global mean already, and DeepSpeed is about to divide by the number of ranks.
        engine.backward(torch.stack(list(terms.values())).sum() * self._ranks.size, scale_wrt_gas=False)
        self._accumulating = True
        return terms

    def step(self, update: int, lr: float | None) -> float:
        engine, self._accumulating = self._engines[update], False
        self.optimizers[update].lr = lr
        engine.step()
        return float(engine.get_global_grad_norm()) if engine.was_step_applied() else torch.inf

    @torch.no_grad()
    def publish(self) -> None:
        source = named_weights(self._source)
        for optimizer in self.optimizers:
            for shard in optimizer.shards:
                source[shard.name].copy_(optimizer.whole(shard))
        for name, buffer in self.module.named_buffers():
            self._source.get_buffer(name).copy_(buffer)

    @torch.no_grad()
    def swap_average(self) -> None:
        if not self._config.average:
            return
        super().swap_average()
        for optimizer, own, engine in zip(self.optimizers, self._own, self._engines, strict=True):
            if engine.zero_optimization_partition_weights():
                engine.optimizer.empty_partition_cache()  # The engine's own would also collect garbage, slowly.
            for shard in optimizer.shards:
                with self._deepspeed.zero.GatheredParameters(own[shard.name], modifier_rank=0):
                    own[shard.name].copy_(optimizer.whole(shard))

    def _working_module(self) -> nn.Module:
        open_process_group(self._ranks.device)
        # Ranks on unlike processors can round their starting weights or statistics differently.
        for weight in named_weights(self._source.cpu()).values():
            shared = weight.detach().to(self._ranks.device).contiguous()
            distributed.broadcast(shared, 0)
            weight.detach().copy_(shared)
        return copy.deepcopy(self._source)

    def _place(self) -> None:
        self._engines: list[Any] = []
        self._undo.enter_context(_environment(self._ranks.device))
        self._undo.callback(setattr, nn.functional, "linear", nn.functional.linear)  # ZeRO-3 would leave its own there.
        with starting_deepspeed(self._ranks.device) as self._deepspeed:
            for part, optimizer in zip(self.parts, self.optimizers, strict=True):
                self._engines.append(engine := self._start_engine(part, optimizer))
                self._undo.callback(engine.destroy)
                optimizer.place(self._find_shards(engine.optimizer, optimizer), across=self._ranks.device)

    def _start_engine(self, part: nn.Module, optimizer: Optimizer) -> Any:
        """Under ZeRO-3 a block is gathered as one, and all other weights stay gathered for a whole pass. How often a
        head runs, and whether it uses a weight outside that weight's own module, then cannot matter."""
        root = _Root(part)
        with _blaming_settings(self._config):
            engine, *_ = self._deepspeed.initialize(model=root, optimizer=optimizer, config=zero_config(self._config))
        if engine.zero_optimization_partition_weights():
            # DeepSpeed's own "leaf" modules fail on a block that runs twice, or whose input needs no gradient.
            called = [block for block in blocks(part) if type(block) is not nn.ModuleList]
            owners = {parameter: block for block in called for parameter in block.parameters()}
            for parameter in part.parameters():
                self._deepspeed.zero.register_external_parameter(owners.get(parameter, root), parameter)
        return engine

    def _find_shards(self, zero: Any, optimizer: Optimizer) -> list[Shard]:
        """Read how DeepSpeed laid the masters out, and fill them from the source: it made them from bf16 copies."""
        source, shards = named_weights(self._source), []
        for group, members in zip(optimizer.param_groups, optimizer.members.values(), strict=True):
            for name, parameter in members.items():
                weight = source[name]
                shards.append(shard := Shard(name, weight.shape, *self._locate(zero, group, parameter)))
                if not torch.allclose(shard.within(shard.master).cpu(), shard.of(weight), rtol=0.01):
                    raise VocableError(f"DeepSpeed has not laid out '{name}' as Vocable expects. Use DeepSpeed 0.20.")
                shard.within(shard.master).copy_(shard.of(weight))
        return shards

    def _locate(self, zero: Any, group: dict[str, Any], parameter: Any) -> tuple[Tensor, int, int, int]:
        """A `Shard`'s master, start, offset and size."""
        if self._config.strategy == "zero3":
            partition, start, size = zero.grad_position[zero.get_param_id(parameter)]
            offset = self._ranks.number * size
            size = max(0, min(size, parameter.ds_numel - offset))  # The rest is padding.
            return zero.fp32_partitioned_groups_flat[partition], start, offset, size
        (master,), mapping = group["params"], parameter._hp_mapping
        if mapping is None:
            return master, 0, 0, 0
        in_master, in_parameter = mapping.hp_fragment_address, mapping.lp_fragment_address
        return master, in_master.start, in_parameter.start, in_parameter.numel

    @staticmethod
    def _inside_roots(work: Work, engines: list[Any]) -> Work:
        """Losses may call any part, so each part's root must be running for ZeRO-3 to gather its weights."""
        for engine in engines:
            work = partial(engine.module, work)
        return work
