"""A HoliTok that was trained with Vocable."""

from copy import deepcopy
from dataclasses import asdict

from vocable.layers.modules import unfilled
from vocable.tokenizers.checkpoints import assign, fingerprint, fitting, read_trained
from vocable.tokenizers.holitok.config import SavedHoliTok
from vocable.tokenizers.holitok.model import SEMANTIC, HoliTok
from vocable.tokenizers.holitok.semantic import SemanticEncoder


def load_trained_holitok(name: str, source: str) -> HoliTok:
    saved, weights = read_trained(source, SavedHoliTok)
    codec = {key: weight for key, weight in weights.items() if not key.startswith(SEMANTIC)}
    identity = fingerprint({"model": "holitok", **asdict(saved.codec)}, codec)
    with fitting(weights, f"The weights in {source} are not those of the HoliTok that it describes"):
        with unfilled():
            tokenizer, semantic = HoliTok(saved, name, identity), SemanticEncoder(saved.codec.width, saved.semantic)
        assign(tokenizer, {key: weights.pop(key) for key in tokenizer.state_dict()})
        if saved.has_semantic:
            assign(semantic, {key: weights.pop(SEMANTIC + key) for key in semantic.state_dict()})
            tokenizer.load_semantic = lambda: deepcopy(semantic)
    tokenizer.trained = True
    return tokenizer
