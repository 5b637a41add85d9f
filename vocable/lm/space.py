"""The model's view of a tokenizer: its leading codes, or its latents centred, cut by PCA, scaled and patched."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor, nn

from vocable.devices import autocast
from vocable.errors import VocableError
from vocable.noise import Noise
from vocable.settings import bounded
from vocable.tokenizers import Tokenizer
from vocable.tokens import Tokens

_FIT_EXAMPLES = 64  # held at once
_FAINTEST_VARIANCE = 1e-6  # relative to the strongest direction; below it there is only rounding error to amplify


@dataclass
class SpeechConfig:
    width: int | None = bounded(None, 1)
    patch_ms: float = bounded(0.0, 0, 160)
    whitening: float = bounded(0.0, 0, 1)
    noise: float = bounded(0.0, 0)
    offset: float = bounded(0.0, 0)
    sample: bool = True
    dropout: float = bounded(0.0, 0, 1)


class SpeechSpace(nn.Module):
    """Converts between `Tokens` and steps: [n, levels] codes if `levels` is given, and [n, width] latents if not.

    A step of latents is a patch: `patch` frames of `frame_width`, end to end.
    """

    mean: Tensor
    project: Tensor
    restore: Tensor

    def __init__(self, config: SpeechConfig, tokenizer: Tokenizer, levels: int | None, patch: int = 1) -> None:
        super().__init__()
        full = tokenizer.spec.width
        self.config, self.levels, self.patch, self.frame_width = config, levels, patch, config.width or full
        self.width = patch * self.frame_width
        # Behind a function, so that the tokenizer's weights are not trained, saved or copied with the model's.
        self._tokenizer = lambda: tokenizer
        self.register_buffer("mean", torch.zeros(full))
        self.register_buffer("project", torch.eye(full, self.frame_width))
        self.register_buffer("restore", torch.eye(self.frame_width, full))

    @property
    def tokenizer(self) -> Tokenizer:
        return self._tokenizer()

    @property
    def step_rate(self) -> float:
        assert self.tokenizer.spec.frame_rate
        return self.tokenizer.spec.frame_rate / self.patch

    @torch.no_grad()
    def fit(self, corpus: Iterable[Tokens]) -> None:
        count, total = 0, torch.zeros_like(self.mean).double()
        products = total.outer(total)
        corpus = iter(corpus)
        while chunk := list(islice(corpus, _FIT_EXAMPLES)):
            latents = self._latents(torch.cat([tokens.values for tokens in chunk])).double()
            count, total, products = count + len(latents), total + latents.sum(0), products + latents.T @ latents
            for deviation in (tokens.deviation for tokens in chunk if self.config.sample):
                products += 0 if deviation is None else deviation.to(products).square().sum(0).diag()
        mean = total / count
        self.mean.copy_(mean)
        variances, directions = torch.linalg.eigh(products / count - mean.outer(mean))
        variances, directions = variances.flip(0)[: self.frame_width], directions.flip(1)[:, : self.frame_width]
        variances = variances.clamp(min=_FAINTEST_VARIANCE * max(float(variances[0]), _FAINTEST_VARIANCE))
        scale = variances ** (self.config.whitening / 2)
        scale = scale * (variances / scale**2).mean().sqrt()
        self.project.copy_(directions / scale)
        self.restore.copy_((directions * scale).T)

    @torch.no_grad()
    def codebooks(self) -> Tensor:
        """[levels, size, width]: what each code adds to a step's latent, centred."""
        assert self.levels
        device = self.tokenizer.device
        codes = torch.arange(self.tokenizer.spec.codebook_size, device=device)
        one_level_varies = torch.eye(self.levels, dtype=torch.long, device=device)[:, None] * codes[:, None]
        vectors = _multiply(self.tokenizer.dequantize(one_level_varies).to(self.project), self.project)
        return vectors - vectors.mean(1, keepdim=True)

    def steps(self, tokens: Tokens) -> Tensor:
        if self.levels and (tokens.codes is None or tokens.codes.shape[1] < self.levels):
            raise VocableError(f"This model needs tokens with {self.levels} levels of codes. Encode the audio again.")
        values = tokens.values if self.levels or tokens.latents is None else tokens.latents
        return self.convert(patched(values, self.patch))

    @torch.no_grad()
    def convert(self, values: Tensor) -> Tensor:
        """Steps from a tokenizer's codes [n, levels] or latents [n, width], once they are `patched`."""
        if self.levels:
            return values[:, : self.levels].to(self.mean.device)
        frames = self._latents(values.unflatten(1, (self.patch, -1)).flatten(0, 1))
        return _multiply(frames - self.mean, self.project).view(len(values), self.width)

    def codes(self, steps: Tensor) -> Tensor:
        """The tokenizer's codes that are nearest to `steps`."""
        return steps if self.levels else self.tokenizer.quantize(self.latents(steps))

    def tokens(self, steps: Tensor) -> Tokens:
        hop = self.tokenizer.spec.hop
        assert hop
        return Tokens(
            codes=steps.cpu() if self.levels else None,
            latents=None if self.levels else self.latents(steps).cpu(),
            num_samples=len(steps) * self.patch * hop,
            fingerprint=self.tokenizer.fingerprint,
        )

    def corrupt(self, vectors: Tensor, noise: Noise) -> Tensor:
        """Blur [n, width] inputs, so that the model leans on the text and survives its own mistakes. An offset that
        lasts the whole example stands for another voice or microphone."""
        config = self.config
        if config.noise:
            vectors = vectors + config.noise * noise.normal(self.width)
        if config.offset:
            vectors = vectors + config.offset * noise.shared(self.frame_width).repeat(1, self.patch)
        return vectors * (noise.uniform(1) >= config.dropout) if config.dropout else vectors

    def latents(self, steps: Tensor) -> Tensor:
        """The tokenizer's own, [n * patch, its width]."""
        return _multiply(steps.reshape(-1, self.frame_width), self.restore) + self.mean

    def _latents(self, values: Tensor) -> Tensor:
        return (values if values.is_floating_point() else self.tokenizer.dequantize(values)).to(self.mean)


def patched(frames: Tensor, patch: int) -> Tensor:
    """[n, width] as rows of `patch` frames. The last frame, which is seldom more than silence, fills the last row."""
    if spare := -len(frames) % patch:
        frames = torch.cat([frames, frames[-1:].expand(spare, -1)])
    return frames.reshape(-1, patch * frames.shape[1])


def _multiply(rows: Tensor, matrix: Tensor) -> Tensor:
    """In fp32 under any autocast: steps are data, and must not depend on the precision of the model that reads them."""
    with autocast(rows.device, "fp32"):
        return rows.float() @ matrix
