"""The one model: a causal backbone over text and speech, with a text head, a speech head and a stop head."""

import math
from collections.abc import Iterable
from collections.abc import Sequence as Many

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocable.layers.packing import Packing, count_within
from vocable.lm.config import ModelConfig
from vocable.lm.heads.base import SpeechHead, Targets
from vocable.lm.heads.codes import CodesHead
from vocable.lm.heads.flow import FlowHead
from vocable.lm.heads.gaussian import GaussianHead
from vocable.lm.sequence import COUNTS, MARKER_SLOTS, NO_TEXT, Packed
from vocable.lm.space import SpeechSpace
from vocable.noise import Noise
from vocable.pretrained.backbone import Backbone
from vocable.tokenizers import Tokenizer
from vocable.tokens import Tokens


class SpeechLM(nn.Module):
    def __init__(
        self, config: ModelConfig, backbone: Backbone, tokenizer: Tokenizer, corpus: Iterable[Tokens] | None = None
    ) -> None:
        """A new model takes its latent statistics from `corpus`. One that is about to be loaded needs none."""
        super().__init__()
        self.config = config
        self.backbone = backbone
        levels = (config.codes.levels or tokenizer.spec.levels) if config.head == "codes" else None
        self.space = SpeechSpace(config.speech, tokenizer, levels)
        if corpus is not None:
            self.space.fit(corpus)
        self.head = _head(config, backbone.width, self.space)
        self.stop = nn.Linear(backbone.width, 1)
        self.markers = nn.Embedding(MARKER_SLOTS, backbone.width)
        self.counts = nn.Embedding(2 * COUNTS, backbone.width)
        self.adapter = nn.Linear(self.space.width, backbone.width, bias=False)
        if corpus is not None:  # These start at the scale of the backbone's own embeddings.
            scale = float(backbone.embed(torch.arange(min(1024, backbone.vocabulary_size))).detach().std())
            nn.init.normal_(self.markers.weight, std=scale)
            nn.init.normal_(self.counts.weight, std=scale)
            nn.init.normal_(self.adapter.weight, std=scale / self.space.width**0.5)

    @property
    def device(self) -> torch.device:
        return self.space.mean.device

    def hidden(self, packed: Packed, packing: Packing, noise: Noise | None = None) -> Tensor:
        """[positions, width]. With `noise`, speech inputs are corrupted as for training."""
        markers, counts, text = packed.inputs
        vectors = self.head.vectors(self._steps(packed))
        if noise is not None:
            vectors = self.space.corrupt(vectors, noise)
        inputs = self.backbone.embed(text.clamp(min=0)) * (text != NO_TEXT)[:, None]
        inputs = inputs + self.markers(markers) + self.counts(counts)
        return self.backbone(inputs.index_add(0, packed.speech_at, self.adapter(vectors).to(inputs.dtype)), packing)

    def forward(self, packed: Packed, generators: Many[np.random.Generator], train_step: int = 0) -> dict[str, Tensor]:
        """Loss terms, each with one value per target. Each sequence draws noise from its own generator.

        In evaluation mode the inputs stay clean, and the speech head's `score` comes too.
        """
        input_noise = Noise(generators, packed.steps_heard, self.device) if self.training else None
        hidden = self.hidden(packed, Packing(packed.lengths, self.device), input_noise)

        # Each trained head runs even without targets, so that every rank has a gradient for every parameter.
        terms = {}
        if self.config.writes:
            places, ids = packed.text_targets
            terms["text"] = self.backbone.text_losses(hidden.index_select(0, places), ids)

        places, stops = packed.stop_targets
        logits = self.stop_logits(hidden.index_select(0, places))
        stop = F.binary_cross_entropy_with_logits(logits, stops.float(), reduction="none")
        terms["stop"] = self.config.stop_weight * stop

        places, indices = packed.speech_targets
        hidden, steps, counts = hidden.index_select(0, places), self._steps(packed)[indices], packed.steps_predicted
        earlier = count_within(counts).to(self.device, non_blocking=True)
        terms |= self.head.loss(hidden, Targets(steps, earlier, Noise(generators, counts, self.device), train_step))
        return terms if self.training else terms | {"score": self.head.score(hidden, steps)}

    def voice_prompt(self, tokens: Tokens) -> Tensor:
        return self.space.steps(tokens)[: voice_steps(self.config, self.space.tokenizer)]

    def stop_logits(self, hidden: Tensor) -> Tensor:
        """[n]: whether the step just heard was the last."""
        return self.stop(hidden)[:, 0].float()

    def _steps(self, packed: Packed) -> Tensor:
        if packed.speech is not None:
            return packed.speech
        if self.space.levels:
            return torch.zeros(0, self.space.levels, dtype=torch.long, device=self.device)
        return torch.zeros(0, self.space.width, device=self.device)


def voice_steps(config: ModelConfig, tokenizer: Tokenizer) -> int:
    """How much of a recording's opening serves as a voice prompt."""
    assert tokenizer.spec.frame_rate
    return math.ceil(config.voice.seconds * tokenizer.spec.frame_rate)


def _head(config: ModelConfig, hidden_width: int, space: SpeechSpace) -> SpeechHead:
    if config.head == "codes":
        return CodesHead(config.codes, hidden_width, space.codebooks())
    if config.head == "gaussian":
        return GaussianHead(config.gaussian, hidden_width, space.width)
    return FlowHead(config.flow, hidden_width, space.width)
