"""PAST as it trains: the codec with its heads and learning codebooks, its critics, and their losses."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter

import torch
from torch import Tensor, nn

from vocable.devices import autocast, moved
from vocable.errors import VocableError
from vocable.layers.codebooks import LearningQuantizer
from vocable.layers.conv import Conv
from vocable.layers.modules import within
from vocable.layers.start import start_convolutions
from vocable.layers.streaming import Forgetful, State
from vocable.layers.weight_norm import normalise_weights
from vocable.ranks import Ranks
from vocable.settings import bounded
from vocable.tokenizers.losses.balancer import Balancer
from vocable.tokenizers.losses.critics import SpectrogramCritics, adversarial_loss, feature_loss, hinge_loss
from vocable.tokenizers.losses.spectra import MelDistance
from vocable.tokenizers.past.heads import CharacterHead, PhoneHead
from vocable.tokenizers.past.model import Past


@dataclass
class LossConfig:
    # Shares of the balanced gradient.
    adversarial: float = bounded(4.0, 0)
    features: float = bounded(4.0, 0)
    mel: float = bounded(2.0, 0)
    wave: float = bounded(0.1, 0)
    # Weights. The paper sums the balanced gradient over a device's 40 crops, and averages the other losses.
    balanced: float = bounded(40.0, 0)
    commitment: float = bounded(1.0, 0)
    characters: float = bounded(12.0, 0)
    phones: float = bounded(5.0, 0)
    # The sizes of what computes them.
    critic_width: int = bounded(32, 1, 1024)
    character_width: int = bounded(512, 1, 8192)

    def __post_init__(self) -> None:
        if not any(self.shares.values()):
            raise VocableError("No loss rebuilds the speech. Give one a share, such as losses.mel=1.")

    @property
    def shares(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("mel", "wave", "adversarial", "features")}


@dataclass(frozen=True)
class Crops:
    """Stretches of one length. A row of no samples counts for nothing."""

    wave: Tensor  # [batch, time], zero beyond `lengths`
    lengths: Tensor  # [batch]
    mix: Tensor  # [batch]: the transformer's share beside the skip connection
    tickets: Tensor  # [batch, frames], for `LearningQuantizer.observe`
    phones: Tensor  # [batch, frames, phones]
    texts: list[list[int]]
    text_frames: list[int]  # 0 for a row without character times
    counts: dict[str, float]


def start_afresh(past: Past) -> None:
    start_convolutions(past, lambda _, conv: 0.5 if conv.kernel == 1 else 1)  # the last of a residual branch


class Codec(nn.Module):
    """All that the generator's update trains. It takes over the layers of `past`."""

    def __init__(self, past: Past, losses: LossConfig, characters: list[str], phones: list[str]) -> None:
        super().__init__()
        spec, self._exported = past.spec, list(past.state_dict())
        self.encoder, self.decoder = past.encoder, past.decoder
        for conv in [module for module in self.modules() if isinstance(module, Conv)]:
            normalise_weights(conv)
        self.quantizer = LearningQuantizer(past.quantizer.codebooks)
        self.phones = PhoneHead(spec.width, len(phones)) if phones else None
        self.characters = CharacterHead(spec.width, losses.character_width, characters) if characters else None

    def weights(self) -> dict[str, Tensor]:
        """The state dict of a `Past`."""
        return {name: attrgetter(name)(self) for name in self._exported}

    def forward(self, crops: Crops) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The wave again, the features, their first level's entries, and each frame's commitment loss."""
        state: State = Forgetful() if self.training else {}  # Outside training, tiles hand their past on through it.
        features = self.encoder.whole_rows(crops.wave, state, crops.mix[:, None, None])
        with autocast(features.device, "fp32"):
            partial, commitment = self.quantizer(features)
        wave = self.decoder.whole_rows(partial[:, :, -1], state)
        return wave * within(crops.lengths, wave.shape[1]), features, partial[:, :, 0], commitment


class PastLearning(nn.Module):
    """Each loss is a batch's share of the mean over a step, whose counts are `totals`."""

    def __init__(self, past: Past, losses: LossConfig, characters: list[str], phones: list[str]) -> None:
        super().__init__()
        self.losses, self.hop = losses, past.hop
        self.mel, self.balancer = MelDistance(past.spec.sample_rate), Balancer(losses.shares)
        self.critics = SpectrogramCritics(losses.critic_width) if losses.adversarial or losses.features else None
        self.codec = Codec(past, losses, characters, phones)

    def critic_losses(self, crops: Crops, totals: Mapping[str, float]) -> dict[str, Tensor]:
        assert self.critics
        crops = self._here(crops)
        with torch.no_grad():
            wave, *_ = self.codec(crops)
        losses = hinge_loss(self.critics(crops.wave), self.critics(wave))
        return {"critics": (losses * (crops.lengths > 0)).sum() / totals["crops"]}

    def codec_losses(self, crops: Crops, totals: Mapping[str, float]) -> dict[str, Tensor]:
        crops, codec, weights = self._here(crops), self.codec, self.losses
        wave, features, first, commitment = codec(crops)
        frames = within(-(-crops.lengths // self.hop), features.shape[1])
        codec.quantizer.observe(features[frames], crops.tickets[frames])
        terms = self._balanced(wave, crops, totals["crops"])
        terms["commitment"] = weights.commitment * (commitment * frames).sum() / totals["frames"]
        if codec.phones:
            terms["phones"] = weights.phones * codec.phones.loss(first, crops.phones) / max(1, totals["phones"])
        if codec.characters:
            loss = codec.characters.loss(first, crops.text_frames, crops.texts)
            terms["characters"] = weights.characters * loss / max(1, totals["texts"])
        return terms

    def settle(self, ranks: Ranks, keep: bool) -> None:
        self.balancer.settle(ranks, keep)
        self.codec.quantizer.settle(ranks, keep)

    def measure(self, crops: Crops, totals: Mapping[str, float]) -> dict[str, Tensor]:
        """As in the paper, the best checkpoint has the lowest sum of the heads' error rates, if there are any."""
        crops, codec, rates = self._here(crops), self.codec, {}
        wave, _, first, _ = codec(crops)
        if codec.phones and totals["phones"]:
            rates["phone_error_rate"] = codec.phones.mistakes(first, crops.phones) / totals["phones"]
        if codec.characters and totals["words"]:
            rates["wer"] = codec.characters.mistakes(first, crops.text_frames, crops.texts) / totals["words"]
        with autocast(wave.device, "fp32"):
            mel = self.mel(wave, crops.wave).sum() / totals["crops"]
        return {"loss": torch.stack(list(rates.values())).sum() if rates else mel, "mel": mel, **rates}

    def _balanced(self, wave: Tensor, crops: Crops, count: float) -> dict[str, Tensor]:
        """The reconstruction losses as they are, with the balanced gradient riding on one of them."""
        output, counted = wave.detach().requires_grad_(), crops.lengths > 0
        with autocast(wave.device, "fp32"):
            losses = {"mel": self.mel(output, crops.wave), "wave": (output - crops.wave).abs().mean(1)}
        if self.critics:
            real, fake = self.critics(crops.wave), self.critics(output)
            losses |= {"adversarial": adversarial_loss(fake), "features": feature_loss(real, fake)}
        gradient = self.balancer(losses, output, counted)
        terms = {name: (loss.detach() * counted).sum() / count for name, loss in losses.items()}
        terms["mel"] = terms["mel"] + ((wave - wave.detach()) * gradient).sum() * (self.losses.balanced / count)
        return terms

    def _here(self, crops: Crops) -> Crops:
        return moved(crops, self.balancer.totals.device)
