"""The diffusion transformer: it denoises one patch of frames, and attends to a window of the clean patches before.

Clean patches pass through the same blocks, but get neither the time nor the condition. So their keys are made once,
and serve every noise draw, every solver step and both branches of guidance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocable.diffusion_head.flow import time_features
from vocable.diffusion_head.fused import run_blocks
from vocable.layers.frozen import freeze_together
from vocable.layers.linear import Linear
from vocable.layers.modules import training_flops
from vocable.layers.rotary import Rotation, rotate, rotation

_TIME_FREQUENCIES = 16
_ROTARY_BASE = 10_000


@dataclass
class Past:
    """One utterance's patches so far."""

    unread: list[Tensor] = field(default_factory=list)  # each [patch * frame width]
    count: int = 0  # of those that were read
    keys: Tensor | None = None  # [layers, window, 2, heads, patch, head width]: keys and values of the last


@dataclass(frozen=True)
class History:
    """What each of n patches attends to besides itself."""

    keys: Sequence[Tensor]  # for each layer, [2, n, heads, window * patch, head width]
    absent: Tensor  # [n, 1, 1, window * patch]: minus infinity before an utterance's start
    rotation: Rotation  # of the patches' own frames


class DiT(nn.Module):
    def __init__(
        self, frame_width: int, patch: int, condition_width: int, width: int, layers: int, heads: int, window: int
    ) -> None:
        super().__init__()
        self.patch, self.window, self.heads, self.width = patch, window, heads, width
        self.clean, self.noisy = Linear(frame_width, width), Linear(frame_width, width)
        self.condition, self.time = Linear(condition_width, width), Linear(2 * _TIME_FREQUENCIES, width)
        self.frames = nn.Embedding(patch, width)
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(layers))
        self.modulation, self.output = _zero(Linear(width, 2 * width)), _zero(Linear(width, frame_width))
        nn.init.normal_(self.frames.weight, std=0.1)
        self._modulations: Callable[[Tensor], Tensor] | None = None  # of all blocks, once they are fused
        self._kernels = ""

    def fuse(self, precision: str) -> None:
        """Generate with this device's kernels from now on."""
        names = [f"{layer}.modulation" for layer in range(len(self.blocks))]
        self._modulations = freeze_together(self.blocks, names, precision, True).forward
        self._kernels = f"vocable.diffusion_head.dit_{self.frames.weight.device.type}"

    def forward(self, noisy: Tensor, time: Tensor, condition: Tensor, history: History) -> Tensor:
        """[n, draws, patch * frame width] to the same. `time` and `condition` are [n, draws or 1, width]."""
        condition = (self.condition(condition) + self.time(time_features(time, _TIME_FREQUENCIES)))[:, :, None]
        x, condition = self._embed(self.noisy, noisy) + condition, F.silu(condition)
        if self._modulations and len(x):
            x = self._fused(x, condition, history)
        else:
            for block, keys in zip(self.blocks, history.keys, strict=True):
                x = block(x, condition, history.rotation, history.absent, keys)
        return self.output(_modulated(x, *self.modulation(condition).chunk(2, -1))).flatten(2)

    def taught(self, patches: Tensor, places: Tensor) -> History:
        """The history of each of `patches`, which are utterances end to end. `places` count within each."""
        windows = (torch.arange(len(patches), device=places.device)[:, None] - self._ago(places)).clamp(min=0)
        return self._history([_gather(table, windows) for table in self._read(patches, places, windows)], places)

    def pending(self, pasts: Sequence[Past], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs of `following`, whose shapes depend on nothing but the number of `pasts`. `settle` comes next."""
        if longer := [past for past in pasts if len(past.unread) > 1]:
            self._catch_up(longer, device)
        nothing = torch.zeros(self.patch * self.clean.weight.shape[1], dtype=torch.float32, device=device)
        patches = torch.stack([past.unread[0] if past.unread else nothing for past in pasts])
        counts = torch.tensor([(past.count, len(past.unread)) for past in pasts]).to(device, non_blocking=True)
        return torch.stack([self._kept(past, device) for past in pasts]), patches, counts

    def following(self, kept: Tensor, patches: Tensor, counts: Tensor) -> tuple[History, Tensor]:
        """The history of each utterance's next patch, and its keys to keep.

        `counts` is [n, 2]: how many patches were read into `kept`, and whether the one in `patches` comes after them.
        """
        places, unread = counts.unbind(1)
        if self._modulations:
            own = kept.new_empty(len(self.blocks), len(kept), *kept.shape[3:])
            x = self._embed(self.clean, patches[:, None])
            self._fused(x, x.new_zeros(len(x), 1, 1, self.width), self._recalled(kept, places), own)
        else:
            windows = torch.arange(len(kept) * self.window, device=kept.device).view(len(kept), -1)
            tables = self._read(patches, places, windows, kept.transpose(0, 1).flatten(1, 2))
            own = torch.stack([table[-len(kept) :] for table in tables])
        later = torch.cat([kept[:, :, 1:], own.transpose(0, 1)[:, :, None]], 2)
        kept = torch.where(unread.bool().view(-1, *[1] * (kept.ndim - 1)), later, kept)
        return self._recalled(kept, places + unread), kept

    def settle(self, pasts: Sequence[Past], kept: Tensor) -> None:
        for past, own in zip(pasts, kept, strict=True):
            past.unread, past.count, past.keys = [], past.count + len(past.unread), own

    def flops(self, draws: int) -> int:
        """Training operations for a patch. Modulation is by draw, and all else in the blocks by frame."""
        modulation = sum(training_flops(block.get_submodule("modulation")) for block in self.blocks)
        by_frame = training_flops(self.blocks) - modulation
        return round(self.patch * by_frame * (draws + 1 - 0.75 / len(self.blocks))) + draws * modulation

    def _catch_up(self, pasts: Sequence[Past], device: torch.device) -> None:
        """Read all that is unread, in one pass."""
        kept = torch.cat([self._kept(past, device) for past in pasts], 1)
        places: list[int] = []
        windows, latest = [], []
        for row, past in enumerate(pasts):
            order = [*range(row * self.window, (row + 1) * self.window)]
            order += range(kept.shape[1] + len(places), kept.shape[1] + len(places) + len(past.unread))
            windows += [order[start : start + self.window] for start in range(len(past.unread))]
            places += range(past.count, past.count + len(past.unread))
            latest += order[-self.window :]
        at, seen = torch.tensor(places, device=device), torch.tensor(windows, device=device)
        tables = self._read(torch.stack([patch for past in pasts for patch in past.unread]), at, seen, kept)
        self.settle(pasts, torch.stack(tables)[:, latest].unflatten(1, (len(pasts), self.window)).transpose(0, 1))

    def _kept(self, past: Past, device: torch.device) -> Tensor:
        if past.keys is not None:
            return past.keys
        kind = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32
        shape = len(self.blocks), self.window, 2, self.heads, self.patch, self.width // self.heads
        return torch.zeros(shape, dtype=kind, device=device)

    def _recalled(self, kept: Tensor, places: Tensor) -> History:
        return self._history(_side_by_side(kept.transpose(0, 1)).unbind(), places)

    def _fused(self, x: Tensor, condition: Tensor, history: History, keys: Tensor | None = None) -> Tensor:
        assert self._modulations
        with torch.cuda.device_of(x):
            modulation = self._modulations(condition.expand(*x.shape[:2], 1, -1))
            return run_blocks(import_module(self._kernels), self.blocks, x, modulation, history, keys)

    def _read(self, patches: Tensor, places: Tensor, windows: Tensor, kept: Tensor | None = None) -> list[Tensor]:
        """Each layer's table of keys and values, which `windows` index: those `kept`, then those of `patches`."""
        x, history, tables = self._embed(self.clean, patches[:, None]), self._history([], places), []
        for layer, block in enumerate(self.blocks):
            earlier = None if kept is None else kept[layer]
            last = layer == len(self.blocks) - 1
            x, table = block(x, x.new_zeros(self.width), history.rotation, history.absent, earlier, windows, last)
            tables.append(table)
        return tables

    def _embed(self, layer: nn.Module, patches: Tensor) -> Tensor:
        frames = self.frames(torch.arange(self.patch, device=patches.device))
        return layer(patches.unflatten(2, (self.patch, -1))) + frames

    def _history(self, keys: Sequence[Tensor], places: Tensor) -> History:
        absent = torch.where(places[:, None] < self._ago(places), -torch.inf, 0).repeat_interleave(self.patch, 1)
        frames = self.patch * places[:, None] + torch.arange(self.patch, device=places.device)
        angles = rotation(frames[:, None, None], self.width // self.heads, _ROTARY_BASE, torch.float32)
        return History(keys, absent[:, None, None], angles)

    def _ago(self, like: Tensor) -> Tensor:
        return torch.arange(self.window, 0, -1, device=like.device)


class _Block(nn.Module):
    """adaLN-zero: the condition shifts, scales and gates both branches, and a new block changes nothing."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.modulation = heads, _zero(Linear(width, 6 * width))
        self.qkv, self.attention_out = Linear(width, 3 * width, bias=False), Linear(width, width, bias=False)
        self.sharpness = nn.Parameter(torch.ones(width // heads))
        self.mlp_in, self.mlp_out = Linear(width, 4 * width), Linear(4 * width, width)

    def forward(
        self,
        x: Tensor,
        condition: Tensor,
        angles: Rotation,
        absent: Tensor,
        keys: Tensor | None,
        windows: Tensor | None = None,
        only_keys: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`x` is [n, draws, patch, width], and `keys` its history's.

        With `windows`, `x` is clean: `keys` are a table that its own extend, and the longer table is returned too.
        """
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulation(condition).chunk(6, -1)
        qkv = self.qkv(_modulated(x, shift, scale)).unflatten(3, (3, self.heads, -1))
        query, key, value = qkv.permute(3, 0, 4, 1, 2, 5)  # each [n, heads, draws, patch, head width]
        query, key = (F.rms_norm(each, each.shape[-1:], eps=1e-6) for each in (query, key))
        query = rotate(query * (self.sharpness / query.shape[-1] ** 0.5), angles).to(value.dtype)
        key, table = rotate(key, angles).to(value.dtype), None
        if windows is not None:
            table = torch.stack([key[:, :, 0], value[:, :, 0]], 1)
            table = table if keys is None else torch.cat([keys.to(table), table])
            if only_keys:
                return x, table
            keys = _gather(table, windows)
        assert keys is not None
        attended = _attend(query, key, value, keys.to(value.dtype), absent)
        x = torch.addcmul(x, self.attention_out(attended.permute(0, 2, 3, 1, 4).flatten(3)), gate)
        inner = F.gelu(self.mlp_in(_modulated(x, mlp_shift, mlp_scale)), approximate="tanh")
        x = torch.addcmul(x, self.mlp_out(inner), mlp_gate)
        return x if table is None else (x, table)


def _attend(query: Tensor, key: Tensor, value: Tensor, history: Tensor, absent: Tensor) -> Tensor:
    """A draw sees all of itself and the history, which its fellows share. Fused kernels gain nothing on so few keys."""
    draws = query.shape[2:4]
    before = (query.flatten(2, 3) @ history[0].mT + absent).unflatten(2, draws)
    weights = torch.cat([before, query @ key.mT], -1).softmax(-1).to(value.dtype)
    earlier, own = weights.split([before.shape[-1], key.shape[3]], -1)
    return (earlier.flatten(2, 3) @ history[1]).unflatten(2, draws) + own @ value


def _gather(table: Tensor, windows: Tensor) -> Tensor:
    return _side_by_side(table.index_select(0, windows.flatten()).unflatten(0, windows.shape))


def _side_by_side(windows: Tensor) -> Tensor:
    """[..., n, window, 2, heads, patch, head width] to [..., 2, n, heads, window * patch, head width]."""
    return windows.movedim((-4, -6, -3, -5), (-6, -5, -4, -3)).contiguous().flatten(-3, -2)


def _modulated(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(x, x.shape[-1:]), 1 + scale)


def _zero(layer: Linear) -> Linear:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer
