"""TASTE as a tokenizer: recordings of any length to words and their codes, and back."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vocable.audio import Audio, AudioLike, as_audio
from vocable.devices import autocast, moved
from vocable.errors import NoWords, VocableError
from vocable.pretrained.aligner import Aligner, load_aligner
from vocable.pretrained.listening import WINDOW_SECONDS, inference, split_at_pauses
from vocable.text import Vocabulary, split_words
from vocable.text.matching import Match
from vocable.tokenizers.base import WITHHELD, Encoded, Tokenizer, TokenizerSpec
from vocable.tokenizers.taste.aggregator import Heard
from vocable.tokenizers.taste.config import SavedTaste
from vocable.tokenizers.taste.listener import Listener
from vocable.tokenizers.taste.network import TasteNetwork, voice_statistics
from vocable.tokenizers.taste.script import Script, Spoken, with_pauses
from vocable.tokenizers.taste.windows import phrases, word_windows
from vocable.tokens import Tokens

_PHRASES_AT_ONCE = 16


class Taste(Tokenizer):
    """Audio comes back at the vocoder's rate, which is the `spec`'s, and lasts as long as the decoder speaks."""

    language: str

    def __init__(
        self,
        name: str,
        fingerprint: str,
        saved: SavedTaste,
        network: TasteNetwork,
        listener: Listener,
        vocoder: Tokenizer,
        vocabulary: Vocabulary,
    ) -> None:
        sizes = saved.taste.levels, saved.taste.codebook_size, saved.taste.width
        spec = TokenizerSpec(vocoder.spec.sample_rate, None, *sizes, False, speaker_width=saved.taste.speaker_width)
        super().__init__(name, spec, fingerprint)
        self.saved, self.language, self.vocabulary = saved, saved.language, vocabulary
        self.network, self.listener, self.vocoder = network, listener, vocoder
        self._aligners: dict[torch.device, Aligner] = {}

    @property
    def listening_rate(self) -> int:
        return self.vocoder.listening_rate

    def use_bf16(self, side: str) -> None:
        if side == "encoder":
            self.listener.model.bfloat16()
        else:
            self.vocoder.use_bf16(side)

    def forward(self, wave: Tensor, lengths: Tensor | None = None) -> Encoded:
        """Each row is transcribed. Gradients stop at the frozen Whisper."""
        counts = [wave.shape[1]] * len(wave) if lengths is None else lengths.tolist()
        rows = zip(wave.detach().cpu(), counts, strict=True)
        vectors = [self._listen(Audio(row[:count], self.spec.sample_rate), None)[0] for row, count in rows]
        codes = [self.quantize(each) for each in vectors]
        latents = [self.dequantize(ids) + (each - each.detach()) for ids, each in zip(codes, vectors, strict=True)]
        return Encoded.of(codes, latents)

    def decode_padded(self, latents: Tensor, lengths: Tensor | None = None) -> Tensor:
        raise VocableError(f"The tokenizer '{self.name}' needs the words too. Give Tokens to decode.")

    def quantize(self, latents: Tensor) -> Tensor:
        self._check_latents(latents)
        with autocast(self.device, "fp32"):
            return self.network.quantizer.encode(latents.to(self.device, torch.float32)).to(latents.device)

    def dequantize(self, codes: Tensor) -> Tensor:
        """A withheld code gives zeros."""
        self._check_codes(codes)
        latents = self.network.quantizer.decode(codes.clamp(min=0).to(self.device)).to(codes.device)
        return latents * (codes[..., :1] != WITHHELD)

    def check(self, tokens: object) -> Tokens:
        checked = super().check(tokens)
        if not checked.words or len(checked.words) != checked.steps:
            raise VocableError(
                f"The tokens have {checked.steps} steps and {len(checked.words or ())} words. Give one each."
            )
        return checked

    @torch.no_grad()
    def decode_timed(self, tokens: Tokens, voice: AudioLike | None = None, seed: int = 0) -> tuple[Audio, Tensor]:
        ((wave, times),) = self._speak([self.check(tokens)], as_audio(voice) if voice else None, seed)
        audio = Audio(wave, self.spec.sample_rate)
        return audio, self._time(audio, tokens.words or (), check=False) if times is None else times

    @torch.no_grad()
    def voice_of(self, audio: Audio) -> Tensor:
        if self.vocoder.spec.speaker_width:
            return self.vocoder.voice_of(audio)
        return self.speaker_of([self.listener.encode(audio).values.to(self.device)])

    def check_words(self, words: Sequence[str]) -> None:
        self.vocabulary.read(words, self.language)

    def rough_text(self, audio: Audio) -> str:
        return self._aligner.rough_text(audio)

    def pack(self, folder: Path) -> None:
        from vocable.tokenizers.taste.saved import save_taste  # which imports this

        save_taste(folder, self.saved, self.network, self.vocabulary, self.vocoder)

    def _check_codes(self, codes: Tensor) -> None:
        super()._check_codes(codes.masked_fill((codes == WITHHELD).all(-1, keepdim=True), 0))

    @property
    def _aligner(self) -> Aligner:
        if self.device not in self._aligners:
            self._aligners = {self.device: load_aligner(self.language, self.saved.aligner, self.device)}
        return self._aligners[self.device]

    def _encode_batch(self, waves: list[Tensor], texts: list[str | None]) -> list[Tokens]:
        results = []
        for wave, text in zip(waves, texts, strict=True):
            vectors, words, times, speaker = self._listen(Audio(wave, self.listening_rate), text)
            codes = self.quantize(vectors.cpu())
            samples = round(len(wave) * self.spec.sample_rate / self.listening_rate)
            parts = codes, self.dequantize(codes), samples, self.fingerprint, tuple(words), times
            results.append(Tokens(*parts, speaker=speaker.cpu()))
        return results

    def _listen(self, audio: Audio, text: str | None) -> tuple[Tensor, list[str], Tensor, Tensor]:
        """Each word's vector, the words, their times, and the speaker vector."""
        if not self.network.quantizer.codebooks.any():
            raise VocableError(f"'{self.name}' has no codes before the third stage of its training. Let that begin.")
        listener = self.listener
        wave = audio.mono(listener.spec.sample_rate)
        windows = list(self._transcribed(wave) if text is None else self._aligned(wave, text))
        words = [word for _, _, own, _ in windows for word in own]
        if not words:
            raise NoWords("No words were heard in the audio. If it has some, give its transcript.")
        times = with_pauses(torch.cat([own + start for start, _, _, own in windows]), audio.seconds)
        prompt, vectors = listener.whisper.prompt(self.language), []
        for (start, features, own, _), local in zip(windows, times.split([len(w[2]) for w in windows]), strict=True):
            local = local - torch.tensor([start, start, 0])
            heard = moved(
                Heard.of(prompt, [(features, listener.whisper.spell(own, self.language), local)]), self.device
            )
            with autocast(self.device, "fp32"):
                vectors.append(self.network.aggregator(heard, listener.embed(heard.ids))[0])
        states = [features for _, features, _, _ in windows]
        speaker = self.vocoder.voice_of(audio) if self.vocoder.spec.speaker_width else self.speaker_of(states)
        return torch.cat(vectors), words, times[:, :2].clone(), speaker

    def _transcribed(self, wave: Tensor) -> Iterator[tuple[float, Tensor, list[str], Tensor]]:
        """For each window with speech: its start, its features, its words, and their times within it."""
        rate = self.listener.spec.sample_rate
        for start, window in _windows(wave, rate):
            # Whisper hears words in silence, noise and music.
            if window.silent or not self.rough_text(window).strip():
                continue
            with inference(self.device):
                features, deep = self.listener.hear(window.samples[0])
                text = self.listener.write(deep, window.seconds, self.language)
            if words := split_words(text, self.language):
                yield start, features, words, torch.tensor(self._aligner.align(window, words))

    def _aligned(self, wave: Tensor, text: str) -> Iterator[tuple[float, Tensor, list[str], Tensor]]:
        """As `_transcribed`, for a known text."""
        rate, words = self.listener.spec.sample_rate, split_words(text, self.language)
        if not words:
            raise VocableError("The transcript has no words. Give them, or leave it out to have the audio transcribed.")
        times = self._time(Audio(wave, rate), words, check=True)
        sizes = [len(ids) for ids in self.listener.whisper.spell(words, self.language)]
        for own, start, end in word_windows(times.tolist(), sizes, len(wave) / rate, self.listener.room):
            with inference(self.device):
                features, _ = self.listener.hear(wave[round(start * rate) : round(end * rate)][: WINDOW_SECONDS * rate])
            yield start, features, words[own], times[own] - start

    def _time(self, audio: Audio, words: Sequence[str], check: bool) -> Tensor:
        """Word times. If the audio is too long for the aligner, what it hears in each window shares the words out."""
        aligner, rate = self._aligner, audio.sample_rate
        windows = [(0.0, audio)] if audio.seconds <= aligner.longest_seconds else _windows(audio.samples[0], rate)
        heard = [aligner.rough_text(window) for _, window in windows]
        match = Match(words, " ".join(heard), self.language)
        if check:
            match.check()
        cuts = match.cuts(heard)
        shares = zip(windows, pairwise(cuts), strict=True)
        return torch.cat(
            [start + torch.tensor(aligner.align(window, words[a:b])).view(-1, 2) for (start, window), (a, b) in shares]
        )

    def speaker_of(self, features: Sequence[Tensor]) -> Tensor:
        """The speaker vector, from the listener's features of some stretches of speech."""
        with autocast(self.device, "fp32"):
            return self.network.speakers(voice_statistics(torch.cat(list(features)))[None])[0]

    def _decode_batch(self, items: list[Tokens], voice: Audio | None) -> list[Tensor]:
        return [wave for wave, _ in self._speak(items, voice, seed=0)]

    def _speak(self, items: list[Tokens], voice: Audio | None, seed: int) -> list[tuple[Tensor, Tensor | None]]:
        """Each item's wave and word times. A long one is spoken phrase by phrase."""
        speakers = self._speakers(items, voice)
        pieces, counts = [], [0]
        for item, speaker in zip(items, speakers, strict=True):
            assert item.words
            ids, vectors = self.vocabulary.read(item.words, self.language), self.latents_of(item)
            pieces += [(ids[own], vectors[own], speaker.to(self.device)) for own in phrases(item.words)]
            counts.append(len(pieces))
        spoken: list[Spoken] = []
        for first in range(0, len(pieces), _PHRASES_AT_ONCE):
            texts, latents, voices = zip(*pieces[first : first + _PHRASES_AT_ONCE], strict=True)
            script = moved(Script.of(texts, self.vocabulary.size), self.device)
            with autocast(self.device, "fp32"):
                spoken += self.network.decoder.speak(
                    script, pad_sequence(list(latents), True), torch.stack(voices), seed
                )
        joined = [self._join(spoken[first:last]) for first, last in pairwise(counts)]
        units = [replace(tokens, speaker=speaker) for (tokens, _), speaker in zip(joined, speakers, strict=True)]
        waves = self.vocoder.decode(units)
        return [(wave.samples[0], times) for wave, (_, times) in zip(waves, joined, strict=True)]

    def _join(self, parts: list[Spoken]) -> tuple[Tokens, Tensor | None]:
        spec, units = self.vocoder.spec, torch.cat([part.units for part in parts])
        assert spec.hop and spec.frame_rate
        starts = accumulate((len(part.units) / spec.frame_rate for part in parts), initial=0.0)
        times = [part.times.cpu() + start for part, start in zip(parts, starts, strict=False) if part.times is not None]
        codes, latents = (None, units) if units.is_floating_point() else (units, None)
        tokens = Tokens(codes, latents, len(units) * spec.hop, self.vocoder.fingerprint)
        return tokens, torch.cat(times) if times else None


def _windows(wave: Tensor, rate: int) -> list[tuple[float, Audio]]:
    """Stretches of at most 30 s that end at pauses, with their starts."""
    windows = [Audio(window, rate) for window in split_at_pauses(wave, rate)]
    return list(zip(accumulate((window.seconds for window in windows), initial=0.0), windows, strict=False))
