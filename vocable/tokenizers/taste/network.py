"""All of TASTE that is trained, and the losses of its three stages."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.devices import autocast, moved
from vocable.errors import VocableError
from vocable.layers.codebooks import LearningQuantizer
from vocable.layers.modules import in_dtype_of, within
from vocable.ranks import Ranks
from vocable.tokenizers.base import Tokenizer
from vocable.tokenizers.taste.aggregator import Aggregator, Heard
from vocable.tokenizers.taste.config import TasteSettings
from vocable.tokenizers.taste.listener import Listener
from vocable.tokenizers.taste.parallel import ParallelDecoder
from vocable.tokenizers.taste.script import Script, Speech, SpeechDecoder
from vocable.tokenizers.taste.unit_networks import RelativeDecoder, RotaryDecoder

TEXT, CONTINUOUS, QUANTISED = "text", "continuous", "quantised"


def voice_statistics(features: Tensor) -> Tensor:
    """The mean and deviation of the shallow state over a clip's frames, [2 * Whisper's width]."""
    shallow = features.chunk(2, 1)[1]
    return torch.cat([shallow.mean(0), shallow.std(0, correction=0)])


def check_vocoder(settings: TasteSettings, vocoder: Tokenizer) -> None:
    if not vocoder.spec.frame_rate:
        raise VocableError(f"The steps of '{vocoder.name}' are words. Set taste.vocoder to a tokenizer with frames.")
    if _decoder(settings).reads_codes and not vocoder.spec.levels:
        raise VocableError(f"'{vocoder.name}' has no codes for the unit decoder. Set taste.decoder=parallel.")
    if (width := vocoder.spec.speaker_width) and width != settings.speaker_width:
        raise VocableError(f"'{vocoder.name}' brings its own speaker vectors. Set taste.speaker_width={width}.")


def _decoder(settings: TasteSettings) -> type[ParallelDecoder | RotaryDecoder | RelativeDecoder]:
    if settings.decoder == "parallel":
        return ParallelDecoder
    return RelativeDecoder if settings.units.positions == "relative" else RotaryDecoder


@dataclass(frozen=True)
class Lesson:
    """One batch. A rank without examples gets one whose `weight` is 0."""

    heard: Heard
    embedded: Tensor
    script: Script
    speech: Speech
    voices: Tensor  # [batch, 2 * Whisper's width], or the vocoder's speaker vectors if it has any
    levels: Tensor  # [batch, words]: how many the decoder gets of each word, where 0 withholds it
    tickets: Tensor  # [batch, words], for `LearningQuantizer.observe`
    weight: float


class TasteNetwork(nn.Module):
    def __init__(self, settings: TasteSettings, listener: Listener, vocabulary_size: int, vocoder: Tokenizer) -> None:
        super().__init__()
        self.aggregator = Aggregator(listener, settings.aggregator, settings.width)
        self.quantizer = LearningQuantizer(torch.zeros(settings.levels, settings.codebook_size, settings.width))
        self.speaker = None if vocoder.spec.speaker_width else nn.Linear(listener.spec.width, settings.speaker_width)
        self.decoder: SpeechDecoder = _decoder(settings)(settings, vocabulary_size, vocoder.spec)

    def speakers(self, voices: Tensor) -> Tensor:
        if not self.speaker:
            return in_dtype_of(self, voices)
        return F.normalize(self.speaker(in_dtype_of(self, F.layer_norm(voices, voices.shape[1:]))).float(), dim=1)

    def losses(self, lesson: Lesson, totals: Mapping[str, float], stage: str) -> dict[str, Tensor]:
        """A batch's share of each mean over a step, whose counts are `totals`."""
        lesson, sums = moved(lesson, self.quantizer.codebooks.device), {}
        if stage == TEXT:
            vectors = lesson.voices.new_zeros(*lesson.levels.shape, self.quantizer.codebooks.shape[2])
        else:
            vectors = self.aggregator(lesson.heard, lesson.embedded)
        if stage == QUANTISED:
            words = within(lesson.script.words * bool(lesson.weight), vectors.shape[1])
            if self.training:
                self.quantizer.observe(vectors[words], lesson.tickets[words])
            with autocast(vectors.device, "fp32"):
                partial, commitment = self.quantizer(vectors)
            vectors = partial.take_along_dim((lesson.levels - 1).clamp(min=0)[:, :, None, None], 2)[:, :, 0]
            sums["commitment"] = (commitment * words).sum() * partial.shape[2]
        vectors = vectors * (lesson.levels > 0)[:, :, None]
        sums |= self.decoder.losses(lesson.script, vectors, self.speakers(lesson.voices), lesson.speech)
        counts = {name: totals["words" if name in ("timing", "commitment") else "steps"] for name in sums}
        return {name: total * lesson.weight / counts[name] for name, total in sums.items()}

    def settle(self, ranks: Ranks, keep: bool) -> None:
        self.quantizer.settle(ranks, keep)
