"""A trained model as a folder: weights, settings and vocabulary, and no code."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_model, save_model

from vocable.errors import VocableError
from vocable.files import atomic, versioned_json, write_json
from vocable.lm.config import ModelConfig
from vocable.lm.model import SpeechLM
from vocable.pretrained.backbone import Backbone
from vocable.settings import parse
from vocable.text import Vocabulary, load_vocabulary
from vocable.tokenizers import load_tokenizer

FORMAT = 1
DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"
VOCABULARY = "vocabulary"


@dataclass(frozen=True)
class CorpusFacts:
    """What a model's users need to know of the data that it saw."""

    languages: list[str]  # the commonest first
    steps_per_id: float
    takes_voice: bool


@dataclass(frozen=True)
class Trained:
    model: SpeechLM
    vocabulary: Vocabulary
    corpus: CorpusFacts

    def save(self, folder: Path) -> None:
        """Write the weights and their description into `folder`, beside the vocabulary."""
        config = self.model.config
        with atomic(folder / WEIGHTS) as scratch:
            save_model(self.model, str(scratch))
        names = [field.name for field in fields(ModelConfig)]
        description = {
            "format": FORMAT,
            "fingerprint": self.model.space.tokenizer.fingerprint,
            "settings": {name: value for name, value in asdict(config).items() if name in names},
            "corpus": asdict(self.corpus),
            "backbone": self.model.backbone.describe(),
        }
        write_json(folder / DESCRIPTION, description)

    @classmethod
    def load(cls, folder: Path, device: torch.device, precision: str = "fp32") -> "Trained":
        if not (folder / DESCRIPTION).is_file():
            raise VocableError(f"{folder} holds no trained model. Give a run folder that has reached a checkpoint.")
        with versioned_json(folder / DESCRIPTION, FORMAT) as description:
            config, corpus = parse(ModelConfig, description["settings"]), CorpusFacts(**description["corpus"])
            fingerprint, backbone = description["fingerprint"], description["backbone"]
        tokenizer = load_tokenizer(config.tokenizer, device, precision)
        if tokenizer.fingerprint != fingerprint:
            raise VocableError(
                f"The model {folder} was trained on other weights of the tokenizer '{config.tokenizer}'. "
                f"Set 'tokenizer' in {folder / DESCRIPTION} to a folder with the original ones."
            )
        with torch.random.fork_rng(devices=[]):
            model = SpeechLM(config, Backbone.from_description(backbone), tokenizer)
        try:
            load_model(model, folder / WEIGHTS)
        except (OSError, SafetensorError, RuntimeError) as error:
            cause = str(error).strip().splitlines()[-1].strip()
            raise VocableError(f"{folder / WEIGHTS} is missing or damaged ({cause}). Restore it.") from error
        return cls(model.to(device).eval(), load_vocabulary(folder / VOCABULARY), corpus)
