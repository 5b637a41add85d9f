"""Starting parts of a model from other runs, such as the DiT from one that only speaks."""

from dataclasses import asdict

import torch

from vocable.errors import VocableError
from vocable.lm.model import SpeechLM
from vocable.lm.saved import Trained, find_model
from vocable.pipelines.config import FREE_AFTER_INIT, RunConfig
from vocable.settings import flatten
from vocable.tokenizers import Tokenizer

# Each part's modules, and the settings that give their weights a meaning, by how the keys begin.
_MODULES = {
    "head": ("head",),
    "adapter": ("adapter",),
    "backbone": ("backbone", "markers", "counts", "stop", "ctc", "fusion", "hints"),
}
_SETTINGS = {
    "head": ("head", "{head}.", "speech."),
    "adapter": ("adapter.", "speech."),
    "backbone": ("backbone", "scratch.", "text."),
}


def load_donors(config: RunConfig, tokenizer: Tokenizer) -> dict[str, Trained]:
    """The model that each part is to come from."""
    ours, names = flatten(asdict(config)), {part: name for part, name in asdict(config.parts).items() if name}
    if config.head == "codes" and config.parts.adapter not in (None, config.parts.head):
        raise VocableError(f"An adapter of codes reads its own head's vectors. Set parts.head={config.parts.adapter}.")
    for part, name in names.items():
        bound = tuple(key.format(head=config.head) for key in _SETTINGS[part])
        for key, value in flatten(asdict(find_model(name).config)).items():
            if key.startswith(bound) and not key.startswith(FREE_AFTER_INIT) and ours[key] != value:
                raise VocableError(f"The {part} of {name} needs {key}={value}, not {ours[key]}. Set that.")
    models = {name: find_model(name).load(tokenizer) for name in set(names.values())}
    return {part: models[name] for part, name in names.items()}


def take_parts(model: SpeechLM, donors: dict[str, Trained], config: RunConfig) -> None:
    """A head or an adapter brings the latent statistics with which it learnt."""
    settled = config.init
    for part, donor in donors.items():
        name, theirs = getattr(config.parts, part), donor.model
        try:
            if part != "backbone":
                if settled and not torch.equal(model.space.project, theirs.space.project):
                    raise VocableError(
                        f"{name} and {settled} scale their latents differently. Take the {part} from {settled}."
                    )
                model.space.load_state_dict(theirs.space.state_dict())
                settled = settled or name
            for module in _MODULES[part]:
                if getattr(model, module, None) and getattr(theirs, module, None):
                    model.get_submodule(module).load_state_dict(theirs.get_submodule(module).state_dict())
        except RuntimeError as error:
            raise VocableError(
                f"The {part} of {name} does not fit this model: its backbone, vocabulary or patches have another size. "
                "Use the backbone and the speaking layout of that run."
            ) from error
