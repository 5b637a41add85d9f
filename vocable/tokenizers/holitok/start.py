"""The weights that a new HoliTok starts from."""

from typing import Any

import torch
from torch import nn

from vocable.layers.conv import Conv
from vocable.tokenizers.holitok.model import HoliTok

_SPEECH_LEVEL = 0.06  # a usual root mean square
_BRANCH_GAIN = 0.3
_LOG_DEVIATION = -4.0


@torch.no_grad()
def start_afresh(codec: HoliTok) -> None:
    """The convolutions carry speech through at about unit size, and the bottleneck passes it unchanged.

    The first stage can then go around the bottleneck, and the second begins with the first's sound.
    """
    convs = [(name, module) for name, module in codec.named_modules() if isinstance(module, Conv)]
    for name, conv in convs:
        gain = 1 / _SPEECH_LEVEL / 2 if conv is convs[0][1] else _SPEECH_LEVEL / 2 if conv is convs[-1][1] else 1
        gain *= _BRANCH_GAIN if name.endswith("second") else 1
        nn.init.normal_(conv.linear.weight, std=gain / conv.linear.in_features**0.5)
        if conv.linear.bias is not None:
            conv.linear.bias.zero_()
    block: Any
    for block in (codec.encoder.bottleneck, codec.decoder.bottleneck):
        block.narrow.weight.copy_(nn.init.orthogonal_(block.widen.weight).T)
        for weight in (block.widen.bias, block.narrow.bias, *block.lstm.layers[-1].parameters()):
            weight.zero_()
    for layer in (codec.encoder.moments, codec.decoder.inputs):
        nn.init.eye_(layer.weight)
        layer.bias.zero_()[codec.spec.width :] = _LOG_DEVIATION
