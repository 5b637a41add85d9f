"""The paper's decoder: it reads the speaker, the words and their delivery, and writes the vocoder's codes in turn."""

import math
from collections.abc import Generator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.decoding.engine import Engine
from vocable.decoding.samplers import sample_classes
from vocable.layers.modules import within
from vocable.layers.packing import Packing
from vocable.layers.transformer import WindowedTransformer
from vocable.noise import Noise, keyed
from vocable.pretrained.backbone import Backbone
from vocable.progress import log
from vocable.tokenizers.base import TokenizerSpec
from vocable.tokenizers.taste.config import TasteSettings
from vocable.tokenizers.taste.script import Script, Speech, SpeechDecoder, Spoken

_TOP_K = 25
_WINDOW = 1024  # ids, which is more than any text has
_LEAST_SECONDS, _MOST_SECONDS = 0.02, 0.4  # for each id


class UnitDecoder(SpeechDecoder):
    """A step's levels are drawn one after another, each knowing those before it. The first has a class for the end."""

    reads_codes = True

    def __init__(self, settings: TasteSettings, vocabulary_size: int, vocoder: TokenizerSpec) -> None:
        super().__init__()
        assert vocoder.frame_rate
        config, width = settings.units, settings.units.width
        self.frame_rate, self.levels, self.end = vocoder.frame_rate, vocoder.levels, vocoder.codebook_size
        self.backbone = Backbone.from_scratch(config, vocabulary_size + 1)
        self.text, self.speech = (
            WindowedTransformer(width, depth, config.heads, config.feedforward, _WINDOW, 1e4, 1e-5)
            for depth in (config.text_layers, config.speech_layers)
        )
        self.delivery, self.speaker = nn.Linear(settings.width, width), nn.Linear(settings.speaker_width, width)
        self.gates, self.separator = nn.Parameter(torch.zeros(2)), nn.Parameter(0.3 * torch.randn(1, width))
        self.codes = nn.Parameter(0.3 * torch.randn(self.levels, self.end + 1, width) / self.levels**0.5)
        self.mix = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        self.heads = nn.Parameter(torch.zeros(self.levels, width, self.end + 1))

    def losses(self, script: Script, vectors: Tensor, speakers: Tensor, speech: Speech) -> dict[str, Tensor]:
        prompts, steps = self._prompts(script, vectors, speakers), speech.steps.tolist()
        embedded = self._embed(speech.units).sum(2)
        rows = [torch.cat([prompt, each[:count]]) for prompt, each, count in zip(prompts, embedded, steps, strict=True)]
        lengths = [len(row) for row in rows]
        hidden = self.backbone(torch.cat(rows), Packing(lengths, vectors.device)).split(lengths)
        states = torch.cat([row[-count - 1 :] for row, count in zip(hidden, steps, strict=True)])
        codes = F.pad(speech.units, (0, 0, 0, 1))
        codes[torch.arange(len(codes)), speech.steps] = self.end
        codes = codes[within(speech.steps + 1, codes.shape[1])]
        known = self._embed(codes)
        logits = torch.einsum("nlw,lwc->ncl", self._mixed(states[:, None], known.cumsum(1) - known), self.heads)
        losses = F.cross_entropy(logits.float(), codes, reduction="none")
        return {"units": torch.where(codes[:, 0] == self.end, losses[:, 0], losses.mean(1)).sum()}

    def speak(self, script: Script, vectors: Tensor, speakers: Tensor, seed: int) -> list[Spoken]:
        prompts = self._prompts(script, vectors, speakers)
        engine: Engine[Tensor, Tensor] = Engine(self._step, len(prompts), vectors.device)
        outputs: list[list[Tensor]] = [[] for _ in prompts]
        noises = (Noise([keyed(seed, "units")], [1], vectors.device) for _ in prompts)
        engine.finish([engine.add(program) for program in map(self._program, prompts, outputs, noises)])
        return [Spoken(torch.stack(output), None) for output in outputs]

    def _prompts(self, script: Script, vectors: Tensor, speakers: Tensor) -> list[Tensor]:
        text = self.text(self.backbone.embed(script.ids), {})
        speech = self.speech(self.delivery(script.spread(vectors)), {})
        fused = torch.stack([speech.to(text.dtype), text], 3) @ self.gates.softmax(0)
        rows = zip(self.speaker(speakers), fused, script.lengths.tolist(), strict=True)
        return [torch.cat([speaker[None], row[:length], self.separator]) for speaker, row, length in rows]

    def _embed(self, codes: Tensor) -> Tensor:
        """[..., levels] to [..., levels, width]."""
        offsets = torch.arange(self.levels, device=codes.device) * (self.end + 1)
        return F.embedding(codes + offsets, self.codes.flatten(0, 1))

    def _mixed(self, states: Tensor, known: Tensor) -> Tensor:
        return states + self.mix(states + known)

    def _step(self, asks: Sequence[Tensor], packing: Packing) -> list[Tensor]:
        return [row[-1] for row in self.backbone(torch.cat(list(asks)), packing).split([len(ask) for ask in asks])]

    def _program(self, inputs: Tensor, output: list[Tensor], noise: Noise) -> Generator[Tensor, Tensor, None]:
        least, most = (math.ceil(len(inputs) * each * self.frame_rate) for each in (_LEAST_SECONDS, _MOST_SECONDS))
        while len(output) < most:
            state, codes = (yield inputs)[None], []
            inputs = torch.zeros_like(state)
            for level in range(self.levels):
                classes = self.end + (level == 0 and len(output) >= least)
                logits = self._mixed(state, inputs) @ self.heads[level, :, :classes]
                codes.append(sample_classes(logits, noise, 1.0, _TOP_K))
                if level == 0 and codes[0] == self.end:
                    return
                inputs = inputs + self.codes[level, codes[-1]]
            output.append(torch.cat(codes))
        log.warning("The decoder did not end by itself, and was stopped after %.1f s.", most / self.frame_rate)
