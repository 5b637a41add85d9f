"""CosyVoice as a tokenizer: S3 units and a speaker vector in, its vocoder's audio out."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import torch.nn.functional as F
from torch import Tensor

from vocable.audio import Audio
from vocable.devices import autocast
from vocable.errors import VocableError
from vocable.layers.rvq import nearest
from vocable.pretrained.cosyvoice import LISTENING_RATE, UNIT_SAMPLES, SpeakerModel, UnitExtractor
from vocable.tokenizers.base import Encoded, Tokenizer, TokenizerSpec
from vocable.tokenizers.taste.cosyvoice.checkpoint import SPEAKER_FILE, UNITS_FILE, VOCODER_FILE, load_vocoder
from vocable.tokenizers.taste.cosyvoice.config import SAMPLE_RATE, UNIT_RATE
from vocable.tokens import Tokens

_HOP = SAMPLE_RATE // UNIT_RATE


class CosyVoice(Tokenizer):
    """A unit's latent is the vocoder's embedding of it. `fetch` gives each of the release's files as it is needed."""

    def __init__(self, name: str, fetch: Callable[[str], Path]) -> None:
        vocoder = load_vocoder(fetch(VOCODER_FILE))
        sizes = vocoder.settings
        spec = TokenizerSpec(
            SAMPLE_RATE, _HOP, 1, sizes.units, sizes.encoder_width, streams=False, speaker_width=sizes.speaker_width
        )
        super().__init__(name, spec, vocoder.fingerprint)
        self.vocoder, self._fetch = vocoder, fetch

    @property
    def listening_rate(self) -> int:
        return LISTENING_RATE

    def use_bf16(self, side: str) -> None:
        if side == "decoder":
            self.vocoder.use_bf16()

    def forward(self, wave: Tensor, lengths: Tensor | None = None) -> Encoded:
        """No gradient reaches the wave."""
        counts = [wave.shape[1]] * len(wave) if lengths is None else lengths.tolist()
        clips = (Audio(row[:count], SAMPLE_RATE) for row, count in zip(wave.detach().cpu(), counts, strict=True))
        codes = [self._units(clip.mono(LISTENING_RATE)).to(wave.device) for clip in clips]
        return Encoded.of(codes, [self.dequantize(each) for each in codes])

    def decode_padded(self, latents: Tensor, lengths: Tensor | None = None) -> Tensor:
        raise VocableError(f"The tokenizer '{self.name}' needs a voice too. Give Tokens to decode.")

    def quantize(self, latents: Tensor) -> Tensor:
        self._check_latents(latents)
        with autocast(self.device, "fp32"):
            return nearest(latents.to(self._table), self._table)[..., None].to(latents.device)

    def dequantize(self, codes: Tensor) -> Tensor:
        self._check_codes(codes)
        return self._table[codes[..., 0].to(self.device)].to(codes.device)

    def voice_of(self, audio: Audio) -> Tensor:
        speaker = self._speaker_model(audio.mono(LISTENING_RATE))
        if speaker.shape != (self.spec.speaker_width,):
            raise VocableError(f"The speaker model of '{self.name}' does not fit its vocoder. Download it again.")
        return speaker

    @property
    def _table(self) -> Tensor:
        return self.vocoder.flow.embedding.weight

    @cached_property
    def _speaker_model(self) -> SpeakerModel:
        return SpeakerModel(self._fetch(SPEAKER_FILE), self.device)

    @cached_property
    def _extractor(self) -> UnitExtractor:
        return UnitExtractor(self._fetch(UNITS_FILE), self.device)

    def _units(self, wave: Tensor) -> Tensor:
        """[steps, 1], with a step for a last part of one too."""
        return self._extractor(F.pad(wave, (0, -len(wave) % UNIT_SAMPLES)))[:, None]

    def _encode_batch(self, waves: list[Tensor], texts: list[str | None]) -> list[Tokens]:
        results = []
        for wave in waves:
            speaker, codes = self.voice_of(Audio(wave, LISTENING_RATE)), self._units(wave)
            samples = -(-len(wave) * SAMPLE_RATE // LISTENING_RATE)
            results.append(Tokens(codes, self.dequantize(codes), samples, self.fingerprint, speaker=speaker))
        return results

    def _decode_batch(self, items: list[Tokens], voice: Audio | None) -> list[Tensor]:
        """The vocoder makes whole mel frames, and silence fills what is left of the clip."""
        waves = []
        for item, speaker in zip(items, self._speakers(items, voice), strict=True):
            codes = self.quantize(item.values) if item.codes is None else item.codes
            wave = self.vocoder(codes[:, 0], speaker)
            waves.append(F.pad(wave, (0, item.num_samples - len(wave))))
        return waves
