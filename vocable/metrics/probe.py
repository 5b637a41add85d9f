"""A small recogniser that learns from a tokenizer's latents alone: two bidirectional LSTMs with CTC, as in DASB."""

import math
from collections.abc import Sequence
from itertools import batched

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from vocable.devices import autocast
from vocable.noise import keyed, seeded
from vocable.progress import progress_bar

_WIDTH, _CLIPS, _EPOCHS, _LEARNING_RATE = 192, 8, 15, 3e-3
_STEPS = 300, 20_000  # the fewest and the most
# Whatever the tokenizer's rate, the LSTMs read at most this many steps a second, and write at least that many symbols.
_READ_RATE, _WRITE_RATE = 25, 50


class Probe(nn.Module):
    def __init__(self, sample: Tensor, frame_rate: float, letters: str) -> None:
        """`sample` [frames, width] gives the latents' mean and size."""
        super().__init__()
        self.letters, self.stack = letters, math.ceil(frame_rate / _READ_RATE)
        self.symbols = math.ceil(_WRITE_RATE * self.stack / frame_rate)
        self.mean = nn.Buffer(sample.mean(0))
        self.scale = nn.Buffer((sample - self.mean).square().mean().sqrt().clamp(min=1e-6))
        self.inputs = nn.Sequential(nn.Dropout(0.2), nn.Linear(self.stack * sample.shape[1], _WIDTH), nn.GELU())
        self.lstm = nn.LSTM(_WIDTH, _WIDTH, 2, batch_first=True, dropout=0.2, bidirectional=True)
        self.outputs = nn.Linear(2 * _WIDTH, self.symbols * (len(letters) + 1))

    def forward(self, clips: Sequence[Tensor]) -> Tensor:
        """Log-probabilities [clips, time, 1 + letters], with the blank first."""
        x = pad_sequence([(each.to(self.mean) - self.mean) / self.scale for each in clips], batch_first=True)
        x = F.pad(x, (0, 0, 0, -x.shape[1] % self.stack)).unflatten(1, (-1, self.stack)).flatten(2)
        return self.outputs(self.lstm(self.inputs(x))[0]).view(len(x), -1, len(self.letters) + 1).log_softmax(2)

    def loss(self, clips: Sequence[Tensor], texts: Sequence[str]) -> Tensor:
        targets = torch.tensor([self.letters.index(letter) + 1 for text in texts for letter in text], dtype=torch.long)
        lengths = torch.tensor([math.ceil(len(each) / self.stack) * self.symbols for each in clips])
        return F.ctc_loss(
            self(clips).transpose(0, 1).cpu(), targets, lengths, torch.tensor([*map(len, texts)]), zero_infinity=True
        )

    @torch.no_grad()
    def transcribe(self, latents: Tensor) -> str:
        with autocast(self.mean.device, "fp32"):
            ids = self([latents])[0].argmax(1).unique_consecutive().tolist()
        return "".join(self.letters[each - 1] for each in ids if each)


@torch.enable_grad()
def train_probe(examples: Sequence[tuple[Tensor, str]], frame_rate: float, device: torch.device, seed: int) -> Probe:
    """From each clip's latents [frames, width] and its normalised text."""
    batches = list(batched(sorted(examples, key=lambda example: len(example[0])), _CLIPS))
    steps, rng = min(max(_EPOCHS * len(batches), _STEPS[0]), _STEPS[1]), keyed(seed, "probe")
    letters = "".join(sorted({letter for _, text in examples for letter in text}))
    sample = torch.cat([latents for latents, _ in examples[:: math.ceil(len(examples) / 200)]]).float()
    with seeded(device, seed, "probe"), autocast(device, "fp32"), progress_bar("Probe", steps, "step") as bar:
        probe = Probe(sample, frame_rate, letters).to(device)
        optimizer = torch.optim.AdamW(probe.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, steps, pct_start=0.15)
        for number in rng.permutation(steps) % len(batches):
            optimizer.zero_grad()
            probe.loss(*zip(*batches[number], strict=True)).backward()
            nn.utils.clip_grad_norm_(probe.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            bar.update()
    return probe.eval()
