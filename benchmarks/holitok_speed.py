"""Time Vocable's HoliTok beside its authors' code, on the same weights and audio. Their `holitok` must be importable.

python benchmarks/holitok_speed.py MODEL.pt FOLDER_OF_RECORDINGS [--seconds 1 5 30]
"""

import argparse
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from holitok import HoliTok
from timing import best_times

import vocable

RATE = 48000


def decibels(found, expected):
    return f"{20 * (expected.norm() / (found - expected).norm()).log10():.0f} dB"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkpoint")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=int, nargs="+", default=[1, 5, 30])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32", help="of Vocable's decoder; the authors' stays in fp32")
    options = parser.parse_args()
    ours = vocable.load_tokenizer(options.checkpoint, options.device, options.precision, keep_tail=False)
    theirs = HoliTok("HoliTok-Base", options.checkpoint, device=options.device)
    speech = torch.cat([vocable.Audio.load(path).mono(RATE) for path in islice(sorted(options.folder.iterdir()), 20)])

    def encode(wave, results):
        results["encode"] = theirs.encode(wave[None, None])[0].T.cpu()

    def decode(latents, results):
        results["decode"] = theirs.decode(latents.T[None])[0].cpu()

    print("Seconds of audio per second\n\n| case | Vocable | authors | speed-up | agreement |\n|---|---|---|---|---|")
    for seconds in options.seconds:
        clip, results = vocable.Audio(speech[: seconds * RATE], RATE), {}
        tokens = ours.encode(clip)
        found = {"encode": tokens.latents, "decode": ours.decode(tokens).samples}
        for verb, runs in [
            ("encode", [partial(ours.encode, clip), partial(encode, clip.samples[0], results)]),
            ("decode", [partial(ours.decode, tokens), partial(decode, tokens.latents, results)]),
        ]:
            repeats = max(1, min(4, 10 // seconds)) if options.device == "cpu" else 4
            mine, other = (seconds / taken for taken in best_times(runs, repeats))
            agreement = decibels(found[verb], results[verb])
            print(f"| {verb}, {seconds} s | {mine:.2f} | {other:.2f} | {mine / other:.2f}x | {agreement} |", flush=True)


if __name__ == "__main__":
    main()
