"""The decoder that predicts each word's duration, and then all of the vocoder's latents at once."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.conv import Conv
from vocable.layers.modules import within
from vocable.tokenizers.base import TokenizerSpec
from vocable.tokenizers.taste.config import TasteSettings
from vocable.tokenizers.taste.script import Script, Speech, SpeechDecoder, Spoken, timing_features, timing_seconds

_KERNEL = 5
_POINTS_PER_SECOND = 50  # at which the text is laid out in time, however long the vocoder's frames are
_BLUR_SECONDS = 0.012  # of the borders between sounds, through which their places get a gradient
_LEAD_SECONDS = 0.16


class ParallelDecoder(SpeechDecoder):
    """Only words are timed in training. How a word's sounds share its duration is learnt from the latents' error."""

    reads_codes = False
    mean: Tensor
    scale: Tensor

    def __init__(self, settings: TasteSettings, vocabulary_size: int, vocoder: TokenizerSpec) -> None:
        super().__init__()
        assert vocoder.frame_rate
        config, narrow = settings.parallel, settings.parallel.text_width
        self.frame_rate, self.points = vocoder.frame_rate, math.ceil(_POINTS_PER_SECOND / vocoder.frame_rate)
        self.embedding = nn.Embedding(vocabulary_size + 1, narrow)
        self.text = nn.ModuleList(_Block(narrow, config.dropout) for _ in range(config.text_layers))
        self.text_norm = nn.LayerNorm(narrow)
        self.delivery, self.speaker = nn.Linear(settings.width + 1, narrow), nn.Linear(settings.speaker_width, narrow)
        inputs = narrow + settings.width + 2
        self.timing = nn.Sequential(nn.Linear(inputs, narrow), nn.GELU(), nn.Linear(narrow, 2))
        self.share, self.extent = nn.Linear(narrow, 1), nn.Linear(1, narrow)
        self.merge = nn.Linear(self.points * (narrow + 1), config.width)
        self.frames = nn.ModuleList(_Block(config.width, config.dropout) for _ in range(config.layers))
        self.output = nn.Sequential(nn.LayerNorm(config.width), nn.Linear(config.width, vocoder.width))
        for layer in (self.speaker, self.share):
            nn.init.zeros_(layer.weight)
        self.register_buffer("mean", torch.zeros(vocoder.width))
        self.register_buffer("scale", torch.ones(()))

    def fit(self, latents: Tensor) -> None:
        """Take the mean and size of a sample of the vocoder's latents [count, width]."""
        self.mean.copy_(latents.mean(0))
        self.scale.copy_((latents - self.mean).std().clamp(min=1e-6))

    def losses(self, script: Script, vectors: Tensor, speakers: Tensor, speech: Speech) -> dict[str, Tensor]:
        states, timing = self._read(script, vectors, speakers)
        start, end, pause = speech.times.unbind(2)
        spans = torch.cat([start[:, :1], torch.stack([end - start, pause], 2).flatten(1)], 1)
        errors = (self._render(script, states, spans, speech.steps) - (speech.units - self.mean) / self.scale).square()
        misses = (timing - timing_features(speech.times)).abs().sum(2)
        return {
            "latents": (errors.mean(2) * within(speech.steps, errors.shape[1])).sum(),
            "timing": (misses * within(script.words, misses.shape[1])).sum(),
        }

    def speak(self, script: Script, vectors: Tensor, speakers: Tensor, seed: int) -> list[Spoken]:
        states, timing = self._read(script, vectors, speakers)
        seconds = timing_seconds(timing) * within(script.words, timing.shape[1])[:, :, None]
        spans = F.pad(seconds.flatten(1), (1, 0), value=_LEAD_SECONDS)
        steps, times = (spans.sum(1) * self.frame_rate).ceil().long(), spans.cumsum(1)[:, :-1].unflatten(1, (-1, 2))
        latents = self._render(script, states, spans, steps) * self.scale + self.mean
        return [Spoken(latents[row, : steps[row]], times[row, :words]) for row, words in enumerate(script.words)]

    def _read(self, script: Script, vectors: Tensor, speakers: Tensor) -> tuple[Tensor, Tensor]:
        """Each id's state, and each word's timing. A code reaches no other word's timing, so an edit stays local."""
        x, valid = self.embedding(script.ids), within(script.lengths, script.ids.shape[1])[:, :, None]
        for block in self.text:
            x = block(x, valid)
        x = self.text_norm(x) + self.speaker(speakers)[:, None]
        vectors = torch.cat([vectors, vectors.any(2, keepdim=True)], 2)
        members = (F.one_hot(script.slots, 2 * vectors.shape[1] + 1) * valid)[:, :, 1::2].mT.to(x.dtype)
        sizes = members.sum(2, keepdim=True).clamp(min=1)
        timing = self.timing(torch.cat([members @ x / sizes, sizes.log(), vectors], 2)).float()
        return x + self.delivery(script.spread(vectors)), timing

    def _render(self, script: Script, states: Tensor, spans: Tensor, steps: Tensor) -> Tensor:
        """Scaled latents [batch, steps, width], from the ids' `states` and the seconds of each slot."""
        shares = self.share(states)[:, :, 0].float().clamp(-6, 6).exp() * within(script.lengths, states.shape[1])
        totals = torch.zeros_like(spans).scatter_add(1, script.slots, shares).clamp(min=1e-9)
        extents = shares * (spans / totals).gather(1, script.slots)
        ends, longest = extents.cumsum(1)[:, None], int(steps.max())
        points = torch.arange(longest * self.points, device=spans.device)[:, None] + 0.5
        past_end = points / (self.frame_rate * self.points) - ends  # [batch, points, ids]
        weights = ((past_end + extents[:, None]) / _BLUR_SECONDS).sigmoid() - (past_end / _BLUR_SECONDS).sigmoid()
        places = (weights * (past_end / (extents[:, None] + _BLUR_SECONDS)).clamp(-1, 0)).sum(2, keepdim=True)
        laid = weights @ (states + self.extent((extents[:, :, None] * 10 + 0.1).log()))
        x = self.merge(torch.cat([laid, 4 * places + 2], 2).reshape(len(states), longest, -1))
        valid = within(steps, longest)[:, :, None]
        for block in self.frames:
            x = block(x, valid)
        return self.output(x).float()


class _Block(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.conv = nn.LayerNorm(width), Conv(width, width, _KERNEL, causal=False)
        self.dropout, self.output = nn.Dropout(dropout), nn.Linear(width, width)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        return x + self.output(self.dropout(F.gelu(self.conv(self.norm(x) * valid, {}))))
