"""HoliTok as it trains: the codec with its prior and guides, its critics, and the losses of the three stages."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter

import torch
from torch import Tensor, nn

from vocable.devices import autocast, moved
from vocable.errors import VocableError
from vocable.layers.conv import Conv
from vocable.layers.modules import within
from vocable.layers.streaming import Forgetful
from vocable.layers.weight_norm import normalise_weights
from vocable.settings import bounded
from vocable.tokenizers.holitok.guides import FramePupil, Heard, Supervisor, Task
from vocable.tokenizers.holitok.model import SEMANTIC, HoliTok
from vocable.tokenizers.holitok.prior import Flow
from vocable.tokenizers.losses.spectra import LogMelDistance
from vocable.tokenizers.losses.wave_critics import WaveCritics, adversarial_loss, critic_loss, feature_loss

AUTOENCODER, BOTTLENECK, JOINT = STAGES = "autoencoder", "bottleneck", "joint"

_CONVOLUTIONS = ("encoder.stem", "encoder.stages", "encoder.ahead", "decoder.ahead", "decoder.stages", "decoder.output")
_VARIATIONAL = ("encoder.bottleneck", "encoder.moments", "decoder.inputs", "decoder.bottleneck", "flow")
_LOG_DEVIATIONS = -20, 5


@dataclass
class HoliTokLosses:
    mel: float = bounded(15.0, 0)
    adversarial: float = bounded(1.0, 0)
    features: float = bounded(2.0, 0)
    weak_kl: float = bounded(0.1, 0)
    kl: float = bounded(7.0, 0)
    frames: float = bounded(1.0, 0)
    speaker: float = bounded(1.0, 0)
    supervision: float = bounded(1.0, 0)
    # The sizes of what computes them.
    period_width: int = bounded(32, 1, 256)
    spectrum_width: int = bounded(128, 1, 1024)
    flow_width: int = bounded(256, 1, 4096)

    def __post_init__(self) -> None:
        if not (self.mel or self.adversarial or self.features):
            raise VocableError("No loss rebuilds the speech. Give one a weight, such as losses.mel=15.")


@dataclass(frozen=True)
class Clips:
    """What the encoder reads. The decoder rebuilds `crop` frames of each row. An empty row counts for nothing."""

    stage: str
    wave: Tensor  # [batch, frames * hop], zero beyond `lengths`
    lengths: list[int]
    steps: list[int]  # of each row's latents, with the tail
    starts: Tensor  # [batch]: the first frame of each crop
    crop: int
    noise: Tensor  # [batch, frames, width]
    tasks: list[Task]
    keys: list[Hashable]  # in the third stage, equal for rows with the same samples
    counts: dict[str, float]


class Codec(nn.Module):
    """All that the generator's update trains. It takes over the layers of `codec`."""

    def __init__(self, codec: HoliTok, flow_width: int, guides: Mapping[str, nn.Module], new: bool) -> None:
        """A `new` codec's bottleneck changes nothing until the second stage, so the first saves its time."""
        super().__init__()
        self._exported, self._new, self.hop = list(codec.state_dict()), new, codec.hop
        self.encoder, self.decoder = codec.encoder, codec.decoder
        for conv in [module for module in self.modules() if isinstance(module, Conv)]:
            normalise_weights(conv)
        self.flow, self.guides = Flow(codec.spec.width, flow_width), nn.ModuleDict(guides)

    def frozen(self, stage: str) -> tuple[str, ...]:
        return {AUTOENCODER: (*_VARIATIONAL, "guides"), BOTTLENECK: (*_CONVOLUTIONS, "guides"), JOINT: ()}[stage]

    def weights(self, with_semantic: bool) -> dict[str, Tensor]:
        """The state dict of a `HoliTok`, and that of its semantic encoder."""
        semantic = (
            self.get_submodule("guides.supervision.semantic").state_dict(prefix=SEMANTIC) if with_semantic else {}
        )
        return {name: attrgetter(name)(self) for name in self._exported} | semantic

    def forward(self, clips: Clips) -> tuple[Tensor, Tensor, Tensor]:
        """The crops again, the latents that they come from, and the logarithm of those latents' deviation."""
        # Without tiles, each block runs once whatever the batch holds, as ZeRO-3 needs.
        encoder, decoder = self.encoder, self.decoder
        x = encoder.features(clips.wave, Forgetful())
        valid = within(torch.tensor(clips.steps, device=x.device), x.shape[1])[:, :, None]
        x = latents = log_deviation = encoder.ahead.whole(x * valid)
        if not (self._new and clips.stage == AUTOENCODER):
            latents, log_deviation = encoder.posterior(x, Forgetful())
            log_deviation = log_deviation.clamp(*_LOG_DEVIATIONS)
            if clips.stage != AUTOENCODER:
                latents = latents + log_deviation.exp() * clips.noise
            x = decoder.frames(latents, Forgetful())
        frames = clips.starts[:, None, None] + torch.arange(clips.crop, device=x.device)[:, None]
        x = decoder.ahead.whole(x * valid).take_along_dim(frames, 1)
        return decoder.wave(x, Forgetful()), latents, log_deviation


class HoliTokLearning(nn.Module):
    """Each loss is a batch's share of the mean over a step, whose counts are `totals`."""

    def __init__(self, codec: HoliTok, losses: HoliTokLosses, guides: Mapping[str, nn.Module], new: bool) -> None:
        super().__init__()
        self.losses, self.sample_rate = losses, codec.spec.sample_rate
        self.mel, self.codec = LogMelDistance(self.sample_rate), Codec(codec, losses.flow_width, guides, new)
        judged = losses.adversarial or losses.features
        self.critics = WaveCritics(losses.period_width, losses.spectrum_width) if judged else None

    def critic_losses(self, clips: Clips, totals: Mapping[str, float]) -> dict[str, Tensor]:
        assert self.critics
        clips = self._here(clips)
        with torch.no_grad():
            real, fake, *_ = self._rebuilt(clips)
        return {"critics": self._mean(critic_loss(*self.critics(real, fake)), clips, totals)}

    def codec_losses(self, clips: Clips, totals: Mapping[str, float], judged: bool = True) -> dict[str, Tensor]:
        clips, weights = self._here(clips), self.losses
        real, fake, latents, log_deviation = self._rebuilt(clips)
        with autocast(real.device, "fp32"):
            rows = {"mel": self.mel(fake, real)}
        if self.critics and judged:
            verdicts = self.critics(real, fake)
            rows |= {"adversarial": adversarial_loss(verdicts[1]), "features": feature_loss(*verdicts)}
        terms = {name: getattr(weights, name) * self._mean(each, clips, totals) for name, each in rows.items()}
        if clips.stage != AUTOENCODER:
            divergence = self.codec.flow.divergence(latents, log_deviation).mean(2)
            total = (divergence * within(torch.tensor(clips.steps, device=real.device), latents.shape[1])).sum()
            terms["kl"] = (weights.kl if clips.stage == JOINT else weights.weak_kl) * total / totals["steps"]
        return terms | (self._guided(clips, latents, totals) if clips.stage == JOINT else {})

    def _guided(self, clips: Clips, latents: Tensor, totals: Mapping[str, float]) -> dict[str, Tensor]:
        hop, terms = self.codec.hop, {}
        frames = [max(1, -(-length // hop)) for length in clips.lengths]
        own = [row[:count] for row, count in zip(latents, frames, strict=True)]
        rows = zip(clips.keys, clips.wave, frames, strict=True)
        heard = [Heard(key, wave[: count * hop], self.sample_rate) for key, wave, count in rows]
        for name, guide in self.codec.guides.items():
            if isinstance(guide, Supervisor):
                term = guide(latents, clips.steps, clips.tasks) / max(1, totals["answers"])
            elif isinstance(guide, FramePupil):
                term = self._mean(guide(own, heard), clips, totals, "frames")
            else:  # A crop's length tells the teacher as much of a voice as the whole clip.
                middles = [replace(clip, wave=_middle(clip.wave, hop * clips.crop)) for clip in heard]
                term = self._mean(guide(own, middles), clips, totals)
            terms[name] = getattr(self.losses, name) * term
        return terms

    def _rebuilt(self, clips: Clips) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The crops and what the codec makes of them, both zero beyond a clip's end, and the posterior."""
        fake, *posterior = self.codec(clips)
        places = self.codec.hop * clips.starts[:, None] + torch.arange(fake.shape[1], device=fake.device)
        inside = places < torch.tensor(clips.lengths, device=fake.device)[:, None]
        return clips.wave.gather(1, places), fake * inside, posterior[0], posterior[1]

    @staticmethod
    def _mean(rows: Tensor, clips: Clips, totals: Mapping[str, float], count: str = "crops") -> Tensor:
        return (rows * rows.new_tensor(clips.lengths).bool()).sum() / totals[count]

    def _here(self, clips: Clips) -> Clips:
        return moved(clips, next(self.mel.buffers()).device)


def _middle(wave: Tensor, count: int) -> Tensor:
    return wave[max(0, len(wave) - count) // 2 :][:count]
