"""A TASLM's speed: a continuation beside the way its authors generate, and the wait for an answer's first sound.

    python benchmarks/taslm_speed.py runs/taslm --prompt clip.wav --questions questions.jsonl

Their way is rebuilt here on the same model: no cache, and both heads at every position of every pass. Both sides are
greedy and must write the same ids. Neither decodes speech.
"""

import argparse
import statistics
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch
from timing import best_times

import vocable
from vocable.data.corpus import read_corpus
from vocable.layers.packing import Packing
from vocable.lm.layouts import aligned, spoken_turn
from vocable.lm.parts import Compose
from vocable.lm.sequence import Marker, Sequence, pack
from vocable.noise import Noise, keyed
from vocable.text.bridge import Bridge
from vocable.text.prompts import Prompter

WORDS, QUESTIONS = 64, 20


@torch.no_grad()
def without_cache(model, bridge, prompt):
    lm, sequence, before = model.lm, Sequence(), None
    sequence.add_text(prompt.opening, Marker.PLAIN)
    for word, letters, step in zip(prompt.words, prompt.letters, prompt.speech, strict=True):
        sequence.add_aligned(word, before, letters)
        before = step
    ids, word, finished = [], [], 0
    while True:
        packed = pack([sequence])
        hidden = lm.hidden(packed, Packing(packed.lengths, lm.device))
        logits = lm.backbone.logits(hidden)[-1].index_fill(0, torch.tensor(model.vocabulary.control_ids), -torch.inf)
        states = lm.for_head(hidden, packed, torch.arange(len(hidden)))
        steps = lm.head.sample(states, Noise([keyed(0)], [len(states)], lm.device), 0)
        if word and bridge.starts_word(word, int(logits.argmax())):
            word, before, finished = [], lm.space.convert(lm.space.codes(steps[-1:]))[0], finished + 1
            if finished == WORDS:
                return ids
        word.append(int(logits.argmax()))
        ids.append(word[-1])
        sequence.add_aligned(word[-1:], before, bridge.letters(word))


def continuation(model, clip):
    bridge, heard = Bridge(model.vocabulary, model.tokenizer.language), model.listen(clip)
    prompt = spoken_turn(bridge, heard.words, Prompter(model.vocabulary, True).plain, model.lm.space.steps(heard))
    expected = without_cache(model, bridge, prompt)

    def ours():
        script = aligned(replace(prompt, then=Compose(bridge, len(expected), WORDS + 1)))
        assert model.generate([script], temperature=0)[0].ids == expected

    mine, theirs = best_times([ours, lambda: without_cache(model, bridge, prompt)], 2)
    print(f"{WORDS} words after {heard.steps}: {mine:.2f} s against {theirs:.2f} s, {theirs / mine:.1f}x")


def first_sound(model, manifest):
    waits = []
    for row in islice(read_corpus(manifest), QUESTIONS + 1):
        audio, start = vocable.Audio.load(row.audio), time.perf_counter()
        next(model.stream_answer(audio))
        waits.append(time.perf_counter() - start)
    first, *waits = waits
    print(
        f"First sound of {len(waits)} answers: median {statistics.median(waits):.2f} s, longest {max(waits):.2f} s "
        f"(and {first:.2f} s for the first question of all)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--prompt", type=Path, required=True)
    parser.add_argument("--questions", type=Path, required=True)
    given = parser.parse_args()
    model = vocable.load(given.model, "cpu")
    first_sound(model, given.questions)
    continuation(model, given.prompt)


if __name__ == "__main__":
    main()
