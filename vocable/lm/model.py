"""The one model: a causal backbone over text and speech, with a text head, a speech head and a stop head."""

import math
from collections.abc import Iterable
from collections.abc import Sequence as Many

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocable.layers.modules import training_flops
from vocable.layers.packing import Packing, count_within
from vocable.lm.adapters import Adapter
from vocable.lm.config import ModelConfig
from vocable.lm.ctc import CtcHead
from vocable.lm.fusion import Fusion, Hints
from vocable.lm.heads.base import SpeechHead, Targets
from vocable.lm.heads.codes import CodesHead
from vocable.lm.heads.flow import FlowHead
from vocable.lm.heads.gaussian import GaussianHead
from vocable.lm.sequence import COUNTS, MARKER_SLOTS, NO_TEXT, Packed
from vocable.lm.space import SpeechSpace
from vocable.noise import Noise
from vocable.plugins import is_plugin, plugin_class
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
        self.space = SpeechSpace(config.speech, tokenizer, levels, config.patch(tokenizer))
        if corpus is not None:
            self.space.fit(corpus)
        self.head = _head(config, backbone.width, self.space)
        # A TASLM's text says when to stop, and markers would disturb what its backbone knows.
        self.fusion = Fusion(config.aligned, backbone.width) if config.by_word else None
        self.hints = Hints(self.space.width, backbone.width) if self.fusion and config.aligned.hints else None
        if not self.fusion:
            self.stop = nn.Linear(backbone.width, 1)
            self.markers = nn.Embedding(MARKER_SLOTS, backbone.width)
            self.counts = nn.Embedding(2 * COUNTS, backbone.width)
        self.adapter = Adapter(config.adapter, self.space, backbone.width)
        if corpus is not None:  # These start at the scale of the backbone's own embeddings.
            scale = float(backbone.embed(torch.arange(min(1024, backbone.vocabulary_size))).detach().std())
            for table in () if self.fusion else (self.markers, self.counts):
                nn.init.normal_(table.weight, std=scale)
            nn.init.normal_(self.adapter.weight, std=scale / self.adapter.in_features**0.5)
        self.ctc = (
            CtcHead(backbone.width, backbone.vocabulary_size, self.space.step_rate) if config.ctc.weight else None
        )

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
        speech = self.adapter(vectors, packing, packed.steps_heard).to(inputs.dtype)
        if self.fusion:
            inputs = self.fusion(inputs, torch.zeros_like(inputs).index_add(0, packed.speech_at, speech), markers)
        else:
            inputs = (inputs + self.markers(markers) + self.counts(counts)).index_add(0, packed.speech_at, speech)
        return self.backbone(inputs, packing)

    def forward(self, packed: Packed, generators: Many[np.random.Generator], train_step: int = 0) -> dict[str, Tensor]:
        """Loss terms, each with one value per target. Each sequence draws noise from its own generator.

        In evaluation mode the inputs stay clean, and the speech head's `score` comes too.
        """
        packing, teacher = Packing(packed.lengths, self.device), None
        if self.fusion and self.config.aligned.distillation:
            teacher = self.backbone.teacher(packed.inputs[2].clamp(min=0), packing)
        input_noise = Noise(generators, packed.steps_heard, self.device) if self.training else None
        hidden = self.hidden(packed, packing, input_noise)

        # Each trained head runs even without targets, so that every rank has a gradient for every parameter.
        terms = self._text_terms(hidden, packed, teacher) if self.config.writes else {}
        if self.ctc:
            terms["ctc"] = self.config.ctc.weight * self.ctc.loss(hidden, packed.transcripts)
        if not self.fusion:
            places, stops = packed.stop_targets
            logits = self.stop_logits(hidden.index_select(0, places))
            stop = F.binary_cross_entropy_with_logits(logits, stops.float(), reduction="none")
            terms["stop"] = self.config.stop_weight * stop

        places, indices = packed.speech_targets
        hidden, steps, counts = (
            self.for_head(hidden, packed, places),
            self._steps(packed)[indices],
            packed.steps_predicted,
        )
        earlier = count_within(counts).to(self.device, non_blocking=True)
        speech = self.head.loss(hidden, Targets(steps, earlier, Noise(generators, counts, self.device), train_step))
        weight = self.config.aligned.speech_weight if self.fusion else 1
        terms |= {name: weight * term for name, term in speech.items()}
        return terms if self.training else terms | {"score": self.head.score(hidden, steps, earlier)}

    def scores(self, packed: Packed) -> tuple[Tensor, Tensor]:
        """The log-probability of each text target that has a label, and the head's score of each speech target."""
        hidden = self.hidden(packed, Packing(packed.lengths, self.device))
        places, ids = packed.text_targets[:, packed.text_targets[1] != NO_TEXT]
        text = -self.backbone.text_losses(hidden[places], ids)[0]
        places, indices = packed.speech_targets
        earlier = count_within(packed.steps_predicted).to(self.device)
        return text, self.head.score(self.for_head(hidden, packed, places), self._steps(packed)[indices], earlier)

    def flops(self) -> dict[str, int]:
        """Training operations for a position, a pair that attend, a text target, a step heard and a step predicted."""
        encoder = training_flops(self.adapter.encoder) if self.adapter.encoder else 0
        heard = training_flops(self.adapter) + (self.space.patch - 1) * encoder
        costs = *self.backbone.flops(), heard, self.head.flops()
        return dict(zip(("tokens", "pairs", "text", "heard", "speech"), costs, strict=True))

    def for_head(self, hidden: Tensor, packed: Packed, places: Tensor) -> Tensor:
        """What the speech head reads at `places`."""
        if not self.hints:
            return hidden.index_select(0, places)
        vectors = self.head.vectors(self._steps(packed))
        before = vectors.new_zeros(len(hidden), self.space.width).index_add(0, packed.speech_at, vectors)
        return hidden.index_select(0, places) + self.hints(packed.inputs[1, places], before.index_select(0, places))

    def voice_prompt(self, tokens: Tokens) -> Tensor:
        return self.space.steps(tokens)[: voice_steps(self.config, self.space.tokenizer)]

    def stop_logits(self, hidden: Tensor) -> Tensor:
        """[n]: whether the step just heard was the last."""
        return self.stop(hidden)[:, 0].float()

    def _text_terms(self, hidden: Tensor, packed: Packed, teacher: Tensor | None) -> dict[str, Tensor]:
        places, ids = packed.text_targets
        teacher = None if teacher is None else teacher.index_select(0, places)
        losses = self.backbone.text_losses(hidden.index_select(0, places), ids, teacher)
        if not self.fusion:
            return {"text": losses[0]}
        weight, share = self.config.aligned.text_weight, self.config.aligned.distillation
        terms = {"text": weight * (1 - share) * losses[0]}
        return terms if teacher is None else terms | {"distillation": weight * share * losses[1]}

    def _steps(self, packed: Packed) -> Tensor:
        if packed.speech is not None:
            return packed.speech
        if self.space.levels:
            return torch.zeros(0, self.space.levels, dtype=torch.long, device=self.device)
        return torch.zeros(0, self.space.width, dtype=torch.float32, device=self.device)


def voice_steps(config: ModelConfig, tokenizer: Tokenizer) -> int:
    """How much of a recording's opening serves as a voice prompt."""
    return math.ceil(config.voice.seconds * (tokenizer.spec.frame_rate or 0) / config.patch(tokenizer))


def _head(config: ModelConfig, hidden_width: int, space: SpeechSpace) -> SpeechHead:
    if config.head == "codes":
        return CodesHead(config.codes, hidden_width, space.codebooks())
    if is_plugin(config.head):
        return plugin_class(config.head, SpeechHead)(hidden_width, space.width)  # type: ignore[type-abstract]
    if config.head == "gaussian":
        return GaussianHead(config.gaussian, hidden_width, space.width)
    return FlowHead(config.flow, hidden_width, space.width, space.patch)
