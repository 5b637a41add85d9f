"""What a TASTE's codes are worth: durations with and without them, donors, and text edits. All is judged on the audio.

python benchmarks/taste_editing.py TOKENIZER TEST.jsonl [--other-voice MANIFEST] [--parts PART...]

The parts are resynthesis, donors, edits, nonsense and long.
"""

import argparse
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import vocable
from vocable import Audio
from vocable.data.augment import stretched
from vocable.data.corpus import read_corpus
from vocable.data.manifest import Utterance
from vocable.metrics.error_rate import count_errors
from vocable.pretrained.aligner import load_aligner
from vocable.pretrained.recogniser import Recogniser
from vocable.text import split_words
from vocable.tokenizers.base import WITHHELD

FACTORS = (1.4, 0.7)
NEW_WORDS = "yellow morning people never garden suddenly window happy river always".split()  # noqa: SIM905


class Trial:
    def __init__(self, options: argparse.Namespace) -> None:
        self.taste, self.rows = vocable.load_tokenizer(options.tokenizer), list(read_corpus(options.test))
        self.aligner, self.judge, self.options = load_aligner("en"), Recogniser(), options

    def times(self, audio: Audio, text: str) -> np.ndarray:
        return np.array(self.aligner.align(audio, split_words(text, "en")))

    def durations(self, audio: Audio, text: str) -> np.ndarray:
        return np.diff(self.times(audio, text))[:, 0]

    def resynthesis(self) -> None:
        rows = self.rows[: self.options.clips]
        tokens = self.taste.encode([row.audio for row in rows], [row.text for row in rows])
        bare = [replace(each, codes=torch.full_like(each.codes, WITHHELD)) for each in tokens]
        true = np.concatenate([np.diff(each.word_times)[:, 0] for each in tokens])  # the same aligner's
        for name, given in {"with codes": tokens, "text only": bare}.items():
            sounds, rate = self.taste.decode(given), ""
            found = np.concatenate([self.durations(sound, row.text) for sound, row in zip(sounds, rows, strict=True)])
            if given is tokens:
                pairs = zip(rows, self.judge.transcribe(sounds, "en"), strict=True)
                counts = [count_errors(row.text, heard, "en") for row, heard in pairs]
                rate = f"WER {sum(each.errors for each in counts) / sum(each.length for each in counts):.1%}"
            print(f"{name}: mean duration error {1000 * np.abs(found - true).mean():.1f} ms", rate, flush=True)

    def donors(self) -> None:
        rows = self.rows[: self.options.donors]
        for factor in FACTORS:
            self._donate(f"{factor} times as long", [(row, stretched(Audio.load(row.audio), factor)) for row in rows])
        if self.options.other_voice:
            others = {row.text: row.audio for row in read_corpus(self.options.other_voice)}
            pairs = [(row, Audio.load(others[row.text])) for row in self.rows if row.text in others]
            self._donate("another voice", pairs[: self.options.donors])

    def _donate(self, name: str, pairs: list[tuple[Utterance, Audio]]) -> None:
        """Every third word takes the donor's code. Movement is from the plain resynthesis, toward the donor."""
        moved, wanted, others = [], [], []
        for number, (row, donor) in enumerate(pairs):
            own, theirs = self.taste.encode([row.audio, donor], [row.text] * 2)
            chosen = np.arange(own.steps) % 3 == number % 3
            mixed = replace(own, codes=torch.where(torch.tensor(chosen)[:, None], theirs.codes, own.codes))
            before, after = (self.durations(sound, row.text) for sound in self.taste.decode([own, mixed]))
            gaps = np.diff(theirs.word_times)[:, 0] - before
            moved += list(((after - before) * np.sign(gaps))[chosen])
            wanted += list(np.abs(gaps)[chosen])
            others += list(np.abs(after - before)[~chosen])
        share = f"{len(moved)} words moved {sum(moved) / sum(wanted):.0%} of {1000 * np.mean(wanted):.0f} ms"
        print(f"donor, {name}: {share}; the others changed by {1000 * np.mean(others):.1f} ms", flush=True)

    def edits(self) -> None:
        self._edit("sensible edits", list(self._sensible()))

    def nonsense(self) -> None:
        self._edit("arbitrary edits", list(self._arbitrary()))

    def _edit(self, name: str, cases: list[tuple[Utterance, str, list[str]]]) -> None:
        """An edit is made if the judge hears the new word and not the old one, as often as the new text has them."""
        sounds, exact, reaches = [], 0, []
        for row, text, _ in cases:
            audio = Audio.load(row.audio)
            sounds.append((edited := vocable.edit(self.taste, audio, row.text, to=text)).audio)
            exact += _untouched(audio, edited)
            reaches += [_reach(edited.words, span) for span in edited.spans]
        made = 0
        for (_, text, changed), heard in zip(cases, self.judge.transcribe(sounds, "en"), strict=True):
            made += (ok := all(_plain(heard).count(word) == _plain(text).count(word) for word in changed))
            if not ok:
                print(f"  missed: {text} | {heard}")
        print(f"{name}: {made} of {len(cases)} made, {exact} exact outside their spans", end=", ")
        print(f"which reach {1000 * max(reaches):.0f} ms past the pauses beside the words", flush=True)

    def _sensible(self) -> Iterator[tuple[Utterance, str, list[str]]]:
        """Model-written edits that leave a sentence grammatical, for CMU ARCTIC's b0440 to b0489."""
        edits = json.loads(Path(__file__).with_name("arctic_edits.json").read_text())
        for row in (row for row in self.rows if row.id in edits):
            old, new = edits[row.id]
            yield row, re.sub(rf"\b{old}\b", new, row.text, count=1), [*{*_plain(old)} ^ {*_plain(new)}]

    def _arbitrary(self) -> Iterator[tuple[Utterance, str, list[str]]]:
        """Three replacements, an insertion and a deletion in turn, at the first, the last and three inner words."""
        for number, row in enumerate(self.rows[: self.options.edits]):
            words, new = row.text.split(), NEW_WORDS[number * 7 % len(NEW_WORDS)]
            place = round((len(words) - 1) * (number // 5 % 5) / 4)
            old, fresh = [(1, [new]), (1, [new]), (1, [new]), (0, [new]), (1, [])][number % 5]
            changed = _plain(" ".join([*words[place : place + old], *fresh]))
            words[place : place + old] = fresh
            yield row, " ".join(words), changed

    def long(self) -> None:
        """Ten minutes of two voices in turn, each mostly on a channel of its own, without a transcript."""
        voices = self.rows, list(read_corpus(self.options.other_voice))
        turns, seconds, number = [], 0.0, 0
        while seconds < 600:
            rows, balance = voices[number % 2], torch.tensor([[1.0], [0.2]]).roll(number % 2)
            wave = Audio.load(rows[number // 2 % len(rows)].audio).mono(44100)
            turns.append(torch.nn.functional.pad(wave * balance, (0, 13230)))
            seconds, number = seconds + turns[-1].shape[1] / 44100, number + 1
        audio, row = Audio(torch.cat(turns, 1), 44100), self.rows[50]
        at, old = sum(turn.shape[1] for turn in turns[:100]) / 44100, max(_plain(row.text), key=len)
        at += self.times(Audio.load(row.audio), row.text)[_plain(row.text).index(old)].mean()
        edited = vocable.edit(self.taste, audio, replace=(old, "yellow"), at=at)
        start = sum(turn.shape[1] for turn in turns[:100])
        heard = self.judge.transcribe(
            [Audio(edited.audio.samples[:, start : start + turns[100].shape[1]], 44100)], "en"
        )
        print(f"long: {edited.spans}, exact outside: {_untouched(audio, edited)}, heard: {heard}", flush=True)


def _plain(text: str) -> list[str]:
    return ["".join(filter(str.isalnum, word)) for word in text.lower().split()]


def _untouched(audio: Audio, edited: "vocable.pipelines.edit.Edited") -> bool:
    def outside(sound: Audio, side: str) -> torch.Tensor:
        cuts = [round(time * sound.sample_rate) for span in edited.spans for time in span[side]]
        return torch.cat(sound.samples.tensor_split(cuts, 1)[::2], 1)

    return torch.equal(outside(audio, "input"), outside(edited.audio, "output"))


def _reach(words: list[tuple[float, float, str]], span: dict) -> float:
    """How far a span goes into the words that it does not change."""
    start, end = span["input"]
    overlaps = sorted((min(end, last) - max(start, first) for first, last, _ in words), reverse=True)
    return max([0, *overlaps[len(span["old"].split()) :]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tokenizer")
    parser.add_argument("test", type=Path)
    parser.add_argument("--other-voice", type=Path, help="a manifest of another reader of some of those sentences")
    parser.add_argument("--parts", nargs="+", default=["resynthesis", "donors", "edits"])
    for name, count in {"clips": 100, "donors": 20, "edits": 50}.items():
        parser.add_argument(f"--{name}", type=int, default=count)
    trial = Trial(options := parser.parse_args())
    for part in options.parts:
        getattr(trial, part)()


if __name__ == "__main__":
    main()
