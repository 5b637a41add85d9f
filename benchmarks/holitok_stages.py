"""What each stage of a HoliTok run has brought: the sound, and how much of the phones a linear probe reads.

    python benchmarks/holitok_stages.py runs/holitok --train train.jsonl --test test.jsonl

STOI is of the test set, decoded from the posterior's mean and from a sample. The probe is a logistic regression from
one sampled, standardised frame to the phone at the frame's middle. It is fitted on the
first clips of the training set, and scored on the test set. Both need `phones`.
"""

import argparse
import json
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch
import torch.nn.functional as F

import vocable
from vocable.data.corpus import read_corpus
from vocable.metrics.stoi import stoi
from vocable.tokenizers.holitok.learning import STAGES

PROBE_CLIPS = 300


def sampled(tokens, generator):
    return replace(
        tokens, latents=tokens.latents + tokens.deviation * torch.randn(tokens.latents.shape, generator=generator)
    )


def labelled_frames(rows, encoded, frame_rate):
    pairs = [
        (tokens.latents[frame], phone)
        for row, tokens in zip(rows, encoded, strict=True)
        for start, end, phone in row.phones
        for frame in range(tokens.steps)
        if start <= (frame + 0.5) / frame_rate < end
    ]
    return torch.stack([latent for latent, _ in pairs]), [phone for _, phone in pairs]


def probe_accuracy(train, test):
    (inputs, phones), names = train, sorted(set(train[1]))
    mean, deviation, wanted = inputs.mean(0), inputs.std(0), torch.tensor([names.index(each) for each in phones])
    probe = torch.nn.Linear(inputs.shape[1], len(names))
    optimizer = torch.optim.LBFGS(probe.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        (value := F.cross_entropy(probe((inputs - mean) / deviation), wanted)).backward()
        return value

    optimizer.step(loss)
    found = probe((test[0] - mean) / deviation).argmax(1)
    return sum(names[number] == phone for number, phone in zip(found, test[1], strict=True)) / len(found)


def measure(folder, train, test):
    tokenizer, generator = vocable.load_tokenizer(folder, "cpu"), torch.Generator().manual_seed(0)
    rate, result = tokenizer.spec.sample_rate, {}
    means = tokenizer.encode([row.audio for row in test])
    samples = [sampled(tokens, generator) for tokens in means]
    for name, encoded in (("stoi_of_means", means), ("stoi_of_samples", samples)):
        pairs = zip(test, tokenizer.decode(encoded), strict=True)
        scores = [
            stoi(vocable.Audio.load(row.audio).mono(rate).numpy(), back.samples[0].numpy(), rate) for row, back in pairs
        ]
        result[name] = sum(scores) / len(scores)
    if all(row.phones for row in test):
        seen = [sampled(tokens, generator) for tokens in tokenizer.encode([row.audio for row in train])]
        sides = (labelled_frames(*side, tokenizer.spec.frame_rate) for side in ((train, seen), (test, samples)))
        result["phone_accuracy"] = probe_accuracy(*sides)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--train", type=Path, required=True)
    parser.add_argument("--test", type=Path, required=True)
    given = parser.parse_args()
    train, test = list(islice(read_corpus(given.train), PROBE_CLIPS)), list(read_corpus(given.test))
    for folder in [*(given.run / stage for stage in STAGES if (given.run / stage).is_dir()), given.run]:
        print(json.dumps({"weights": folder.name, **measure(folder, train, test)}), flush=True)


if __name__ == "__main__":
    main()
