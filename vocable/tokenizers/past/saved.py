"""A PAST that was trained with Vocable: building one from its settings, and loading one."""

from dataclasses import asdict

from vocable.layers.modules import unfilled
from vocable.tokenizers.checkpoints import assign, fingerprint, fitting, read_trained
from vocable.tokenizers.past.config import PastSettings
from vocable.tokenizers.past.model import Past, StreamingPast, WholeClipPast
from vocable.tokenizers.past.transformer import CausalTransformer, Transformer


def build_past(settings: PastSettings, name: str = "", identity: str = "") -> Past:
    """With random weights."""
    sizes = settings.width, settings.transformer
    if settings.streams:
        return StreamingPast(settings.config, CausalTransformer(*sizes), name, identity)
    return WholeClipPast(settings.config, Transformer(*sizes, filler=False), name, identity)


def load_trained_past(name: str, source: str) -> Past:
    settings, weights = read_trained(source, PastSettings)
    identity = fingerprint({"model": "past", **asdict(settings)}, weights)
    with fitting(weights, f"The weights in {source} are not those of the PAST that it describes"):
        with unfilled():
            past = build_past(settings, name, identity)
        assign(past, {key: weights.pop(key) for key in past.state_dict()})
    past.settings = settings
    return past
