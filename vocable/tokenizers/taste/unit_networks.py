"""The unit decoder's three transformers, for the text, its delivery and the codes, with either kind of positions."""

from functools import partial

import torch
from torch import Tensor, nn

from vocable.layers.modules import within
from vocable.layers.packing import Packing
from vocable.layers.relative import RelativeTransformer
from vocable.layers.transformer import WindowedTransformer
from vocable.pretrained.backbone import Backbone
from vocable.tokenizers.base import TokenizerSpec
from vocable.tokenizers.taste.config import TasteSettings
from vocable.tokenizers.taste.script import Script
from vocable.tokenizers.taste.units import Stack, UnitDecoder

_WINDOW = 1024  # ids, which is more than any text has


class RotaryDecoder(UnitDecoder):
    """The codes are written by a backbone, so training has the fast attention kernels."""

    least_seconds = 0.02

    def __init__(self, settings: TasteSettings, vocabulary_size: int, vocoder: TokenizerSpec) -> None:
        super().__init__()
        config, width = settings.units, settings.units.width
        self.backbone = Backbone.from_scratch(config, vocabulary_size + 1)
        self.text, self.speech = (
            WindowedTransformer(width, depth, config.heads, config.feedforward, _WINDOW, 1e4, 1e-5)
            for depth in (config.text_layers, config.speech_layers)
        )
        self.delivery, self.speaker = nn.Linear(settings.width, width), nn.Linear(settings.speaker_width, width)
        self.gates, self.separator = nn.Parameter(torch.zeros(2)), nn.Parameter(0.3 * torch.randn(1, width))
        self._add_heads(vocoder, width, mixed=True, biased=False)

    def _prompts(self, script: Script, vectors: Tensor, speakers: Tensor) -> list[Tensor]:
        text = self.text(self.backbone.embed(script.ids), {})
        speech = self.speech(self.delivery(script.spread(vectors)), {})
        rows = zip(self.speaker(speakers), _fused(speech, text, self.gates), script.lengths.tolist(), strict=True)
        return [torch.cat([speaker[None], row[:length], self.separator]) for speaker, row, length in rows]

    def _stack(self, longest: int) -> Stack:
        return self.backbone


class RelativeDecoder(UnitDecoder):
    """The authors' layout. It reads no pauses between the words."""

    least_seconds = 0.04

    def __init__(self, settings: TasteSettings, vocabulary_size: int, vocoder: TokenizerSpec) -> None:
        super().__init__()
        config, width, narrow = settings.units, settings.units.width, settings.units.input_width
        stack = partial(RelativeTransformer, width=width, heads=config.heads, hidden=config.feedforward)
        self.embedding, self.delivery = nn.Embedding(vocabulary_size, narrow), nn.Linear(settings.width, narrow)
        self.text, self.speech = stack(narrow, depth=config.text_layers), stack(narrow, depth=config.speech_layers)
        self.text_out, self.speech_out = nn.Linear(width, width), nn.Linear(width, width)
        self.stack, self.speaker = (
            stack(width, depth=config.layers, rectified=True),
            nn.Linear(settings.speaker_width, width),
        )
        self.gates, self.marks = nn.Parameter(torch.zeros(2)), nn.Parameter(0.3 * torch.randn(2, 1, width))
        self.withheld = nn.Parameter(torch.zeros(settings.width))  # read in place of a word's missing vector
        self._add_heads(vocoder, width, mixed=vocoder.levels > 1, biased=True)

    def _prompts(self, script: Script, vectors: Tensor, speakers: Tensor) -> list[Tensor]:
        script = script.without_pauses()
        lengths, valid = script.lengths.tolist(), within(script.lengths, script.ids.shape[1])
        vectors = torch.where(vectors.any(2, keepdim=True), vectors, self.withheld)
        packing, longest = Packing(lengths, vectors.device), max(lengths)
        text = self.text.causal(self.embedding(script.ids[valid]), packing, self.text.tables(longest))
        speech = self.speech.causal(self.delivery(script.spread(vectors)[valid]), packing, self.speech.tables(longest))
        rows = _fused(self.speech_out(speech), self.text_out(text), self.gates).split(lengths)
        (start, separator), voices = self.marks, self.speaker(speakers)
        return [torch.cat([start, voice[None], row, separator]) for voice, row in zip(voices, rows, strict=True)]

    def _stack(self, longest: int) -> Stack:
        return partial(self.stack.causal, tables=self.stack.tables(longest))


def _fused(speech: Tensor, text: Tensor, gates: Tensor) -> Tensor:
    return torch.stack([speech.to(text.dtype), text], -1) @ gates.softmax(0)
