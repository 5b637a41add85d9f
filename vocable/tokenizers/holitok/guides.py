"""What guides the latents in the third stage: two teachers to agree with, and a language model to answer for."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocable.layers.packing import Packing
from vocable.pretrained.backbone import Backbone
from vocable.pretrained.teachers import Teacher
from vocable.settings import bounded
from vocable.tokenizers.holitok.semantic import SemanticEncoder

# What the language model is asked, by the manifest's field that holds the answer.
PROMPTS = {"text": "\nTranscript:", "emotion": "\nEmotion:", "caption": "\nDescription:", "style": "\nStyle:"}
_KEPT_BYTES = 1 << 30


@dataclass
class TeacherConfig:
    frames: str = "microsoft/wavlm-large"
    frame_layer: int = bounded(23, 0)
    speaker: str = "microsoft/wavlm-base-plus-sv"
    speaker_layer: int | None = bounded(None, 0)
    language_model: str = "Qwen/Qwen2.5-0.5B"
    train_language_model: bool = True
    pooled_frames: int = bounded(1, 1, 64)
    supervised_share: float = bounded(1.0, 0, 1)


@dataclass(frozen=True)
class Task:
    """The ids of a prompt and of its answer, for the clip in `row`."""

    row: int
    prompt: list[int]
    answer: list[int]


@dataclass(frozen=True)
class Heard:
    """A clip for the teachers. Equal keys mean equal samples."""

    key: Hashable
    wave: Tensor
    sample_rate: int


class _Pupil(nn.Module):
    """A linear head on the latents. Its teacher stands behind a function, and so is not copied, sharded or saved."""

    def __init__(self, width: int, teacher: Teacher) -> None:
        super().__init__()
        self.head, self._teacher = nn.Linear(width, teacher.width), lambda: teacher
        self._kept: dict[Hashable, Tensor] = {}
        self._room = _KEPT_BYTES

    def lesson(self, clip: Heard, frames: int) -> Tensor:
        """The teacher's states in `frames` means. They cost more than a small codec's step, so the first are kept."""
        if clip.key in self._kept:
            return self._kept[clip.key].to(clip.wave.device)
        states = self._teacher().to(clip.wave.device)(clip.wave, clip.sample_rate)
        states = F.adaptive_avg_pool1d(states.T, frames).T
        if states.nbytes <= self._room:
            self._kept[clip.key], self._room = states.cpu(), self._room - states.nbytes
        return states


class FramePupil(_Pupil):
    def forward(self, latents: Sequence[Tensor], clips: Sequence[Heard]) -> Tensor:
        """For each clip, the sum over its frames of one minus the cosine to the teacher's states at our rate."""
        pairs = zip(latents, clips, strict=True)
        cosines = [F.cosine_similarity(self.head(own).float(), self.lesson(clip, len(own)), 1) for own, clip in pairs]
        return torch.stack([(1 - each).sum() for each in cosines])


class SpeakerPupil(_Pupil):
    def forward(self, latents: Sequence[Tensor], clips: Sequence[Heard]) -> Tensor:
        """For each clip, one minus the cosine of the two means."""
        ours = self.head(torch.stack([own.mean(0) for own in latents])).float()
        return 1 - F.cosine_similarity(ours, torch.cat([self.lesson(clip, 1) for clip in clips]), 1)


class Supervisor(nn.Module):
    """The semantic encoder, and the language model that reads its features."""

    def __init__(self, semantic: SemanticEncoder, backbone: Backbone, config: TeacherConfig) -> None:
        super().__init__()
        self.semantic, self.pooled = semantic, config.pooled_frames
        self.adapter = nn.Sequential(nn.LayerNorm(semantic.width), nn.Linear(semantic.width, backbone.width))
        self.scale = float(backbone.embed(torch.arange(min(1024, backbone.vocabulary_size))).detach().std())
        self.backbone = backbone if config.train_language_model else None
        frozen = None if self.backbone else backbone.requires_grad_(False).eval()
        self._frozen = lambda: frozen

    def forward(self, latents: Tensor, steps: Sequence[int], tasks: Sequence[Task]) -> Tensor:
        """The sum of the answers' cross-entropies. Without tasks, all weights still get a gradient, of zero."""
        backbone = self.backbone or self._frozen().to(latents.device)  # type: ignore[union-attr]
        features, inputs, lengths = self.semantic(latents), [], []
        places: list[int] = []
        heard = [features[task.row, : steps[task.row]] for task in tasks] or [features[0, :1]]
        pooled = [F.avg_pool1d(each.T, min(self.pooled, len(each)), ceil_mode=True).T for each in heard]
        embedded = (self.scale * self.adapter(torch.cat(pooled))).split([len(each) for each in pooled])
        for speech, task in zip(embedded, tasks or [Task(0, [0], [])], strict=True):
            text = backbone.embed(torch.tensor([*task.prompt, *task.answer[:-1]], device=latents.device))
            inputs += [speech.to(text.dtype), text]
            lengths.append(len(speech) + len(text))
            places += range(sum(lengths) - len(task.answer), sum(lengths))
        hidden = backbone(torch.cat(inputs), Packing(lengths, latents.device))
        answers = torch.tensor(
            [each for task in tasks for each in task.answer], dtype=torch.long, device=latents.device
        )
        return backbone.text_losses(hidden[places], answers).sum()
