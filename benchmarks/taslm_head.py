"""Whether a TASLM's speech head has learnt: its error on held-out words, beside two predictors that know less.

    python benchmarks/taslm_head.py runs/taslm --train stores/train --test stores/test

The error is minus the head's score: nats a level for codes, and the squared error of unit-variance latents otherwise.
`context_free` predicts the training set's code frequencies or mean latent. `shuffled` is the model with each word's
input code taken from another word of the test set, and `backbone_shuffled` leaves the hints as they are.
Intervals are paired, over utterances.
"""

import argparse
import json

import torch

import vocable
from vocable.layers.packing import Packing, count_within
from vocable.lm.layouts import spoken_turn, teach
from vocable.lm.sequence import pack
from vocable.metrics.bootstrap import ratio_interval
from vocable.text.bridge import Bridge
from vocable.text.prompts import Prompter


def context_free_errors(model, train, steps):
    seen = torch.cat([model.lm.space.steps(example.tokens) for example in train])
    if seen.is_floating_point():
        return [(own - seen.mean(0)).square().mean(1) for own in steps]
    counts = torch.stack([level.bincount(minlength=model.tokenizer.spec.codebook_size) for level in seen.T]) + 0.5
    surprise = -(counts / counts.sum(1, keepdim=True)).log()
    return [surprise.gather(1, own.T).mean(0) for own in steps]


@torch.no_grad()
def model_errors(model, examples, fused, hinted, targets):
    """`fused` are the steps that the backbone reads, and `hinted` those that its hints give the head."""
    opening, bridge = Prompter(model.vocabulary, True).plain, Bridge(model.vocabulary, model.tokenizer.language)

    def packed(inputs):
        turns = (spoken_turn(bridge, e.tokens.words, opening, own) for e, own in zip(examples, inputs, strict=True))
        return pack([teach("aligned", turn) for turn in turns])

    fused, hinted = packed(fused), packed(hinted)
    hidden = model.lm.hidden(fused, Packing(fused.lengths, model.lm.device))
    hidden = model.lm.for_head(hidden, hinted, hinted.speech_targets[0])
    return (-model.lm.head.score(hidden, torch.cat(targets), count_within(list(map(len, targets))))).split(
        list(map(len, targets))
    )


def measure(model, train, test):
    steps = [model.lm.space.steps(example.tokens) for example in test]
    order = torch.randperm(sum(map(len, steps)), generator=torch.Generator().manual_seed(0))
    shuffled = torch.cat(steps)[order].split(list(map(len, steps)))
    errors = {
        "model": model_errors(model, test, steps, steps, steps),
        "context_free": context_free_errors(model, train, steps),
        "shuffled": model_errors(model, test, shuffled, shuffled, steps),
        "backbone_shuffled": model_errors(model, test, shuffled, steps, steps),
    }
    sums = {name: torch.stack([own.sum() for own in each]) for name, each in errors.items()}
    result = {"words": len(order)} | {name: float(each.sum()) / len(order) for name, each in sums.items()}
    for name in list(errors)[1:]:
        result[f"gain_over_{name}"] = ratio_interval((sums[name] - sums["model"]).tolist(), list(map(len, steps)))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--train", required=True)
    parser.add_argument("--test", required=True)
    given = parser.parse_args()
    print(json.dumps(measure(vocable.load(given.model, "cpu"), vocable.Store(given.train), vocable.Store(given.test))))


if __name__ == "__main__":
    main()
