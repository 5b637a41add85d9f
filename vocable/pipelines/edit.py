"""`edit`: change a recording's words, or how they are spoken, and keep the rest of it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from vocable.audio import Audio, AudioLike, Recording, as_audio
from vocable.data.manifest import blame
from vocable.editing.changes import Change, described, differences, numbered, replacement
from vocable.editing.splice import FADE_SECONDS, Patch, levelled, splice
from vocable.errors import VocableError
from vocable.files import PathLike
from vocable.pipelines.names import is_tokenizer
from vocable.text import join_words
from vocable.text.matching import Match
from vocable.tokenizers import Tokenizer, load_tokenizer
from vocable.tokens import Tokens

if TYPE_CHECKING:
    from vocable.pipelines.model import Model, WordModel

_CONTEXT_WORDS = 4  # that are spoken again on each side of an edit, and then dropped
_MODEL_CONTEXT_WORDS = 40  # that a model hears before a new word
_MARGIN_SECONDS = 0.1
_TURN_SECONDS = 0.4  # After a longer pause, someone else may be speaking.

Deliveries = Mapping[Change, Tensor]  # The latents of new words. Without any, they are left to the decoder.


@dataclass(frozen=True)
class Edited:
    """`words` are the input's, as (start, end, word). Each of `spans` has "old", "new", "input" and "output"."""

    recording: Recording
    words: list[tuple[float, float, str]]
    spans: list[dict[str, Any]]

    @property
    def audio(self) -> Audio:
        return self.recording.audio

    def save(self, path: PathLike) -> None:
        """A .wav or .flac file keeps the input's bit depth, if it can hold that."""
        self.recording.save(path)


def edit(
    editor: "PathLike | Tokenizer | Model",
    audio: AudioLike,
    text: str | None = None,
    *,
    replace: tuple[str, str] | None = None,
    at: float | None = None,
    to: str | None = None,
    donor: AudioLike | None = None,
    words: str | Sequence[int] | None = None,
    resynthesize: bool = False,
    seed: int = 0,
    device: str | None = None,
    precision: str = "fp32",
) -> Edited:
    """Make one kind of edit to `audio`, whose transcript is `text`, or is found by listening.

    The `editor` is a TASTE tokenizer, or a TASLM, which predicts how new words are spoken from those before them.

    `replace` is an old and a new phrase, and `at` the second at which the old one is spoken. `to` is a whole new text.
    `donor` says the same words, and gives its delivery to those numbered in `words`. `resynthesize` speaks all anew.
    """
    if sum(each is not None for each in (replace, to, donor)) > 1:
        raise VocableError("Ask for one kind of edit: --replace, --to or --donor.")
    if at is not None and replace is None:
        raise VocableError("--at chooses among the matches of --replace. Give that too.")
    if (donor is None) != (words is None):
        raise VocableError("--donor and --words go together. Give both.")
    recording = Recording.load(audio) if not isinstance(audio, Audio) else Recording.of(as_audio(audio))
    given = None if donor is None else as_audio(donor)
    tokenizer, model = _open(editor, device, precision)
    if not (language := tokenizer.language):
        raise VocableError(
            f"The steps of '{tokenizer.name}' are frames, and editing needs words. Use a TASTE tokenizer."
        )
    work = _Editor(tokenizer, language, recording, text, seed)
    if given and words is not None:
        changes = numbered(work.words, words)
        with blame("The donor must say the same words"):
            latents = tokenizer.latents_of(tokenizer.encode(given, join_words(work.words, language))).cpu()
            match = Match(work.words, tokenizer.rough_text(given), language)
            for change in changes:
                match.check_words(change.start, change.stop)
        return work.apply(changes, {change: latents[change.start : change.stop] for change in changes}, resynthesize)
    if replace:
        changes = [replacement(work.words, work.times, *replace, at, language)]
    else:
        changes = [] if to is None else differences(work.words, to, language)
    return work.apply(changes, _predicted(model, work.tokens, changes, seed) if model else {}, resynthesize)


def _open(editor: Any, device: str | None, precision: str) -> "tuple[Tokenizer, WordModel | None]":
    if isinstance(editor, Tokenizer):
        return editor, None
    named = isinstance(editor, str | os.PathLike)
    if named and is_tokenizer(editor):
        return load_tokenizer(editor, device, precision), None
    from vocable.pipelines.model import WordModel, load  # Only models need transformers, which is slow to import.

    model = load(editor, device, precision, "cached") if named else editor
    return model.tokenizer, model if isinstance(model, WordModel) else None


def _predicted(model: "WordModel", tokens: Tokens, changes: list[Change], seed: int) -> dict[Change, Tensor]:
    """The latents of each change's new words, from the edited text before them and the codes of its old words."""
    words, shift, asked = list(tokens.words or ()), 0, {}
    codes: list[Tensor | None] = list(tokens.values)
    for change in changes:
        start, stop = change.start + shift, change.start + shift + len(change.words)
        words[start : change.stop + shift], codes[start : change.stop + shift] = change.words, [None] * (stop - start)
        shift += change.growth
        if change.words:
            asked[change] = slice(max(0, start - _MODEL_CONTEXT_WORDS), stop)
    found = model.deliveries([words[own] for own in asked.values()], [codes[own] for own in asked.values()], seed)
    return {change: latents[-len(change.words) :] for change, latents in zip(asked, found, strict=True)}


class _Editor:
    def __init__(self, tokenizer: Tokenizer, language: str, recording: Recording, text: str | None, seed: int) -> None:
        self._tokenizer, self._language, self._recording, self._seed = tokenizer, language, recording, seed
        self._rate, self.tokens = recording.sample_rate, tokenizer.encode(recording.audio, text)
        assert self.tokens.words and self.tokens.word_times is not None
        self.words, self.times = self.tokens.words, self.tokens.word_times.tolist()
        self._latents = tokenizer.latents_of(self.tokens).cpu()
        self._samples = [[min(round(time * self._rate), len(recording.frames)) for time in pair] for pair in self.times]

    def apply(self, changes: list[Change], new: Deliveries, resynthesize: bool) -> Edited:
        frames, fade = self._recording.frames, round(FADE_SECONDS * self._rate)
        if not len(self.words) + sum(change.growth for change in changes):
            raise VocableError("The edit leaves no word. Keep at least one.")
        if resynthesize:
            sound, times = self._speak(0, len(self.words), changes, new, None)
            sound = levelled(sound, sound[times[0][0] : times[-1][1]], self._cut(self.times[0][0], self.times[-1][1]))
            frames, spans, shift = sound.astype(frames.dtype), [], 0
            for change in changes:
                spans.append((*self._span(change), *_covered(times, change.start + shift, len(change.words))))
                shift += change.growth
        else:
            frames, spans = splice(frames, [self._patch(change, changes, new, fade) for change in changes], fade)
        seconds = (np.array(spans) / self._rate).tolist()
        rows = [
            described(self.words, change, self._language) | {"input": span[:2], "output": span[2:]}
            for change, span in zip(changes, seconds, strict=True)
        ]
        timed = [(start, end, word) for (start, end), word in zip(self.times, self.words, strict=True)]
        return Edited(replace(self._recording, frames=frames), timed, rows)

    def _patch(self, change: Change, changes: list[Change], new: Deliveries, fade: int) -> Patch:
        """Speak the change amid its neighbours, in their voice and at their level, and cut it out."""
        start, stop = self._span(change)
        if not change.words:
            return Patch(start, stop, None)
        first, last = self._turn(change)
        nearby = [each for each in changes if each is change or (first <= each.start and each.stop <= last)]
        heard = self._cut(self.times[first][0], self.times[last - 1][1])
        sound, times = self._speak(first, last, nearby, new, Audio(heard.T, self._rate))
        shift = sum(each.growth for each in nearby[: nearby.index(change)])
        place = change.start - first + shift
        begin, end = _covered(times, place, len(change.words))
        # A word's faint start and end lie partly in the pauses beside it, in the old sound and in the new.
        ours = _pauses(times, place, place + len(change.words), begin, end, len(sound))
        theirs = _pauses(self._samples, change.start, change.stop, start, stop, len(self._recording.frames))
        before, after = (min(round(_MARGIN_SECONDS * self._rate), *pair) for pair in zip(ours, theirs, strict=True))
        start, stop, begin, end = start - before, stop + after, begin - before, end + after
        piece = np.pad(sound, (fade, fade + max(0, end - len(sound))))[begin : end + 2 * fade]
        return Patch(start, stop, levelled(piece, sound[times[0][0] : times[-1][1]], heard))

    def _speak(
        self, first: int, last: int, changes: list[Change], new: Deliveries, voice: Audio | None
    ) -> tuple[np.ndarray, list[list[int]]]:
        """The words from `first` to before `last` with `changes` made, and their times in samples."""
        words, latents = list(self.words[first:last]), list(self._latents[first:last])
        for change in reversed(changes):
            old = slice(change.start - first, change.stop - first)
            words[old] = change.words
            latents[old] = new.get(change, torch.zeros(len(change.words), self._latents.shape[1]))
        tokens = replace(self.tokens, codes=None, latents=torch.stack(latents), words=tuple(words), word_times=None)
        audio, times = self._tokenizer.decode_timed(tokens, voice, self._seed)
        return audio.mono(self._rate).numpy(), (times * self._rate).round().long().tolist()

    def _span(self, change: Change) -> tuple[int, int]:
        """The samples that a change takes out. Deleted words take the shorter of the pauses around them along."""
        start, stop, times = change.start, change.stop, self._samples
        if start == stop:
            begin = end = times[start][0] if start < len(times) else times[-1][1]
        else:
            begin, end = times[start][0], times[stop - 1][1]
        if not change.words and start > 0 and stop < len(times):
            before, after = times[start - 1][1], times[stop][0]
            begin, end = (before, end) if begin - before < after - end else (begin, after)
        return begin, end

    def _turn(self, change: Change) -> tuple[int, int]:
        """The words around a change that are surely one speaker's. An insertion belongs to the word after it."""
        times, count = self.times, len(self.words)
        first, last = min(change.start, count - 1), min(max(change.stop, change.start + 1), count)
        while first > max(0, change.start - _CONTEXT_WORDS) and times[first][0] - times[first - 1][1] < _TURN_SECONDS:
            first -= 1
        while last < min(count, change.stop + _CONTEXT_WORDS) and times[last][0] - times[last - 1][1] < _TURN_SECONDS:
            last += 1
        return first, last

    def _cut(self, start: float, end: float) -> np.ndarray:
        return self._recording.frames[int(start * self._rate) : int(end * self._rate) + 1]


def _pauses(times: list[list[int]], first: int, stop: int, begin: int, end: int, length: int) -> tuple[int, int]:
    """The samples without a word before `begin` and after `end`, which are those of the words `first` to `stop`."""
    before, after = times[first - 1][1] if first else 0, times[stop][0] if stop < len(times) else length
    return max(0, begin - before), max(0, after - end)


def _covered(times: list[list[int]], first: int, count: int) -> tuple[int, int]:
    """When `count` words from `first` on are spoken. For none, it is the moment where they would be."""
    if count:
        return times[first][0], times[first + count - 1][1]
    return (times[first - 1][1] if first else times[0][0],) * 2
