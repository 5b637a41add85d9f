"""Others' models that judge sound: whose voice it is, its emotion, its quality and its timing."""

import contextlib
import io
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoFeatureExtractor, AutoModelForAudioClassification, AutoModelForAudioXVector

from vocable.audio import Audio
from vocable.errors import VocableError, import_extra, unknown
from vocable.hub import fetching
from vocable.pretrained.aligner import Aligner, load_aligner
from vocable.pretrained.listening import inference, over_padded, split_at_pauses
from vocable.pretrained.loading import load_model
from vocable.unscorable import Unscorable

DISTILL_MOS, VISQOL = "distillmos", "visqol-python"

_RATE = 16000


class _Embedder:
    def __init__(self, kind: Any, role: str, name: str, device: torch.device) -> None:
        with fetching(role, name):
            self._extractor = AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        self._model = load_model(kind, role, name, device)

    def __call__(self, audio: Audio) -> Tensor:
        rate = self._extractor.sampling_rate

        def embed(wave: Tensor) -> Tensor:
            wave = F.pad(wave, (0, max(0, rate // 2 - len(wave))))  # Its convolutions need that much.
            inputs = self._extractor(wave.numpy(), sampling_rate=rate, return_tensors="pt")
            return F.normalize(self._vector(inputs.to(self._model.device))[0], dim=0)

        return _over_windows(embed, audio.mono(rate), rate, self._model.device)

    def _vector(self, inputs: Any) -> Tensor:
        return self._model(**inputs).embeddings


class SpeakerJudge(_Embedder):
    """The x-vector of a `transformers` model for speaker verification."""

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(AutoModelForAudioXVector, "speaker judge", name, device)


class EmotionJudge(_Embedder):
    """What the last layer of a `transformers` audio classifier reads."""

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(AutoModelForAudioClassification, "emotion judge", name, device)
        if not hasattr(self._model, "classifier"):
            raise VocableError(f"The emotion judge '{name}' has no layer named 'classifier'. Give another.")
        self._model.classifier = torch.nn.Identity()

    def _vector(self, inputs: Any) -> Tensor:
        return self._model(**inputs).logits


class MosJudge:
    """Distill-MOS, by Stahl and Gamper: the mean opinion score that listeners would give, from 1 to 5."""

    def __init__(self, name: str, device: torch.device) -> None:
        if name != DISTILL_MOS:
            raise unknown("MOS judge", name, [DISTILL_MOS, "none", "py:module.Class"])
        library = import_extra("distillmos", "eval", "The predicted MOS")
        with contextlib.redirect_stdout(io.StringIO()), torch.random.fork_rng(devices=[]):
            self._model, self._device = library.ConvTransformerSQAModel().to(device).eval(), device
        # It pads every clip to 7.68 s.
        convolutions = self._model.cnn.to(memory_format=torch.channels_last)
        convolutions.forward = partial(over_padded, convolutions.forward, stride=320, reach=5)

    def __call__(self, audio: Audio) -> float:
        return float(
            _over_windows(lambda wave: self._model(wave[None].to(self._device)), audio.mono(_RATE), _RATE, self._device)
        )


class VisqolJudge:
    """ViSQOL 3 in its speech mode, with the lattice model that is its default."""

    def __init__(self, name: str, device: torch.device) -> None:
        if name != VISQOL:
            raise unknown("ViSQOL judge", name, [VISQOL, "none", "py:module.Class"])
        import_extra("ai_edge_litert", "eval", "ViSQOL")
        # Its import would choose a pool for all of Numba that two threads cannot share.
        with mock.patch.dict(os.environ, NUMBA_THREADING_LAYER=os.environ.get("NUMBA_THREADING_LAYER", "default")):
            self._api = import_extra("visqol", "eval", "ViSQOL").VisqolApi()
            self._api.create(mode="speech", use_lattice_model=True)

    def __call__(self, reference: Audio, estimate: Audio) -> float:
        waves, threads = [each.mono(_RATE).double().numpy() for each in (reference, estimate)], torch.get_num_threads()
        try:
            return float(self._api.measure_from_arrays(*waves, sample_rate=_RATE).moslqo)
        except ValueError as error:
            raise Unscorable("The recording has too little speech for ViSQOL.") from error
        finally:
            torch.set_num_threads(threads)  # Starting Numba's pool resets the OpenMP that it shares with torch.


class Aligners:
    """The aligner `name` for each language, or with "auto" that language's default, which may be missing."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._name, self._device = None if name == "auto" else name, device
        self._found: dict[str, Aligner | str] = {}  # or why not

    def load(self, languages: Iterable[str]) -> str:
        """Gives the names of those that are there."""
        for language in {*languages} - self._found.keys():
            try:
                self._found[language] = load_aligner(language, self._name, self._device)
            except VocableError as error:
                if self._name:
                    raise
                self._found[language] = f"The judge is missing. {error}"
        return ", ".join(sorted({each.name for each in self._found.values() if isinstance(each, Aligner)}))

    def __call__(self, language: str) -> Aligner:
        self.load([language])
        if isinstance(found := self._found[language], str):
            raise Unscorable(found)
        return found


def _over_windows(judge: Callable[[Tensor], Tensor], wave: Tensor, rate: int, device: torch.device) -> Tensor:
    """The mean by duration over windows of at most 30 s, since attention's memory grows with the square."""
    with inference(device):
        parts = [judge(window).cpu() * len(window) / len(wave) for window in split_at_pauses(wave, rate)]
    return torch.stack(parts).sum(0)
