"""A residual LSTM over padded rows, each of which is read backwards from its own end."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from itertools import product
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from vocable.devices import has_triton
from vocable.layers.linear import cpu_inference, linear, onednn_linear
from vocable.layers.streaming import State

_CHUNK_STEPS = 1024  # over the batch, whose gates are held at once
_LANES = 3
_STEPS_FOR_LANES = 128  # Shorter lanes end before they forget their start.
_STEPS_FOR_LAYOUT = 8  # Fewer do not repay laying out the weight.
_STEPS_PER_CHECK = 8
_ROUNDING = 1e-6  # States this close differ by no more than the order of a sum makes them.


class ResidualLSTM(nn.Module):
    """With two directions, a projection brings the last layer back to `width`."""

    def __init__(self, width: int, depth: int, bidirectional: bool) -> None:
        super().__init__()
        directions = 1 + bidirectional
        self.layers = nn.ModuleList(
            nn.ModuleList(nn.LSTM(width * (directions if layer else 1), width) for _ in range(directions))
            for layer in range(depth)
        )
        self.projection = nn.Linear(2 * width, width) if bidirectional else None

    def forward(self, x: Tensor, lengths: Tensor, state: State) -> Tensor:
        """[batch, time, width] to the same. Without gradients it overwrites `x`, as an hour of it is a gigabyte.

        Padding costs nothing. With one direction, it streams.
        """
        batch, time, width = x.shape
        rows = lengths.argsort(descending=True, stable=True)
        steps, ends = torch.arange(time, device=x.device)[:, None], lengths[rows]
        orders, spans = (steps.expand(time, batch), ends - 1 - steps), _spans(ends.tolist())
        inputs, result = x, x.clone() if torch.is_grad_enabled() or len(self.layers) == 1 else x
        layer: Any
        for layer in self.layers:
            last = layer is self.layers[-1]
            outputs = result if last else x.new_empty(batch, time, len(layer) * width)
            for direction, (cell, order) in enumerate(zip(layer, orders, strict=False)):
                own, run = slice(direction * width, (direction + 1) * width), _stepper(cell, x)
                carried = state[cell] if cell in state else x.new_zeros(2, batch, width)
                for span, count in spans:
                    places = rows[:count], order[span, :count]
                    hidden, carried = run(inputs[places], carried[:, :count])
                    if not last:
                        outputs[*places, own] = hidden.to(x.dtype)
                    elif self.projection:
                        outputs[places] += linear(hidden, self.projection.weight[:, own])
                    else:
                        outputs[places] += hidden
                state[cell] = carried
            inputs = outputs
        return result.add_(self.projection.bias) if self.projection else result


def _spans(lengths: list[int]) -> list[tuple[slice, int]]:
    """Runs of steps, each with the number of rows that last through it. The longest row is the first."""
    spans, start = [], 0
    for count, end in reversed([*enumerate(lengths, 1)]):
        size = max(1, end if torch.is_grad_enabled() else _CHUNK_STEPS // count)
        spans += [(slice(first, min(first + size, end)), count) for first in range(start, end, size)]
        start = end
    return spans


def _stepper(cell: Any, x: Tensor) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """What runs `cell` on the chunks of x [batch, time, width], from one state to the next.

    Each step reads the whole recurrent weight. In oneDNN's own layout, three rows take no longer than one.
    """
    if not cpu_inference(x):
        return partial(_run_on_gpu if x.is_cuda and not cell.training else _run_whole, cell)
    batch, time, _ = x.shape
    weight, bias = cell.weight_hh_l0, cell.bias_ih_l0 + cell.bias_hh_l0
    if time >= (_STEPS_FOR_LANES if batch == 1 else _STEPS_FOR_LAYOUT):
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, max(batch, _LANES))

    def run(chunk: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        recur = _recur_in_lanes if chunk.shape[1] == 1 and len(chunk) >= _STEPS_FOR_LANES else _recur
        return recur(linear(chunk, cell.weight_ih_l0, bias), weight, state)

    return run


def _run_whole(cell: nn.LSTM, chunk: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    outputs, after = cell(chunk, state.contiguous().split(1))
    return outputs, torch.cat(after)


def _run_on_gpu(cell: Any, chunk: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Outside training, cuDNN will not do: it multiplies in TF32, which changes codes, and gives no gradients."""
    weights, kernel = cell.all_weights[0], _kernel()
    if kernel and kernel.fits(cell.hidden_size, chunk.device) and not torch.is_grad_enabled():
        hidden, memory = state.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        outputs = kernel.recur(linear(chunk, weights[0], weights[2] + weights[3]), weights[1], hidden, memory)
        return outputs.to(chunk.dtype), torch.stack([outputs[-1], memory])
    after, steps = state.unbind(), []
    for step in chunk:
        after = torch.lstm_cell(step, after, *weights)
        steps.append(after[0])
    return torch.stack(steps), torch.stack(after)


@cache
def _kernel() -> ModuleType | None:
    return import_module("vocable.layers.lstm_kernel") if has_triton() and not torch.version.hip else None


def _recur(gates: Tensor, weight: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs and last state, from the inputs' share of the gates [time, batch, 4 * width].

    A state is the hidden vector and the memory, as [2, batch, width].
    """
    hidden, memory = state.clone()
    outputs, total = gates.new_empty(len(gates), *hidden.shape), gates.new_empty(gates.shape[1:])
    enter, forget, fresh, leave = total.chunk(4, 1)
    for step, output in zip(gates, outputs, strict=True):
        torch.add(step, onednn_linear(hidden, weight), out=total)
        candidate = fresh.tanh()
        total.sigmoid_()
        hidden = torch.mul(leave, memory.mul_(forget).addcmul_(enter, candidate).tanh(), out=output)
    return outputs, torch.stack([hidden, memory])


def _recur_in_lanes(gates: Tensor, weight: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """`_recur` for one row, whose consecutive parts run side by side as the lanes of a batch.

    The later lanes start from a guess, and then run again from where the lane before them ended. An LSTM that forgets
    soon reaches the states of the pass before, whose remaining outputs then stand. For one that does not, each pass
    puts one more lane right, and all passes together take as many steps as `_recur`.
    """
    even = len(gates) - len(gates) % _LANES
    blocks = gates[:even].view(_LANES, even // _LANES, -1).transpose(0, 1).split(_STEPS_PER_CHECK)
    outputs: dict[int, Tensor] = {}
    ends: dict[int, Tensor] = {}
    last = state.expand(-1, _LANES, -1)
    for _, (number, block) in product(range(_LANES), enumerate(blocks)):
        start = ends[number - 1] if number else torch.cat([state, last[:, :-1]], dim=1)
        before = ends.get(number)
        outputs[number], ends[number] = _recur(block, weight, start)
        last = ends.get(len(blocks) - 1, last)
        if before is not None and torch.allclose(before, ends[number], _ROUNDING, _ROUNDING):
            break
    rest, state = _recur(gates[even:], weight, last[:, -1:])
    return torch.cat([*torch.cat([*outputs.values()]).split(1, dim=1), rest]), state
