"""A run's settings: a preset or YAML file, then those of the model that it starts from, then overrides."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from vocable.configs import PRESETS
from vocable.data.augment import AugmentConfig
from vocable.errors import VocableError, unknown
from vocable.files import PathLike
from vocable.lm.config import ModelConfig
from vocable.lm.saved import Description, find_model
from vocable.pretrained.backbone import SCRATCH
from vocable.pretrained.lora import LoraConfig
from vocable.settings import bounded, choice, flatten, parse, read_yaml
from vocable.text import TextConfig, language_tag
from vocable.tokenizers.holitok.config import HoliTokSettings, SemanticSettings
from vocable.tokenizers.holitok.guides import TeacherConfig
from vocable.tokenizers.holitok.learning import HoliTokLosses
from vocable.tokenizers.past.config import PastSettings
from vocable.tokenizers.past.learning import LossConfig
from vocable.tokenizers.taste.config import TasteSettings
from vocable.training.config import TrainConfig
from vocable.training.run_folder import RunFolder

Layer = Mapping[str, Any]

# The settings, by how their keys begin, that leave the shapes and the meaning of a model's weights as they are.
FREE_AFTER_INIT = (
    *("tokenizer", "language", "max_seconds", "stop_weight", "layouts.", "voice."),
    *("speech.noise", "speech.offset", "speech.dropout", "speech.sample"),
    *("flow.draws", "flow.steps", "flow.temperature", "flow.solver", "flow.guidance", "flow.unconditioned"),
    *("flow.history_noise", "flow.window", "adapter.train", "ctc."),
    *("aligned.distillation", "aligned.text_weight", "aligned.speech_weight", "aligned.dialogues", "aligned.chat_"),
    *("gaussian.l1_", "gaussian.l2_"),
    *("gaussian.kl_", "gaussian.flux_", "gaussian.temperature", "codes.train_", "codes.temperature", "codes.top_k"),
)


@dataclass
class CorpusConfig:
    weights: list[float] = field(default_factory=list)
    valid_share: float = bounded(0.02, 0, 0.5)
    aligner: str | None = None
    augment: AugmentConfig = field(default_factory=AugmentConfig)

    def __post_init__(self) -> None:
        if not all(isinstance(weight, float) and 0 < weight < math.inf for weight in self.weights):
            raise VocableError(f"data.weights must be numbers above 0, not {self.weights}.")


@dataclass
class DataConfig(CorpusConfig):
    too_long: str = choice("refuse", "skip")
    shuffle_words: float = bounded(0.0, 0, 1)


@dataclass
class PartsConfig:
    """The runs whose weights single parts start from."""

    head: str | None = None
    adapter: str | None = None
    backbone: str | None = None


@dataclass
class RunConfig(ModelConfig):
    recipe: str = choice("lm", "past", "taste", "holitok")
    init: str | None = None
    parts: PartsConfig = field(default_factory=PartsConfig)
    tune: str = choice("full", "frozen", "lora")
    lora: LoraConfig = field(default_factory=LoraConfig)
    data: DataConfig = field(default_factory=DataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    @property
    def aligns(self) -> bool:
        return "interleaved" in self.layouts.trained

    @property
    def answers(self) -> bool:
        """Whether the run learns from its rows' answers."""
        return bool(self.layouts.qa or self.by_word)

    def check(self) -> None:
        super().check()
        if self.tune != "full" and self.backbone == SCRATCH and not (self.init or self.parts.backbone):
            raise VocableError(f"tune={self.tune} would leave the backbone random. Set backbone= or init=.")
        if self.init and self.parts.backbone:
            raise VocableError("init= brings a backbone of its own. Set parts.head and parts.adapter in its place.")
        if self.by_word and self.aligned.distillation and self.tune == "full":
            raise VocableError(
                "Distillation needs the backbone as it was, and tune=full changes that. "
                "Set tune=lora or aligned.distillation=0."
            )


@dataclass
class SkipConfig:
    """How often a crop goes without the connection around the transformer, or through it alone."""

    drop: float = bounded(0.3, 0, 1)
    alone: float = bounded(0.1, 0, 1)

    def __post_init__(self) -> None:
        if self.drop + self.alone > 1:
            raise VocableError("skip.drop and skip.alone are chances, and must not add up to more than 1.")


@dataclass
class CodecRunConfig:
    recipe: str = choice("past")
    language: str | None = None
    init: str | None = None
    dropout: float = bounded(0.1, 0, 0.9)
    codec: PastSettings = field(default_factory=PastSettings)
    skip: SkipConfig = field(default_factory=SkipConfig)
    losses: LossConfig = field(default_factory=LossConfig)
    data: CorpusConfig = field(default_factory=CorpusConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    @property
    def aligns(self) -> bool:
        return bool(self.losses.characters)


@dataclass
class StageSteps:
    """The steps of TASTE's first two stages. The quantised one takes the rest."""

    text: int = bounded(1000, 1)
    continuous: int = bounded(1000, 1)


@dataclass
class WithholdConfig:
    """The chances that the decoder goes without a word's code, without all of a clip's, or without some levels."""

    words: float = bounded(0.1, 0, 1)
    clips: float = bounded(0.1, 0, 1)
    levels: float = bounded(1.0, 0, 1)


@dataclass
class TasteRunConfig:
    recipe: str = choice("taste")
    language: str | None = None
    taste: TasteSettings = field(default_factory=TasteSettings)
    text: TextConfig = field(default_factory=TextConfig)
    stages: StageSteps = field(default_factory=StageSteps)
    withhold: WithholdConfig = field(default_factory=WithholdConfig)
    data: CorpusConfig = field(default_factory=CorpusConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    aligns = False  # The store of features has the times.

    def __post_init__(self) -> None:
        if self.train.steps <= (before := self.stages.text + self.stages.continuous):
            raise VocableError(f"train.steps must be over {before}, the sum of stages.text and stages.continuous.")


@dataclass
class HoliTokStages:
    """The steps of HoliTok's first two stages. The joint one takes the rest."""

    autoencoder: int = bounded(0, 0)
    bottleneck: int = bounded(0, 0)


@dataclass
class HoliTokRunConfig:
    recipe: str = choice("holitok")
    language: str | None = None
    init: str | None = None
    crop_seconds: float = bounded(9.6, 0.1, 600)
    clip_seconds: float = bounded(30.0, 0.1, 600)
    codec: HoliTokSettings = field(default_factory=HoliTokSettings)
    semantic: SemanticSettings = field(default_factory=SemanticSettings)
    teachers: TeacherConfig = field(default_factory=TeacherConfig)
    stages: HoliTokStages = field(default_factory=HoliTokStages)
    losses: HoliTokLosses = field(default_factory=HoliTokLosses)
    data: CorpusConfig = field(default_factory=CorpusConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    aligns = False

    def __post_init__(self) -> None:
        if self.stage_steps[-1] < 0:
            raise VocableError(
                f"train.steps must be at least {sum(self.stage_steps[:2])}, "
                "the sum of stages.autoencoder and stages.bottleneck."
            )

    @property
    def stage_steps(self) -> tuple[int, int, int]:
        first, second = self.stages.autoencoder, self.stages.bottleneck
        return first, second, self.train.steps - first - second


AnyRunConfig = RunConfig | CodecRunConfig | TasteRunConfig | HoliTokRunConfig
_TOKENIZER_CONFIGS: dict[str, type[AnyRunConfig]] = {
    "past": CodecRunConfig,
    "taste": TasteRunConfig,
    "holitok": HoliTokRunConfig,
}


def load_config(
    name: PathLike, overrides: Mapping[str, Any] | None = None, run: RunFolder | None = None
) -> AnyRunConfig:
    """A file may start from a preset by naming it under `preset`. A `run` under way stands in for its own parent."""
    path = Path(name)
    if str(name) in PRESETS or not (path.is_file() or path.suffix):
        presets, own = _preset(str(name)), {}
    elif not path.is_file():
        raise VocableError(f"There is no settings file {path}. Give a YAML file or a preset: {', '.join(PRESETS)}.")
    else:
        *presets, own = _layers(path)
    layers = [*presets, own, overrides or {}]
    recipes = [value for layer in layers for key, value in layer.items() if key.strip().lower() == "recipe"]
    recipe = parse(RunConfig, *({"recipe": each} for each in recipes)).recipe
    if run and run.under_way and (before := run.read_settings().get("recipe", "lm")) != recipe:
        raise VocableError(f"The run in {run.path} began with recipe={before}, not {recipe}. Choose another --out.")
    config = _model_config(presets, layers[-2:], run) if recipe == "lm" else parse(_TOKENIZER_CONFIGS[recipe], *layers)
    config.language = config.language and language_tag(config.language)
    return config


def _model_config(presets: Sequence[Layer], own: Sequence[Layer], run: RunFolder | None) -> RunConfig:
    config = parse(RunConfig, *presets, *own)
    if config.init:
        parent = Description.read(run.path) if run and run.under_way else find_model(config.init)
        config = parse(RunConfig, *presets, asdict(parent.config), *own)
        _check_inherited(config, parent.config)
    config.check()
    return config


def _check_inherited(config: RunConfig, parent: ModelConfig) -> None:
    given = flatten(asdict(config))
    for key, value in flatten(asdict(parent)).items():
        if given[key] != value and not key.startswith(FREE_AFTER_INIT):
            raise VocableError(f"{config.init} has {key}={value}, and its weights need that. Leave {key} out.")
    if bool(config.ctc.weight) != bool(parent.ctc.weight):
        raise VocableError(
            f"{config.init} has ctc.weight={parent.ctc.weight:g}, and its weights need that. Leave it out."
        )
    if config.speech.patch_ms and bool(config.layouts.interleaved) != bool(parent.layouts.interleaved):
        raise VocableError(f"layouts.interleaved would change the patches of {config.init}. Leave it out.")
    if config.by_word != parent.by_word:
        raise VocableError(f"{config.init} has layouts.aligned={parent.layouts.aligned:g}. Leave the layouts out.")


def _preset(name: str) -> list[dict[str, Any]]:
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return _layers(PRESETS[name])


def _layers(path: Path) -> list[dict[str, Any]]:
    values = {str(key).lower(): value for key, value in read_yaml(path).items()}
    return [*(_preset(str(values.pop("preset"))) if "preset" in values else []), values]
