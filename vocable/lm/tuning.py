"""Making a trained model fast at generating. It can then no longer be trained."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch

from vocable.decoding.cache import Cache
from vocable.decoding.step import Step, has_step
from vocable.devices import PRECISIONS, has_bf16, has_triton
from vocable.layers.frozen import Frozen, freeze
from vocable.layers.graphs import Graphs
from vocable.lm.adapters import PatchEncoder
from vocable.lm.heads.flow import FlowHead
from vocable.lm.model import SpeechLM
from vocable.pretrained.backbone import Backbone, ScratchConfig

Compile = bool | Literal["cached"]

WEIGHT_PRECISIONS = (*PRECISIONS, "int8")

_LARGE_BACKBONE = 50_000_000  # weights. A smaller one would not win back the second that loading the kernels takes.


def computes_in(device: torch.device, precision: str) -> str:
    """A CPU gains from reading smaller weights, and would only lose time converting its few activations."""
    return "bf16" if precision != "fp32" and device.type == "cuda" and has_bf16(device) else "fp32"


@torch.no_grad()
def tune(model: SpeechLM, precision: str, compile: Compile) -> None:
    """`model` is on its device. With "cached", nothing is compiled, but kernels from an earlier process are used."""
    backbone, on_gpu = model.requires_grad_(False).backbone, model.device.type == "cuda"
    if on_gpu:
        precision = precision if has_bf16(model.device) else "fp32"
        kernels = compile is True and has_triton()
    elif compile == "cached":
        kernels = sum(each.numel() for each in backbone.parameters()) >= _LARGE_BACKBONE and _cached(precision)
    else:
        kernels = compile
    tune_backbone(backbone, precision, kernels)
    if isinstance(head := model.head, FlowHead):
        head.freeze(precision, kernels, fused=kernels and compile is True)
        head.graphs = Graphs() if on_gpu and compile else None
    if encoder := model.adapter.encoder:
        freeze(encoder, precision, kernels)
        if isinstance(encoder, PatchEncoder) and on_gpu and compile:
            encoder.graphs = Graphs()


def tune_backbone(backbone: Backbone, precision: str, kernels: bool) -> None:
    """Other families than those with a tuned step may read their layers' weights directly, and stay as they are."""
    if (kernels or precision != "fp32") and backbone.packs and has_step(backbone.lm):
        if kernels:
            backbone.step = Step(backbone.lm, precision)
        else:
            freeze(backbone.lm.base_model, precision, False)
        backbone.lm.set_output_embeddings(Frozen.of([backbone.text_layers[1]], precision, kernels))


def _cached(precision: str) -> bool:
    """Whether a small step, large enough to use every kernel, runs without compiling any."""
    with torch.random.fork_rng(devices=[]):
        backbone = Backbone.from_scratch(ScratchConfig(1, 64, 4, 64), 1).requires_grad_(False)
    try:
        with _refusing_to_compile():
            Step(backbone.lm, precision)(torch.zeros(32, 64), Cache(torch.device("cpu")).extend([0], [32]))
    except _NotCached:
        return False
    return True


class _NotCached(Exception):
    pass


@contextmanager
def _refusing_to_compile() -> Iterator[None]:
    from numba.core import event

    class Refusal(event.Listener):
        def on_start(self, event: Any) -> None:
            raise _NotCached

        def on_end(self, event: Any) -> None:
            pass

    with event.install_listener("numba:compile", Refusal()):
        yield
