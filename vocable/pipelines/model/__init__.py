"""`load`: a trained model as its users see it."""

from vocable.files import PathLike
from vocable.lm.saved import Trained, find_model
from vocable.pipelines.model.base import Clip, Model
from vocable.pipelines.model.frames import FrameModel
from vocable.pipelines.model.words import WordModel

__all__ = ["Clip", "Model", "WordModel", "load", "wrap"]


def load(model: PathLike, device: str | None = None, precision: str = "fp32") -> Model:
    """Load a run folder, a copy of its model files, or a Hub id."""
    saved = find_model(model)
    return wrap(saved.load(saved.load_tokenizer(device, precision)), precision)


def wrap(trained: Trained, precision: str = "fp32") -> Model:
    return (WordModel if trained.model.config.by_word else FrameModel)(trained, precision)
