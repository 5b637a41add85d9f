"""From frames to one vector for each word, by the first blocks of Whisper's decoder."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from vocable.layers.modules import in_dtype_of
from vocable.pretrained.whisper_layers import attend, feed_forward, self_attend
from vocable.tokenizers.taste.config import AggregatorConfig
from vocable.tokenizers.taste.listener import FRAME_RATE, Listener
from vocable.tokenizers.taste.script import timing_features


@dataclass(frozen=True)
class Heard:
    """A padded batch of clips and their words."""

    features: Tensor  # [batch, frames, 2 * Whisper's width]
    frames: Tensor  # [batch]
    ids: Tensor  # [batch, length], Whisper's
    owners: Tensor  # [batch, length]: each id's word, counted from 1, or 0 for the prompt and padding
    times: Tensor  # [batch, words, 3]: start, end, and the pause that follows, in seconds

    @classmethod
    def of(cls, prompt: list[int], clips: Sequence[tuple[Tensor, list[list[int]], Tensor]]) -> "Heard":
        """From each clip's features, the ids of each of its words, and their times."""
        features, spellings, times = zip(*clips, strict=True)
        ids = [torch.tensor([*prompt, *(each for word in words for each in word)]) for words in spellings]
        counts = [torch.tensor([len(prompt), *map(len, words)]) for words in spellings]
        padded = (pad_sequence(list(rows), True) for rows in (ids, map(torch.repeat_interleave, counts), times))
        return cls(pad_sequence(list(features), True), torch.tensor([len(each) for each in features]), *padded)


class Aggregator(nn.Module):
    """Keys come from the encoder's last state, which knows the words, and values from a shallow one: the sound.

    If `timed`, a word hears only its own frames and is told its duration and pause. An hour of speech is too little to
    learn either from.
    """

    def __init__(self, listener: Listener, config: AggregatorConfig, width: int) -> None:
        super().__init__()
        decoder: Any = listener.model.model.decoder
        self.blocks = nn.ModuleList(
            _Block(layer).requires_grad_(number >= config.frozen_depth)
            for number, layer in enumerate(decoder.layers[: config.depth])
        )
        self.norm = copy.deepcopy(decoder.layer_norm).requires_grad_()
        self.output = nn.Linear(len(self.norm.weight), width)
        self.timing = nn.Linear(2, width, bias=False) if config.timed else None
        self.unit_length = config.unit_length
        nn.init.normal_(self.output.weight, std=0.3 if config.unit_length else 0.3 / len(self.norm.weight) ** 0.5)
        if self.timing:  # At first the timing outweighs the sound, so that the codebooks spend their entries on it.
            nn.init.normal_(self.timing.weight, std=1.5)

    def forward(self, heard: Heard, embedded: Tensor) -> Tensor:
        """[batch, words, width], from the embeddings of `heard.ids`."""
        deep, shallow = in_dtype_of(self.norm, heard.features).chunk(2, 2)
        x, mask = in_dtype_of(self.norm, embedded), self._audible(heard)[:, None]
        for block in self.blocks:
            x = block(x, deep, shallow, mask)
        members = F.one_hot(heard.owners, 1 + heard.times.shape[1])[:, :, 1:].mT.to(x.dtype)
        sums, sizes = members @ self.norm(x), members.sum(2, keepdim=True).clamp(min=1)
        # At unit length, one update cannot move the vectors further than the codebooks can follow.
        vectors = self.output(F.normalize(sums, dim=2) if self.unit_length else sums / sizes)
        return (vectors + self.timing(timing_features(heard.times).to(x.dtype)) if self.timing else vectors).float()

    def _audible(self, heard: Heard) -> Tensor:
        """[batch, length or 1, frames]."""
        frames, last = torch.arange(heard.features.shape[1], device=heard.ids.device), heard.frames[:, None, None] - 1
        if not self.timing:
            return frames <= last
        spans = F.pad(heard.times[:, :, :2] * FRAME_RATE, (0, 0, 1, 0)).long().minimum(last)
        start, end = spans.take_along_dim(heard.owners[:, :, None], 1).split(1, 2)
        return (frames >= start) & (frames <= end)


class _Block(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = copy.deepcopy(layer)
        nn.init.eye_(self.layer.encoder_attn.v_proj.weight)
        nn.init.zeros_(self.layer.encoder_attn.v_proj.bias)

    def forward(self, x: Tensor, deep: Tensor, shallow: Tensor, mask: Tensor) -> Tensor:
        x = self_attend(self.layer, x, causal=True)
        x = x + attend(self.layer.encoder_attn, self.layer.encoder_attn_layer_norm(x), deep, shallow, mask)
        return feed_forward(self.layer, x)
