"""The weights that a new HoliTok starts from."""

from typing import Any

import torch
from torch import nn

from vocable.layers.start import start_convolutions
from vocable.tokenizers.holitok.model import HoliTok

_BRANCH_GAIN = 0.3
_LOG_DEVIATION = -4.0


@torch.no_grad()
def start_afresh(codec: HoliTok) -> None:
    """The convolutions carry speech through at about unit size, and the bottleneck passes it unchanged.

    The first stage can then go around the bottleneck, and the second begins with the first's sound.
    """
    start_convolutions(codec, lambda name, _: _BRANCH_GAIN if name.endswith("second") else 1)
    block: Any
    for block in (codec.encoder.bottleneck, codec.decoder.bottleneck):
        block.narrow.weight.copy_(nn.init.orthogonal_(block.widen.weight).T)
        for weight in (block.widen.bias, block.narrow.bias, *block.lstm.layers[-1].parameters()):
            weight.zero_()
    for layer in (codec.encoder.moments, codec.decoder.inputs):
        nn.init.eye_(layer.weight)
        layer.bias.zero_()[codec.spec.width :] = _LOG_DEVIATION
