"""An LSTM's recurrence as one GPU kernel, which keeps the recurrent weight in registers for all steps.

Each program owns a few hidden units. Outputs start as a value that no LSTM can give, so a program that finds one in the
previous step knows to read again: that is all the synchronisation. A cooperative launch runs all programs at once.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_UNITS = 8  # of each program
_UNITS_PER_PROCESSOR = 8
_PENDING = tl.constexpr(2.0)


def fits(width: int, device: torch.device) -> bool:
    """Whether the registers can hold the weight."""
    card = torch.cuda.get_device_properties(device)
    return (
        width in (128, 256, 512, 1024)
        and card.major >= 8
        and width <= _UNITS_PER_PROCESSOR * card.multi_processor_count
    )


def recur(gates: Tensor, weight: Tensor, hidden: Tensor, memory: Tensor) -> Tensor:
    """Outputs [steps, rows, width] from the inputs' part of the gates [steps, rows, 4 * width].

    `hidden` and `memory` are the state before, in fp32, and `memory` becomes the one after.
    """
    steps, (rows, width) = len(gates), hidden.shape
    outputs = hidden.new_full((1 + steps, rows, width), _PENDING.value)
    outputs[0] = hidden
    # With these warps no two threads hold the same element, so they cannot disagree on whether to read again.
    options = {"num_warps": width // 128, "num_stages": 1, "launch_cooperative_grid": True}
    with torch.cuda.device(gates.device):
        _recur[(width // _UNITS,)](gates, weight, outputs, memory, steps, rows, width, _UNITS, **options)
    return outputs[1:]


@triton.jit(do_not_specialize=["steps", "rows"])
def _recur(gates, weight, outputs, memory, steps, rows, width: tl.constexpr, count: tl.constexpr):  # type: ignore[no-untyped-def]
    units, columns = tl.program_id(0) * count + tl.arange(0, count), tl.arange(0, width)
    places = (units[:, None] + tl.arange(0, 4)[None, :] * width).reshape(4 * count)  # unit by unit, four gates each
    own = tl.load(weight + places[:, None] * width + columns[None, :]).to(tl.float32)
    for item in range(steps * rows):
        given = tl.load(gates + item * 4 * width + places).to(tl.float32)
        hidden = tl.load(outputs + item * width + columns, volatile=True)
        while tl.max(hidden) == _PENDING:
            hidden = tl.load(outputs + item * width + columns, volatile=True)
        even, odd = (given + tl.sum(own * hidden[None, :], 1)).reshape(count, 2, 2).split()
        enter, fresh = even.split()
        forget, leave = odd.split()
        cells = memory + item % rows * width + units
        cell = tl.sigmoid(forget) * tl.load(cells) + tl.sigmoid(enter) * (2 * tl.sigmoid(2 * fresh) - 1)
        tl.store(outputs + (item + rows) * width + units, tl.sigmoid(leave) * (2 * tl.sigmoid(2 * cell) - 1))
        tl.debug_barrier()
        tl.store(cells, cell)
        tl.debug_barrier()
