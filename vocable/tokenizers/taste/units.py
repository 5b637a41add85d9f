"""The paper's decoder: it reads the speaker, the words and their delivery, and writes the vocoder's codes in turn."""

import math
from abc import abstractmethod
from collections.abc import Callable, Generator, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.decoding.engine import Engine
from vocable.decoding.samplers import sample_classes
from vocable.layers.modules import within
from vocable.layers.packing import Packing
from vocable.noise import Noise, keyed
from vocable.progress import log
from vocable.tokenizers.base import TokenizerSpec
from vocable.tokenizers.taste.script import Script, Speech, SpeechDecoder, Spoken

_TOP_K = 25
_MOST_SECONDS = 0.4  # for each position of the prompt

Stack = Callable[[Tensor, Packing], Tensor]  # [total, width] in and out


class UnitDecoder(SpeechDecoder):
    """A step's levels are drawn one after another, each knowing those before it. The first has a class for the end.

    A subclass supplies the transformers, and calls `_add_heads` once it has made them.
    """

    reads_codes = True
    least_seconds: float  # for each position of the prompt

    def losses(self, script: Script, vectors: Tensor, speakers: Tensor, speech: Speech) -> dict[str, Tensor]:
        logits, codes = self.teach(script, vectors, speakers, speech)
        losses = F.cross_entropy(logits.float(), codes, reduction="none")
        return {"units": torch.where(codes[:, 0] == self.end, losses[:, 0], losses.mean(1)).sum()}

    def teach(self, script: Script, vectors: Tensor, speakers: Tensor, speech: Speech) -> tuple[Tensor, Tensor]:
        """Logits [n, classes, levels] for every step and each row's end, and the true codes [n, levels]."""
        prompts, steps = self._prompts(script, vectors, speakers), speech.steps.tolist()
        embedded = self._embed(speech.units).sum(2)
        rows = [torch.cat([prompt, each[:count]]) for prompt, each, count in zip(prompts, embedded, steps, strict=True)]
        lengths = [len(row) for row in rows]
        hidden = self._stack(max(lengths))(torch.cat(rows), Packing(lengths, vectors.device)).split(lengths)
        states = torch.cat([row[-count - 1 :] for row, count in zip(hidden, steps, strict=True)])
        codes = F.pad(speech.units, (0, 0, 0, 1))
        codes[torch.arange(len(codes)), speech.steps] = self.end
        codes = codes[within(speech.steps + 1, codes.shape[1])]
        known = self._embed(codes)
        logits = torch.einsum("nlw,lwc->ncl", self._mixed(states[:, None], known.cumsum(1) - known), self.heads)
        return logits if self.biases is None else logits + self.biases.T, codes

    def speak(self, script: Script, vectors: Tensor, speakers: Tensor, seed: int) -> list[Spoken]:
        prompts = self._prompts(script, vectors, speakers)
        longest = max(map(len, prompts))
        step = partial(_step, self._stack(longest + self._steps(longest, _MOST_SECONDS)))
        engine: Engine[Tensor, Tensor] = Engine(step, len(prompts), vectors.device)
        outputs: list[list[Tensor]] = [[] for _ in prompts]
        noises = (Noise([keyed(seed, "units")], [1], vectors.device) for _ in prompts)
        engine.finish([engine.add(program) for program in map(self._program, prompts, outputs, noises)])
        return [Spoken(torch.stack(output), None) for output in outputs]

    @abstractmethod
    def _prompts(self, script: Script, vectors: Tensor, speakers: Tensor) -> list[Tensor]:
        """What each row reads before its first code, [positions, width]."""

    @abstractmethod
    def _stack(self, longest: int) -> Stack:
        """The causal transformer, for rows of at most `longest` positions."""

    def _add_heads(self, vocoder: TokenizerSpec, width: int, mixed: bool, biased: bool) -> None:
        assert vocoder.frame_rate
        self.frame_rate, self.levels, self.end = vocoder.frame_rate, vocoder.levels, vocoder.codebook_size
        self.codes = nn.Parameter(0.3 * torch.randn(self.levels, self.end + 1, width) / self.levels**0.5)
        self.mix = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)) if mixed else None
        self.heads = nn.Parameter(torch.zeros(self.levels, width, self.end + 1))
        self.biases = nn.Parameter(torch.zeros(self.levels, self.end + 1)) if biased else None

    def _embed(self, codes: Tensor) -> Tensor:
        """[..., levels] to [..., levels, width]."""
        offsets = torch.arange(self.levels, device=codes.device) * (self.end + 1)
        return F.embedding(codes + offsets, self.codes.flatten(0, 1))

    def _mixed(self, states: Tensor, known: Tensor) -> Tensor:
        return states + self.mix(states + known) if self.mix else states

    def _steps(self, positions: int, seconds: float) -> int:
        return math.ceil(positions * seconds * self.frame_rate - 1e-6)

    def _program(self, inputs: Tensor, output: list[Tensor], noise: Noise) -> Generator[Tensor, Tensor, None]:
        least, most = (self._steps(len(inputs), each) for each in (self.least_seconds, _MOST_SECONDS))
        while len(output) < most:
            state, codes = (yield inputs)[None], []
            inputs = torch.zeros_like(state)
            for level in range(self.levels):
                classes = self.end + (level == 0 and len(output) >= least)
                logits = self._mixed(state, inputs) @ self.heads[level, :, :classes]
                if self.biases is not None:
                    logits += self.biases[level, :classes]
                codes.append(sample_classes(logits, noise, 1.0, _TOP_K))
                if level == 0 and codes[0] == self.end:
                    return
                inputs = inputs + self.codes[level, codes[-1]]
            output.append(torch.cat(codes))
        log.warning("The decoder did not end by itself, and was stopped after %.1f s.", most / self.frame_rate)


def _step(stack: Stack, asks: Sequence[Tensor], packing: Packing) -> list[Tensor]:
    return [row[-1] for row in stack(torch.cat(list(asks)), packing).split([len(ask) for ask in asks])]
