"""Forced alignment: when each word of a known transcript is spoken."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np
import regex
import torch
from torch import Tensor
from torchaudio.functional import forced_align, merge_tokens
from transformers import MODEL_FOR_CTC_MAPPING, AutoConfig, AutoFeatureExtractor, AutoModelForCTC, AutoTokenizer

from vocable.audio import Audio
from vocable.devices import pick_device
from vocable.errors import VocableError
from vocable.hub import fetching
from vocable.pretrained.listening import WINDOW_SECONDS, inference, split_at_pauses
from vocable.pretrained.loading import load_model
from vocable.pretrained.whisper import DEFAULT_WHISPER, Whisper
from vocable.text import base_language, is_spaced, language_tag
from vocable.text.numbers import spell_if_possible
from vocable.text.words import SPOKEN, fold

ENGLISH_ALIGNER = "facebook/wav2vec2-base-960h"

_REMEDY = "with --aligner MODEL (data.aligner= in training), or put `words` in the manifest."
# Models trained on LibriSpeech's letters list them in this order, which tells that they know only English.
_LIBRISPEECH_LETTERS = "etaonihsrdlumwcfgypbvk'xjqz"
_SHORTEST_SECONDS = 0.05
_PLAIN_LETTERS = {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "ı": "i"}

Span = tuple[float, float]


def load_aligner(language: str, name: str | None = None, device: str | torch.device | None = None) -> "Aligner":
    """The aligner for `language`: the CTC or Whisper model `name` (a Hub id or a folder), or else the default."""
    language = language_tag(language)
    name = name or (ENGLISH_ALIGNER if base_language(language) == "en" else DEFAULT_WHISPER)
    with fetching("aligner", name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type == "whisper":
        return WhisperAligner(name, language, pick_device(device))
    if type(config) in MODEL_FOR_CTC_MAPPING:
        return CtcAligner(name, language, pick_device(device))
    raise VocableError(f"The aligner '{name}' is neither a CTC model nor Whisper. Give one that is {_REMEDY}")


class Aligner(ABC):
    """Times words in one language."""

    longest_seconds: int

    def __init__(self, name: str, language: str, device: torch.device) -> None:
        self.name, self.language, self.device = name, language, device

    def align(self, audio: Audio, words: Sequence[str]) -> list[Span]:
        """The start and end of each word in seconds: in order, not overlapping, and within the clip."""
        if not words:
            return []
        self._check_length(audio)
        with inference(self.device):
            spans = self._align(audio, words)
        # A correction for lag can carry the first or last words past the ends. Each keeps a sliver of the clip.
        slivers = np.arange(1, 2 * len(spans) + 1) // 2 * min(0.01, audio.seconds / len(spans))
        times = np.maximum.accumulate(np.clip(np.ravel(spans) - slivers, 0, audio.seconds - slivers[-1])) + slivers
        times = np.maximum.accumulate(times).clip(max=audio.seconds)  # against rounding
        return [(start, end) for start, end in times.reshape(-1, 2).tolist()]

    def align_parts(self, audio: Audio, words: Sequence[str]) -> list[list[Span]]:
        """For each word, the times of the smallest parts that this aligner hears: its letters, or else itself."""
        return [[span] for span in self.align(audio, words)]

    def rough_text(self, audio: Audio) -> str:
        """What the model itself hears in a clip of any length."""
        with inference(self.device):
            return self._rough_text(audio) if audio.seconds >= _SHORTEST_SECONDS else ""

    @abstractmethod
    def _rough_text(self, audio: Audio) -> str: ...

    @abstractmethod
    def _align(self, audio: Audio, words: Sequence[str]) -> list[Span]:
        """Spans in order, which may reach a little outside the clip."""

    def _check_length(self, audio: Audio) -> None:
        if audio.seconds > self.longest_seconds:
            raise VocableError(
                f"The clip lasts {audio.seconds:.1f} s, and the aligner '{self.name}' takes {self.longest_seconds} s. "
                f"Split it, give a model that takes more {_REMEDY}"
            )
        if audio.seconds < _SHORTEST_SECONDS:
            raise self._too_much_text(audio)

    def _unknown_language(self) -> VocableError:
        return VocableError(
            f"The aligner '{self.name}' does not know the language '{self.language}'. Give a model that does {_REMEDY}"
        )

    def _too_much_text(self, audio: Audio) -> VocableError:
        return VocableError(
            f"The text is too long for {audio.seconds:.2f} s of audio. "
            "Check that it is this clip's transcript, or put `words` in the manifest."
        )


class CtcAligner(Aligner):
    """The likeliest path of the transcript's letters through a CTC model's frames."""

    longest_seconds = 600  # the search takes memory in proportion to frames times letters
    # CTC marks a word's first letter late and its last early. docs/text.md says how these were measured.
    _EARLIER_START, _LATER_END, _SHORTEST_PAUSE = 0.06, 0.06, 0.05

    def __init__(self, name: str, language: str, device: torch.device) -> None:
        super().__init__(name, language, device)
        with fetching("aligner", name):
            self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self._extractor = AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        ids = self._tokenizer.get_vocab()
        self._delimiter = ids.get(getattr(self._tokenizer, "word_delimiter_token", ""))
        control = {*self._tokenizer.all_special_ids, self._delimiter}
        letters = "".join(token for token in sorted(ids, key=ids.__getitem__) if ids[token] not in control)
        self._alphabet, self._capitals = set(letters.lower()), letters.isupper()
        english = letters.lower() == _LIBRISPEECH_LETTERS or getattr(self._tokenizer, "target_lang", None) == "eng"
        if english and base_language(language) != "en":
            raise self._unknown_language()
        self._model = load_model(AutoModelForCTC, "aligner", name, device)
        self._blank, self._wildcard = self._tokenizer.pad_token_id, self._model.config.vocab_size
        self._listen = lru_cache(1)(self._scores)  # A clip's text is often checked right before it is aligned.

    def _rough_text(self, audio: Audio) -> str:
        likeliest = self._listen(audio)[0][:, : self._wildcard].argmax(1)
        return str(self._tokenizer.decode(likeliest.tolist())).lower()

    def _align(self, audio: Audio, words: Sequence[str]) -> list[Span]:
        letters = self.align_parts(audio, words)
        starts = [word[0][0] - self._EARLIER_START for word in letters]
        ends = [word[-1][1] + self._LATER_END for word in letters]
        for index, following in enumerate(starts[1:]):
            if following - ends[index] < self._SHORTEST_PAUSE:
                ends[index] = following
        return list(zip(starts, ends, strict=True))

    def align_parts(self, audio: Audio, words: Sequence[str]) -> list[list[Span]]:
        self._check_length(audio)
        targets: list[int] = []
        places = []
        for word in words:
            if targets and self._delimiter is not None and is_spaced(self.language):
                targets.append(self._delimiter)
            ids = self._word_ids(word)
            places.append(slice(len(targets), len(targets) + len(ids)))
            targets += ids
        with inference(self.device):
            scores, times = self._listen(audio)
        if len(targets) + sum(first == second for first, second in pairwise(targets)) > len(scores):
            raise self._too_much_text(audio)
        path, path_scores = forced_align(scores[None], torch.tensor([targets]), blank=self._blank)
        tokens = merge_tokens(path[0], path_scores[0], blank=self._blank)
        return [[(times[token.start], times[token.end]) for token in tokens[word]] for word in places]

    def _scores(self, audio: Audio) -> tuple[Tensor, list[float]]:
        """Log probabilities [frames, ids], with the wildcard's last, and the times of the frames' edges."""
        rate, scores, times = self._extractor.sampling_rate, [], [0.0]
        for window in split_at_pauses(audio.mono(rate), rate):
            inputs = self._extractor(window.numpy(), sampling_rate=rate, return_tensors="pt").to(self.device)
            scores.append(self._model(**inputs).logits[0].log_softmax(1).cpu())
            times += np.linspace(times[-1], times[-1] + len(window) / rate, len(scores[-1]) + 1)[1:].tolist()
        known = torch.cat(scores)
        any_letter = known.index_fill(1, torch.tensor([self._blank]), -torch.inf).logsumexp(1, keepdim=True)
        return torch.cat([known, any_letter], 1), times

    def _word_ids(self, word: str) -> list[int]:
        """The word in the model's alphabet. A sign like "+" has no letters, so a wildcard stands for its sound."""
        spelled = fold(spell_if_possible(word, self.language), self.language)
        letters = "".join(self._in_alphabet(letter, word) for letter in spelled)
        letters = " ".join(part.strip("'") for part in letters.split())
        if not SPOKEN.search(letters):
            return [self._wildcard]
        return self._tokenizer.encode(letters.upper() if self._capitals else letters, add_special_tokens=False)

    def _in_alphabet(self, letter: str, word: str) -> str:
        if letter in self._alphabet and (letter == "'" or SPOKEN.match(letter)):
            return letter
        if not letter.isalpha():
            return "" if regex.match(r"[\p{M}\p{Cf}]", letter) else " "
        plain = _PLAIN_LETTERS.get(letter) or regex.sub(r"\p{M}", "", unicodedata.normalize("NFKD", letter))
        if not self._alphabet.issuperset(plain):
            raise VocableError(
                f"The aligner '{self.name}' has no letter '{letter}', as in '{word}'. "
                f"Check `language`, give a model for this script {_REMEDY}"
            )
        return plain


class WhisperAligner(Aligner):
    """Dynamic time warping through the cross-attention of Whisper's alignment heads, as it is fed the transcript."""

    longest_seconds = WINDOW_SECONDS
    _FRAME_SECONDS = 0.02
    _LEAD_FRAMES = 1  # attention moves on to a word this long before it starts
    _SILENCE = 10 ** (-35 / 10)  # energy, relative to the clip's loudest frame

    def __init__(self, name: str, language: str, device: torch.device) -> None:
        super().__init__(name, language, device)
        self._whisper = Whisper(name, "aligner", device)
        self._whisper.model.set_attn_implementation("eager")  # Only this kernel gives its weights.
        if not self._whisper.knows(language):
            raise self._unknown_language()
        self._heads = getattr(self._whisper.settings, "alignment_heads", None) or []
        if not self._heads or max(layer for layer, _ in self._heads) >= self._whisper.model.config.decoder_layers:
            raise VocableError(f"The aligner '{name}' names no alignment heads of its own. Give another {_REMEDY}")

    def _align(self, audio: Audio, words: Sequence[str]) -> list[Span]:
        whisper, prompt = self._whisper, self._whisper.prompt(self.language)
        pieces = whisper.spell(words, self.language)
        ids = [*prompt, *(index for word in pieces for index in word), whisper.end_id]
        if len(ids) > whisper.model.config.max_target_positions:
            raise VocableError(
                f"The text is too long for the aligner '{self.name}'. Split the clip, give a CTC model {_REMEDY}"
            )
        wave = audio.mono(whisper.sample_rate)
        hop = round(whisper.sample_rate * self._FRAME_SECONDS)
        energy = wave.unfold(0, hop, hop).square().sum(1).numpy()
        # Row i attends to the token that it predicts. The last row, for the end token, takes the closing silence.
        scores = self._attention(wave, ids, len(energy))[len(prompt) - 1 : -1]
        if len(scores) > len(energy):
            raise self._too_much_text(audio)
        starts = _warp(scores) + self._LEAD_FRAMES
        spans = []
        for first, last in pairwise([0, *accumulate(map(len, pieces))]):
            # Attention has no place for a pause, so a word is cut down to its audible part.
            frames = np.arange(starts[first], starts[last])
            audible = frames[energy[frames] > energy.max() * self._SILENCE]
            frames = audible if len(audible) else frames
            spans.append((frames[0] * self._FRAME_SECONDS, (frames[-1] + 1) * self._FRAME_SECONDS))
        return spans

    def _rough_text(self, audio: Audio) -> str:
        whisper, rate = self._whisper, self._whisper.sample_rate
        windows = split_at_pauses(audio.mono(rate), rate)
        return " ".join(whisper.write(whisper.encode([each]), [len(each) / rate], self.language)[0] for each in windows)

    def _attention(self, wave: Tensor, ids: list[int], frames: int) -> np.ndarray:
        """How much each position attends to each frame, compared with the other positions: [ids, frames]."""
        layers = self._whisper.model.model.decoder(
            torch.tensor([ids], device=self.device),
            encoder_hidden_states=self._whisper.encode([wave]),
            use_cache=False,
            output_attentions=True,
        ).cross_attentions
        weights = torch.stack([layers[layer][0, head, :, :frames] for layer, head in self._heads])
        weights = weights / (weights.sum(2, keepdim=True) + 1e-20)
        return (
            ((weights - weights.mean(1, keepdim=True)) / (weights.std(1, keepdim=True) + 1e-20)).mean(0).cpu().numpy()
        )


def _warp(scores: np.ndarray) -> np.ndarray:
    """The first frame of each token on the best path through `scores` [tokens, frames] that gives each a frame."""
    tokens, frames = scores.shape
    best = np.full(tokens, -np.inf)
    best[0] = scores[0, 0]
    entered = np.zeros((frames, tokens), bool)
    for frame in range(1, frames):
        previous = np.concatenate([[-np.inf], best[:-1]])
        entered[frame] = previous > best
        best = np.maximum(previous, best) + scores[:, frame]
    starts, token = np.zeros(tokens, int), tokens - 1
    for frame in range(frames - 1, 0, -1):
        if entered[frame, token]:
            starts[token] = frame
            token -= 1
    return starts
