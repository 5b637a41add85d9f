"""`load`: a trained model as its users see it."""

from vocable.devices import has_bf16, pick_device
from vocable.errors import VocableError, unknown
from vocable.files import PathLike
from vocable.lm.saved import Trained, find_model
from vocable.lm.tuning import WEIGHT_PRECISIONS, Compile
from vocable.pipelines.model.base import Model
from vocable.pipelines.model.clips import Clip
from vocable.pipelines.model.frames import FrameModel
from vocable.pipelines.model.words import WordModel

__all__ = ["Clip", "Model", "WordModel", "load", "wrap"]


def load(model: PathLike, device: str | None = None, precision: str = "fp32", compile: Compile = True) -> Model:
    """Load a run folder, a copy of its model files, or a Hub id.

    Kernels are compiled on first use, and kept on disk. With `compile="cached"` none is compiled, and with `False` the
    plain path runs.
    """
    if precision not in WEIGHT_PRECISIONS:
        raise unknown("precision", precision, WEIGHT_PRECISIONS)
    if compile not in (True, False, "cached"):
        raise VocableError(f"compile must be True, False or 'cached', not {compile!r}.")
    saved, where = find_model(model), pick_device(device)
    decoder = "bf16" if precision != "fp32" and has_bf16(where) else "fp32"
    return wrap(saved.load(saved.load_tokenizer(where, decoder), precision=precision), precision, compile)


def wrap(trained: Trained, precision: str = "fp32", compile: Compile = False) -> Model:
    """`trained` can no longer be trained afterwards."""
    return (WordModel if trained.model.config.by_word else FrameModel)(trained, precision, compile)
