"""TASLM's input: each text token beside the code of the word before, mixed by a learnt gate."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vocable.lm.sequence import Marker
from vocable.settings import bounded

_USUAL_LETTERS = 5


@dataclass
class AlignedConfig:
    gate: float = bounded(2.0, -10, 10)
    distillation: float = bounded(0.9, 0, 1)
    text_weight: float = bounded(0.5, 0)
    speech_weight: float = bounded(0.5, 0)
    dialogues: float = bounded(0.2, 0, 1)
    chat_template: bool = True
    hints: bool = False
    bias: bool = False
    leading_space: bool = False


class Hints(nn.Module):
    """What a speech head may read past the backbone: a word's length, and the step before it.

    A text model hardly knows the first. It passes the second on only after long training, if its text is to stay.
    """

    def __init__(self, speech_width: int, width: int) -> None:
        super().__init__()
        self.length = nn.Parameter(torch.randn(width))
        self.before = nn.Parameter(torch.randn(speech_width, width) / speech_width**0.5)

    def forward(self, letters: Tensor, before: Tensor) -> Tensor:
        """[n] and [n, speech width] to [n, width]."""
        return ((letters[:, None] + 1) / _USUAL_LETTERS).log() * self.length + before @ self.before


class Fusion(nn.Module):
    def __init__(self, config: AlignedConfig, width: int) -> None:
        super().__init__()
        self.gates = nn.Parameter(torch.tensor([-config.gate, config.gate]))  # speech, then text
        self.pad = nn.Parameter(torch.zeros(width))
        self.bias = nn.Parameter(torch.zeros(width)) if config.bias else None

    def forward(self, text: Tensor, speech: Tensor, markers: Tensor) -> Tensor:
        """[positions, width] each. Text that nobody speaks passes unchanged."""
        heard, read = self.gates.softmax(0)
        speech = speech + self.pad * (markers == Marker.UNHEARD)[:, None]
        if self.bias is not None:
            speech = speech + self.bias * (markers == Marker.ALIGNED)[:, None]
        return torch.where((markers == Marker.PLAIN)[:, None], text, heard * speech + read * text)
