"""The recipe that trains HoliTok on a store of samples: three stages, each with the critics' update and the codec's."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from vocable.audio import Audio
from vocable.data.crops import read_crop
from vocable.data.example import Example
from vocable.data.sampling import Pick, Sampler, one_pass
from vocable.errors import VocableError
from vocable.noise import keyed, seeded
from vocable.pipelines.codec_recipe import rebuilt_openings
from vocable.pipelines.config import HoliTokRunConfig
from vocable.pipelines.run_data import RunData
from vocable.pretrained.backbone import Backbone
from vocable.pretrained.teachers import Teacher
from vocable.progress import log
from vocable.ranks import Ranks
from vocable.text.backbone import BackboneVocabulary
from vocable.tokenizers import Tokenizer, load_tokenizer
from vocable.tokenizers.checkpoints import save_trained
from vocable.tokenizers.holitok.config import SavedHoliTok
from vocable.tokenizers.holitok.guides import PROMPTS, FramePupil, SpeakerPupil, Supervisor, Task
from vocable.tokenizers.holitok.learning import JOINT, STAGES, Clips, HoliTokLearning
from vocable.tokenizers.holitok.model import HoliTok
from vocable.tokenizers.holitok.semantic import SemanticEncoder
from vocable.tokenizers.holitok.start import start_afresh
from vocable.tokenizers.waveform import waveform_name
from vocable.training.recipe import Stage, Update
from vocable.training.run_folder import RunFolder


@dataclass(frozen=True)
class HoliTokStart:
    config: HoliTokRunConfig

    def tokenizer(self, folder: RunFolder, device: torch.device) -> Tokenizer:
        """The one whose stores are trained on."""
        return load_tokenizer(waveform_name(self.config.codec.sample_rate), device)

    def check(self, corpora: Sequence[Path]) -> None:
        _guides(self.config, _parent(self.config))

    def recipe(
        self, tokenizer: Tokenizer, data: RunData, folder: RunFolder, resumed: bool, ranks: Ranks
    ) -> "HoliTokRecipe":
        return ranks.each(lambda: HoliTokRecipe(self.config, data, None if resumed else _parent(self.config)))


class HoliTokRecipe:
    def __init__(self, config: HoliTokRunConfig, data: RunData, parent: HoliTok | None) -> None:
        """It writes nothing, and gives the same on every rank."""
        self.data, self._config, train = data, config, config.train
        with seeded(torch.device("cpu"), train.seed):
            codec = HoliTok(SavedHoliTok(config.codec))
            if parent:
                codec.load_state_dict(parent.state_dict())
            else:
                start_afresh(codec)
            self.module = HoliTokLearning(codec, config.losses, _guides(config, parent), new=not config.init)
        self._hop, self._rate = codec.hop, codec.spec.sample_rate
        self._crop = math.ceil(config.crop_seconds * self._rate / self._hop - 1e-9)
        supervised = "supervision" in self.module.codec.guides
        self._vocabulary = BackboneVocabulary("keep", config.teachers.language_model) if supervised else None

        updates = [Update(HoliTokLearning.critic_losses, "critics")] if self.module.critics else []
        updates.append(Update(HoliTokLearning.codec_losses, "codec"))
        self.stages = [
            Stage(steps, updates, [f"codec.{part}" for part in self.module.codec.frozen(name)], name)
            for name, steps in zip(STAGES, config.stage_steps, strict=True)
            if steps
        ]
        seconds = self._crop * self._hop / self._rate
        self.sampler = Sampler(data.training, config.data.weights, train.batch_seconds, train.seed, seconds)
        self.validation = one_pass(data.validation, train.batch_seconds, seconds)
        log.info(
            "Training a codec of %.1fM parameters on %.2f hours.",
            sum(parameter.numel() for parameter in codec.parameters()) / 1e6,
            sum(subset.originals.seconds for subset in data.training) / 3600,
        )

    def batch(self, picks: Sequence[Pick], step: int | None, stage: int) -> Clips:
        """The third stage reads whole clips, which its guides need, and rebuilds a crop of each.

        A rank without any still runs the model, on a row of nothing.
        """
        name, hop, crop = str(self.stages[stage].name), self._hop, self._crop
        most = max(crop, int(self._config.clip_seconds * self._rate) // hop) if name == JOINT else crop
        pieces, starts, noises, tasks = [], [], [], []
        keys: list[Hashable] = []
        for row, pick in enumerate(picks):
            store = self.data.store_of(pick, step)
            rng = keyed(self._config.train.seed, step, store.keys[pick.row], pick.source, pick.draw)
            spare = round(float(store.seconds[pick.row]) * self._rate) - most * hop
            first, sign = int(rng.integers(max(0, spare) + 1)), float(rng.choice([-1, 1]))
            if name == JOINT:  # Long recordings are cut at fixed places, so that what the teachers say can be kept.
                first, sign = (
                    min(max(0, spare), most * hop * int(rng.integers(-(-max(0, spare) // (most * hop)) + 1))),
                    1,
                )
            # The frame after a crop is read too, as it holds the crop's last sound.
            example, piece = read_crop(store, pick.row, first, most * hop + 1)
            pieces.append(sign * piece)
            keys.append((bool(step), pick.source, pick.row, first))
            starts.append(int(rng.integers(max(0, min(most, -(-len(piece) // hop)) - crop) + 1)))
            noises.append(rng.standard_normal((most + 1, self._config.codec.width), np.float32))
            tasks += self._tasks(row, example, rng) if name == JOINT and spare <= 0 else []
        lengths = [min(len(piece), most * hop) for piece in pieces] or [0]
        steps = [-(-length // hop) + bool(length) for length in lengths]
        frames = max(crop + 1, *steps)
        wave, noise = torch.zeros(len(steps), frames * hop), torch.zeros(len(steps), frames, self._config.codec.width)
        for row, piece in enumerate(pieces):
            wave[row, : len(piece)], noise[row] = piece, torch.from_numpy(noises[row][:frames])
        counts = {"crops": len(picks), "steps": sum(steps), "frames": sum(steps) - len(picks)}
        counts["answers"] = sum(len(task.answer) for task in tasks)
        return Clips(
            name, wave, lengths, steps, torch.tensor(starts or [0]), crop, noise, tasks, keys or [None], dict(counts)
        )

    def measure(self, module: HoliTokLearning, batch: Clips, totals: Mapping[str, float]) -> dict[str, Tensor]:
        """The stage's own losses, without the critics'."""
        terms = module.codec_losses(batch, totals, judged=False)
        return {"loss": torch.stack(list(terms.values())).sum(), **terms}

    def export(self, folder: Path, stage: int) -> None:
        config, semantic = self._config, self._vocabulary is not None and self.stages[stage].name == JOINT
        saved = SavedHoliTok(config.codec, config.semantic, semantic)
        save_trained(folder, "holitok", saved, self.module.codec.weights(semantic))

    def samples(self, folder: Path, count: int) -> list[Audio]:
        return rebuilt_openings(self.data, folder, count)

    def _tasks(self, row: int, example: Example, rng: np.random.Generator) -> list[Task]:
        """One of those that the example has an answer to."""
        answers = {name: text for name, text in ({"text": example.text} | dict(example.labels)).items() if text}
        if not (self._vocabulary and answers and rng.random() < self._config.teachers.supervised_share):
            return []
        name, vocabulary = list(answers)[rng.integers(len(answers))], self._vocabulary
        answer = [*vocabulary.exact_ids(f" {answers[name]}"), vocabulary.end_id]
        return [Task(row, vocabulary.exact_ids(PROMPTS[name]), answer)]


def _guides(config: HoliTokRunConfig, parent: HoliTok | None) -> dict[str, nn.Module]:
    """Those whose losses have a weight. A run without a third stage fetches none."""
    teachers, losses, width = config.teachers, config.losses, config.codec.width
    guides: dict[str, nn.Module] = {}
    if not config.stage_steps[-1]:
        return guides
    if losses.frames:
        guides["frames"] = FramePupil(width, Teacher(teachers.frames, "frame teacher", teachers.frame_layer))
    if losses.speaker:
        guides["speaker"] = SpeakerPupil(width, Teacher(teachers.speaker, "speaker teacher", teachers.speaker_layer))
    if losses.supervision:
        semantic = SemanticEncoder(width, config.semantic)
        if parent and parent.spec.semantic:
            _check_same("semantic", (inherited := parent.semantic_encoder()).settings, config.semantic, config.init)
            semantic.load_state_dict(inherited.state_dict())
        guides["supervision"] = Supervisor(semantic, Backbone.from_pretrained(teachers.language_model, None), teachers)
    return guides


def _parent(config: HoliTokRunConfig) -> HoliTok | None:
    if not config.init:
        return None
    parent = load_tokenizer(config.init, "cpu")
    if not isinstance(parent, HoliTok):
        raise VocableError(f"{config.init} is not a HoliTok. Set init to 'holitok-base' or to a HoliTok's run.")
    _check_same("codec", parent.saved.codec, config.codec, config.init)
    return parent


def _check_same(group: str, theirs: object, ours: object, init: str | None) -> None:
    for key, value in vars(theirs).items():
        if (own := getattr(ours, key)) != value:
            raise VocableError(f"{init} has {group}.{key}={value}, not {own}. Use the {group} settings that it has.")
