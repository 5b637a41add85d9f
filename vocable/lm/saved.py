"""A trained model as a folder: weights, settings and vocabulary, and no code."""

import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from safetensors.torch import load_model, save_file

from vocable.errors import VocableError
from vocable.files import PathLike, atomic, versioned_json, write_json
from vocable.hub import fetching
from vocable.lm.config import ModelConfig
from vocable.lm.model import SpeechLM
from vocable.pretrained.backbone import Backbone
from vocable.pretrained.lora import merged_weights
from vocable.settings import parse
from vocable.text import Vocabulary, load_vocabulary
from vocable.tokenizers import Tokenizer, load_tokenizer
from vocable.tokenizers.taste.release import is_release

FORMAT = 1
DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"
VOCABULARY = "vocabulary"
TOKENIZER = "tokenizer"


@dataclass(frozen=True)
class CorpusFacts:
    """What a model's users need to know of the data that it saw."""

    languages: list[str]  # the commonest first
    steps_per_id: float
    takes_voice: bool
    untaught: list[str] = field(default_factory=list)  # layouts with a weight, but without a row to learn from
    speaks_answers: bool = False  # whether `qa` saw any recorded answers
    voice: list[float] | None = None  # for a tokenizer with speaker vectors, that of the commonest speaker
    longest_seconds: float | None = None
    usual_seconds: float | None = None  # Half of the speech was in recordings at most this long.
    styles: list[str] = field(default_factory=list)  # the commonest descriptions of how to speak

    def taught(self, config: ModelConfig) -> set[str]:
        """The layouts that a model of `config` has learnt from it."""
        return config.layouts.trained.keys() - self.untaught


@dataclass(frozen=True)
class Description:
    """All of a saved model but its weights and vocabulary."""

    folder: Path
    config: ModelConfig
    corpus: CorpusFacts
    fingerprint: str
    backbone: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Description":
        with versioned_json(folder / DESCRIPTION, FORMAT) as saved:
            config, corpus = parse(ModelConfig, saved["settings"]), CorpusFacts(**saved["corpus"])
            return cls(folder, config, corpus, saved["fingerprint"], saved["backbone"])

    def load_tokenizer(self, device: str | torch.device | None, precision: str = "fp32") -> Tokenizer:
        """The copy that travels with the model, if there is one, under the name of its original."""
        if not (self.folder / TOKENIZER).is_dir():
            return load_tokenizer(self.config.tokenizer, device, precision)
        tokenizer = load_tokenizer(self.folder / TOKENIZER, device, precision)
        tokenizer.name = self.config.tokenizer
        return tokenizer

    def build(self, tokenizer: Tokenizer, config: ModelConfig | None = None) -> "Trained":
        """The model on the CPU, with weights that have yet to be loaded. A `config` given must have the same shapes."""
        if tokenizer.fingerprint != self.fingerprint:
            raise VocableError(
                f"The model {self.folder} was trained on other weights of the tokenizer '{self.config.tokenizer}'. "
                f"Set 'tokenizer' in {self.folder / DESCRIPTION} to a folder with the original ones."
            )
        with torch.random.fork_rng(devices=[]):
            model = SpeechLM(config or self.config, Backbone.from_description(self.backbone), tokenizer)
        return Trained(model, load_vocabulary(self.folder / VOCABULARY), self.corpus)

    def load(self, tokenizer: Tokenizer, config: ModelConfig | None = None, precision: str = "fp32") -> "Trained":
        """`precision` is the one that it will be tuned to, which a loader may use to hold less in memory."""
        trained, path = self.build(tokenizer, config), self.folder / WEIGHTS
        try:
            load_model(trained.model, path)
        except (OSError, SafetensorError, RuntimeError) as error:
            cause = str(error).strip().splitlines()[-1].strip()
            raise VocableError(f"{path} is missing or damaged ({cause}). Restore it.") from error
        return trained


@dataclass(frozen=True)
class Trained:
    model: SpeechLM
    vocabulary: Vocabulary
    corpus: CorpusFacts
    text_model: Callable[[], Backbone] | None = None  # the backbone before training, if not the one of its name

    def describe(self, folder: Path) -> None:
        """Write all but the weights, which is what stays the same while a model trains."""
        for part in (VOCABULARY, TOKENIZER):
            shutil.rmtree(folder / part, ignore_errors=True)
        self.model.space.tokenizer.pack(folder / TOKENIZER)
        with atomic(folder / VOCABULARY) as scratch:
            self.vocabulary.save(scratch)
        names = [each.name for each in fields(ModelConfig)]
        description = {
            "format": FORMAT,
            "fingerprint": self.model.space.tokenizer.fingerprint,
            "settings": {name: value for name, value in asdict(self.model.config).items() if name in names},
            "corpus": asdict(self.corpus),
            "backbone": self.model.backbone.describe(),
        }
        write_json(folder / DESCRIPTION, description)

    def save(self, folder: Path) -> None:
        if not (folder / DESCRIPTION).exists():
            self.describe(folder)
        with atomic(folder / WEIGHTS) as scratch:
            save_file(merged_weights(self.model), scratch)


def find_model(name: PathLike) -> Description:
    """The model in a run folder, in a copy of its files, or under a Hub id."""
    name, folder = str(name), Path(name)
    if not folder.is_dir() and (name.count("/") != 1 or name.startswith(("/", ".")) or folder.parent.is_dir()):
        raise VocableError(f"There is no model folder {name}. Give a run folder or a Hub id.")
    if not (folder / DESCRIPTION).is_file() and is_release(name):
        from vocable.lm.released import Released  # which imports this

        return Released.find(name)
    if not folder.is_dir():
        with fetching("model", name):
            parts = [DESCRIPTION, WEIGHTS, f"{VOCABULARY}/*", f"{TOKENIZER}/*"]
            folder = Path(snapshot_download(name, allow_patterns=parts))
    if not (folder / DESCRIPTION).is_file() and (folder / "config.json").is_file():
        raise VocableError(f"{folder} holds a tokenizer or a backbone, not a Vocable model. Train a model on it.")
    if not (folder / DESCRIPTION).is_file():
        raise VocableError(f"{folder} holds no trained model. Give a run folder that has reached a checkpoint.")
    if not (folder / WEIGHTS).is_file():
        raise VocableError(f"{folder / WEIGHTS} is missing. A run writes it at its first checkpoint.")
    return Description.read(folder)
