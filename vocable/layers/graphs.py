"""CUDA graphs: work that is bound by launching its many small kernels is recorded once, and then launched as one."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

Function = Callable[..., tuple[Any, ...]]

_lock = threading.RLock()  # A recording has one set of inputs, and recordings share a stream.


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    outputs: tuple[Any, ...]


class Graphs:
    """The recordings of one function. It must not wait for the GPU, and calling it twice must do no harm.

    Inputs other than tensors choose the recording, as shapes do. Only what comes a second time is recorded.
    """

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a module has other memory, and starts without recordings."""
        return Graphs, ()

    def __call__(self, function: Function, *inputs: Any) -> tuple[Any, ...]:
        """The first input is a tensor, and on a CPU this only calls `function`."""
        if not inputs[0].is_cuda or torch.is_grad_enabled():
            return function(*inputs)
        shapes = ((each.shape, each.dtype) if isinstance(each, Tensor) else each for each in inputs)
        key = torch.cuda.current_stream(inputs[0].device), torch.is_autocast_enabled("cuda"), *shapes
        with _lock, torch.inference_mode(), torch.cuda.device_of(inputs[0]):
            if not (recording := self._recordings.get(key)):
                if key not in self._seen:
                    self._seen.add(key)
                    return function(*inputs)
                recording = self._recordings[key] = self._record(function, inputs)
            for own, given in zip(recording.inputs, inputs, strict=True):
                if isinstance(own, Tensor) and own.numel():
                    own.copy_(given)
            recording.graph.replay()
            return tuple(map(_copied, recording.outputs))

    def by_rows(self, function: Function, *inputs: Tensor) -> tuple[Tensor, ...]:
        """For tensors whose first axis is rows. The last row is repeated up to a power of two, for fewer recordings."""
        rows = len(inputs[0])
        if spare := (1 << (rows - 1).bit_length()) - rows:
            inputs = tuple(torch.cat([each, each[-1:].expand(spare, *each.shape[1:])]) for each in inputs)
        return tuple(each[:rows] for each in self(function, *inputs))

    def _record(self, function: Function, inputs: tuple[Any, ...]) -> _Recording:
        own, graph, current = [*map(_copied, inputs)], torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        aside, anchor = _studio(current)
        aside.wait_stream(current)
        with torch.cuda.stream(aside):
            function(*own)  # Libraries set themselves up for a stream on its first use.
            with _capturing(graph, anchor.pool()):
                outputs = function(*own)
        current.wait_stream(aside)
        return _Recording(graph, own, outputs)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    """cuBLAS must take its scratch memory from the pool, since torch frees any other when some graph is destroyed."""
    collects = gc.isenabled()
    gc.disable()  # Destroying an old graph would spoil the recording.
    torch._C._cuda_clearCublasWorkspaces()
    graph.capture_begin(pool, capture_error_mode="thread_local")
    try:
        yield
    finally:
        if collects:
            gc.enable()
        graph.capture_end()
        torch._C._cuda_clearCublasWorkspaces()


def _copied(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value


@cache
def _studio(replayed_on: torch.cuda.Stream) -> tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]:
    """A stream to record on, and a graph that holds a pool of memory open.

    Outputs are copied at once, so all that is replayed on one stream can work in the same memory.
    """
    aside, anchor = torch.cuda.Stream(replayed_on.device), torch.cuda.CUDAGraph()
    with torch.cuda.stream(aside), _capturing(anchor, None):
        torch.zeros(1, device=replayed_on.device)
    return aside, anchor
