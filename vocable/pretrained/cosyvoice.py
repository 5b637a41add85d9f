"""The two models with which CosyVoice listens: CAM++ for whose voice it is, and S3 for units of what is said."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.compliance import kaldi
from transformers import WhisperFeatureExtractor

from vocable.errors import VocableError
from vocable.pretrained.listening import inference, split_at_pauses
from vocable.pretrained.onnx_model import OnnxModel

LISTENING_RATE = 16000
UNIT_SAMPLES = 320

_CPU = torch.device("cpu")
_SPEAKER_BINS, _UNIT_BINS = 80, 128
_SHORTEST_VOICE = LISTENING_RATE // 10  # CAM++ pools a deviation over time, which one step does not have.


class SpeakerModel:
    def __init__(self, path: Path, device: torch.device | None = None) -> None:
        self._model = OnnxModel(path, "speaker model", 1, device)

    def __call__(self, *waves: Tensor) -> Tensor:
        """One voice's clips [time] at 16 kHz to a vector of unit length, on the CPU. Clips count equally."""
        waves = tuple(map(_checked, waves))
        if not waves or min(map(len, waves)) < _SHORTEST_VOICE:
            raise VocableError("A voice cannot be taken from less than 0.1 s of audio. Give a longer recording.")
        with inference(_CPU):
            return F.normalize(torch.stack([self._embed(wave) for wave in waves]).mean(0), dim=0)

    def _embed(self, wave: Tensor) -> Tensor:
        vectors = []
        for window in split_at_pauses(wave, LISTENING_RATE):
            banks = kaldi.fbank(window[None], num_mel_bins=_SPEAKER_BINS, dither=0, sample_frequency=LISTENING_RATE)
            vectors.append(self._model((banks - banks.mean(0))[None]) * (len(window) / len(wave)))
        return torch.stack(vectors).sum(0)


class UnitExtractor:
    """S3's first version, at 50 units a second."""

    def __init__(self, path: Path, device: torch.device | None = None) -> None:
        self._model = OnnxModel(path, "speech tokenizer", 2, device)
        self._features = WhisperFeatureExtractor(_UNIT_BINS)

    def __call__(self, wave: Tensor) -> Tensor:
        """[time] at 16 kHz to int64 units on the CPU: one for every two whole frames of 10 ms, rounded up."""
        with inference(_CPU):
            wave = _checked(wave)
            windows = split_at_pauses(wave, LISTENING_RATE) if len(wave) >= UNIT_SAMPLES else []
            return torch.cat([torch.zeros(0, dtype=torch.long), *map(self._units, windows)])

    def _units(self, wave: Tensor) -> Tensor:
        heard = self._features(wave.numpy(), sampling_rate=LISTENING_RATE, padding="longest", return_tensors="pt")
        mel = heard.input_features
        return self._model(mel, torch.tensor([mel.shape[2]], dtype=torch.int32)).long()


def _checked(wave: Tensor) -> Tensor:
    if wave.ndim != 1 or not wave.is_floating_point() or not wave.isfinite().all():
        raise VocableError(
            f"Audio must be one row of finite samples, which this {wave.dtype} {list(wave.shape)} is not."
        )
    return wave.detach().to(_CPU, torch.float32)
