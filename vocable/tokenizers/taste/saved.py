"""A trained TASTE as a folder. Its Whisper and a published vocoder are found again by name."""

import shutil
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from vocable.errors import VocableError
from vocable.files import atomic
from vocable.text import Vocabulary, load_vocabulary
from vocable.tokenizers.base import Tokenizer
from vocable.tokenizers.checkpoints import fetch_folder, fingerprint, fitting, read_trained, save_trained
from vocable.tokenizers.taste.config import SavedTaste, TasteSettings
from vocable.tokenizers.taste.listener import Listener
from vocable.tokenizers.taste.model import Taste
from vocable.tokenizers.taste.network import TasteNetwork

VOCABULARY = "vocabulary"
VOCODER = "vocoder"
# At their defaults these are no part of a fingerprint, so that tokens made before they existed still decode.
_LATER_SETTINGS = ("aggregator", "unit_length"), ("units", "positions"), ("units", "input_width")


def save_taste(
    folder: Path, saved: SavedTaste, network: TasteNetwork, vocabulary: Vocabulary, vocoder: Tokenizer
) -> None:
    if not (folder / VOCABULARY).exists():  # These two never change.
        shutil.rmtree(folder / VOCODER, ignore_errors=True)
        vocoder.pack(folder / VOCODER)
        with atomic(folder / VOCABULARY) as scratch:
            vocabulary.save(scratch)
    save_trained(folder, "taste", saved, network.state_dict())


def load_taste(name: str, source: str, load_vocoder: Callable[[str], Tokenizer]) -> Taste:
    folder = fetch_folder(source, VOCABULARY, VOCODER)
    saved, weights = read_trained(str(folder), SavedTaste)
    settings, vocabulary = saved.taste, load_vocabulary(folder / VOCABULARY)
    listener = Listener(settings.whisper, settings.aggregator.shallow_layer)
    vocoder = load_vocoder(str(folder / VOCODER) if (folder / VOCODER).is_dir() else settings.vocoder)
    for part, expected in ((listener, saved.whisper_fingerprint), (vocoder, saved.vocoder_fingerprint)):
        if part.fingerprint != expected:
            raise VocableError(
                f"{name} was trained with other weights of '{part.name}'. Name those in its config.json."
            )
    # Where its parts are found is not part of what it is.
    own: dict[str, Any]
    own, defaults = asdict(settings) | {"whisper": None, "vocoder": None}, asdict(TasteSettings())
    for group, key in _LATER_SETTINGS:
        if own[group][key] == defaults[group][key]:
            del own[group][key]
    identity = fingerprint({"model": "taste", **asdict(saved), "taste": own, "aligner": None}, weights)
    with fitting(weights, f"The weights in {source} are not those of the TASTE that it describes"):
        with torch.random.fork_rng(devices=[]):
            network = TasteNetwork(settings, listener, vocabulary.size, vocoder)
        network.load_state_dict({key: weights.pop(key) for key in network.state_dict()})
    return Taste(name, identity, saved, network, listener, vocoder, vocabulary)
