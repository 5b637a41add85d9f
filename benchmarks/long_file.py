"""The time and peak memory of encoding and decoding one long recording, each in a process of its own.

python benchmarks/long_file.py TOKENIZER RECORDING [--minutes 2 60]
"""

import argparse
import tempfile
import time
from pathlib import Path

from timing import apart, peak_gigabytes

import vocable
from vocable.audio import save_pieces


def run(name: str, source: Path, out: Path) -> tuple[float, float]:
    tokenizer, start = vocable.load_tokenizer(name, "cpu"), time.perf_counter()
    if source.suffix == ".wav":
        tokenizer.encode(source).save(out)
    else:
        save_pieces(tokenizer.decode_pieces(vocable.Tokens.load(source)), out, tokenizer.spec.sample_rate)
    return time.perf_counter() - start, peak_gigabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tokenizer")
    parser.add_argument("recording", help="which is repeated to each length")
    parser.add_argument("--minutes", type=float, nargs="+", default=[2, 60])
    parser.add_argument("--only-encode", action="store_true")
    options = parser.parse_args()
    clip = vocable.Audio.load(options.recording)
    print("| minutes | | times real time | peak GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        sound, tokens = Path(folder, "long.wav"), Path(folder, "long.safetensors")
        for minutes in options.minutes:
            samples = clip.samples.repeat(1, int(minutes * 60 / clip.seconds) + 1)
            vocable.Audio(samples[:, : round(minutes * 60 * clip.sample_rate)], clip.sample_rate).save(sound)
            for verb, files in [("encode", (sound, tokens)), ("decode", (tokens, sound))][: 2 - options.only_encode]:
                seconds, gigabytes = apart(run, options.tokenizer, *files)
                print(f"| {minutes:g} | {verb} | {minutes * 60 / seconds:.1f} | {gigabytes:.2f} |", flush=True)


if __name__ == "__main__":
    main()
