"""The weights that a codec's convolutions start from."""

from collections.abc import Callable

from torch import nn

from vocable.layers.conv import Conv

_SPEECH_LEVEL = 0.06  # a usual root mean square


def start_convolutions(codec: nn.Module, branch_gain: Callable[[str, Conv], float]) -> None:
    """Give them weights that carry speech through at about unit size, times `branch_gain` of each name and layer.

    Under torch's own, each layer shrinks it and adds a bias, and thousands of steps go on undoing that.
    """
    convs = [(name, module) for name, module in codec.named_modules() if isinstance(module, Conv)]
    for name, conv in convs:
        gain = 1 / _SPEECH_LEVEL / 2 if conv is convs[0][1] else _SPEECH_LEVEL / 2 if conv is convs[-1][1] else 1
        nn.init.normal_(conv.linear.weight, std=gain * branch_gain(name, conv) / conv.linear.in_features**0.5)
        if conv.linear.bias is not None:
            nn.init.zeros_(conv.linear.bias)
