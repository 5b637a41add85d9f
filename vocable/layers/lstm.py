"""A residual LSTM over padded rows, each of which is read backwards from its own end."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.streaming import State

_CHUNK_STEPS = 1024  # over the batch, whose gates are held at once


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

        With one direction, it streams.
        """
        batch, time, width = x.shape
        chunk = time if torch.is_grad_enabled() else max(1, _CHUNK_STEPS // batch)
        rows, steps = torch.arange(batch, device=x.device), torch.arange(time, device=x.device)[:, None]
        orders = steps.expand(time, batch), torch.where(steps < lengths, lengths - 1 - steps, steps)
        inputs, result = x, x.clone() if torch.is_grad_enabled() or len(self.layers) == 1 else x
        layer: Any
        for layer in self.layers:
            last = layer is self.layers[-1]
            outputs = result if last else x.new_empty(batch, time, len(layer) * width)
            for direction, (cell, order) in enumerate(zip(layer, orders, strict=False)):
                own, run = slice(direction * width, (direction + 1) * width), _stepper(cell, batch, x)
                for places in order.split(chunk):
                    hidden, state[cell] = run(inputs[rows, places], state.get(cell))
                    if not last:
                        outputs[rows, places, own] = hidden
                    elif self.projection:
                        outputs[rows, places] += F.linear(hidden, self.projection.weight[:, own])
                    else:
                        outputs[rows, places] += hidden
            inputs = outputs
        return result.add_(self.projection.bias) if self.projection else result


def _stepper(cell: Any, batch: int, like: Tensor) -> Callable[[Tensor, Any], tuple[Tensor, Any]]:
    """`cell`, or for inference on a CPU the same with its recurrent weight laid out once for a few rows.

    Each step reads that whole weight. In oneDNN's own layout, eight rows take little longer than one.
    """
    if torch.is_grad_enabled() or not (
        like.is_cpu and like.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    ):
        return cell
    onednn, width = torch.ops.mkldnn, cell.hidden_size
    weight, bias = cell.weight_hh_l0, cell.bias_ih_l0 + cell.bias_hh_l0
    weight = onednn._reorder_linear_weight(weight, batch) if batch > 1 else weight

    def run(x: Tensor, state: Any) -> tuple[Tensor, Any]:
        hidden, memory = state or (x.new_zeros(batch, width), x.new_zeros(batch, width))
        gates, outputs = F.linear(x, cell.weight_ih_l0, bias), x.new_empty(len(x), batch, width)
        for step, enter, forget, fresh, leave, output in zip(gates, *gates.chunk(4, 2), outputs, strict=True):
            step.add_(onednn._linear_pointwise(hidden, weight, None, "none", [], ""))
            candidate = fresh.tanh()
            step.sigmoid_()
            hidden = torch.mul(leave, memory.mul_(forget).addcmul_(enter, candidate).tanh(), out=output)
        return outputs, (hidden, memory)

    return run
