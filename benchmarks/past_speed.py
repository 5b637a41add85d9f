"""Time Vocable's PAST beside its authors' code, on the same weights and audio. Their `past` package must be importable.

python benchmarks/past_speed.py CHECKPOINT FOLDER_OF_RECORDINGS
"""

import argparse
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from past.models.past_model import PastModel
from timing import best_times
from torch import Tensor

import vocable

RATE = 16000
CORPUS = (1, 2, 3, 3, 4, 4, 5, 5, 6, 7, 9, 11)  # seconds


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkpoint")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=2, help="runs of each case, of which the fastest counts")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32", help="of both sides of Vocable's; the authors' stays in fp32")
    options = parser.parse_args()
    ours = vocable.load_tokenizer(options.checkpoint, options.device, options.precision, options.precision)
    theirs = PastModel.from_pretrained(options.checkpoint, options.device)
    speech = torch.cat([vocable.Audio.load(path).mono(RATE) for path in islice(sorted(options.folder.iterdir()), 40)])

    # Their code takes one clip at a time, since padding would change its codes.
    def encode(waves: list[Tensor]) -> list[Tensor]:
        return [theirs.encode(wave[None, None].to(options.device))[0].cpu() for wave in waves]

    def decode(codes: list[Tensor]) -> list[Tensor]:
        return [theirs.decode(each.to(options.device)).cpu() for each in codes]

    print(f"Seconds of audio per second, with Vocable in {options.precision}\n")
    print("| case | Vocable | authors | speed-up | agreement |\n|---|---|---|---|---|")
    for name, seconds in {"1 s": [1], "5 s": [5], "30 s": [30], f"{len(CORPUS)} clips": CORPUS}.items():
        waves = list(speech[: sum(seconds) * RATE].split([each * RATE for each in seconds]))
        clips = [vocable.Audio(wave, RATE) for wave in waves]
        tokens, codes = ours.encode(clips), encode(waves)
        same = (torch.cat([each.codes for each in tokens]) == torch.cat(codes, 2)[0].T).float()
        tokens = [replace(each, codes=other[0].T.contiguous()) for each, other in zip(tokens, codes, strict=True)]
        expected = torch.cat(decode(codes), 2).flatten()
        error = torch.cat([each.samples[0] for each in ours.decode(tokens)]) - expected
        agreement = {
            "encode": f"{same.mean():.2%} of codes, {same[:, 0].mean():.2%} of the first level's",
            "decode": f"{20 * (expected.std() / error.norm() * len(error) ** 0.5).log10():.0f} dB",
        }
        for verb, runs in [
            ("encode", [partial(ours.encode, clips), partial(encode, waves)]),
            ("decode", [partial(ours.decode, tokens), partial(decode, codes)]),
        ]:
            mine, other = (sum(seconds) / taken for taken in best_times(runs, options.repeats))
            print(
                f"| {verb}, {name} | {mine:.1f} | {other:.1f} | {mine / other:.2f}x | {agreement[verb]} |", flush=True
            )


if __name__ == "__main__":
    main()
