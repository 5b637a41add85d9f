"""Time Vocable's Mimi beside transformers' MimiModel, on the same weights and audio, and print a Markdown table.

python benchmarks/tokenizer_speed.py FOLDER_OF_RECORDINGS
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from timing import best_times
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vocable.audio import Audio
from vocable.tokenizers import Tokenizer, load_tokenizer
from vocable.tokens import Tokens

RATE, HOP, LEVELS = 24000, 1920, 8
REFERENCE_BATCH = 8

# A name, its seconds of audio, Vocable's way, and the reference's ways, of which the fastest counts.
Case = tuple[str, float, Callable[[], object], list[Callable[[], object]]]


class Reference:
    """MimiModel on lists of tensors. Codes are [steps, levels]."""

    def __init__(self, device: torch.device) -> None:
        self.model = transformers.MimiModel.from_pretrained("kyutai/mimi").to(device)
        self.device = device
        # Transformers renamed its cache arguments between the versions that Vocable supports.
        names = transformers.models.mimi.modeling_mimi.MimiEncoderOutput.__dataclass_fields__
        self.cache = "cache" if "encoder_cache" in names else "past_key_values"

    def encode(self, waves: list[Tensor], batch: int) -> list[Tensor]:
        return [
            self.model.encode(padded[:, None], num_quantizers=LEVELS).audio_codes.mT.cpu()
            for padded in self._batches(waves, batch)
        ]

    def decode(self, codes: list[Tensor], batch: int) -> list[Tensor]:
        return [self.model.decode(padded.mT).audio_values.cpu() for padded in self._batches(codes, batch)]

    def stream_encode(self, wave: Tensor, frames: int) -> None:
        state = {}
        for chunk in wave.to(self.device).split(frames * HOP):
            output = self.model.encode(chunk[None, None], num_quantizers=LEVELS, use_streaming=True, **state)
            state = {name: output[name] for name in ("padding_cache", f"encoder_{self.cache}")}
            output.audio_codes.cpu()

    def stream_decode(self, codes: Tensor, frames: int) -> None:
        """Less work than a true stream: MimiModel keeps no convolution state here, so its audio differs."""
        state = {f"decoder_{self.cache}": transformers.DynamicCache(config=self.model.config)}
        for chunk in codes.to(self.device).split(frames):
            self.model.decode(chunk.T[None], **state).audio_values.cpu()

    def _batches(self, items: list[Tensor], batch: int) -> Iterator[Tensor]:
        items = sorted(items, key=len)
        for start in range(0, len(items), batch):
            yield pad_sequence(items[start : start + batch], batch_first=True).to(self.device)


def stream_encode(mimi: Tokenizer, wave: Tensor, frames: int) -> None:
    stream = mimi.encoder_stream()
    for chunk in wave.split(frames * HOP):
        stream.push(chunk)


def stream_decode(mimi: Tokenizer, tokens: Tokens, frames: int) -> None:
    stream = mimi.decoder_stream()
    for codes in tokens.codes.split(frames):
        stream.push(replace(tokens, codes=codes, latents=None, num_samples=len(codes) * HOP))


def cases(mimi: Tokenizer, reference: Reference, corpus: list[Tensor]) -> Iterator[Case]:
    joined = torch.cat(corpus)
    short, long = joined[: 25 * HOP], joined[: 375 * HOP]
    for name, waves in ("short clip", [short]), ("long clip", [long]), (f"corpus of {len(corpus)} clips", corpus):
        clips = [Audio(wave, RATE) for wave in waves]
        tokens = mimi.encode(clips)
        codes = [item.codes for item in tokens]
        seconds = sum(clip.seconds for clip in clips)
        batches = {1, min(REFERENCE_BATCH, len(waves))}
        encoders = [partial(reference.encode, waves, batch) for batch in batches]
        decoders = [partial(reference.decode, codes, batch) for batch in batches]
        yield f"encode, {name}", seconds, partial(mimi.encode, clips), encoders
        yield f"decode, {name}", seconds, partial(mimi.decode, tokens), decoders

    wave = joined[: 48 * HOP]
    streamed, seconds = mimi.encode(Audio(wave, RATE)), len(wave) / RATE
    for frames in 1, 4:
        name = f"stream of {frames}-frame chunks"
        encoder = partial(reference.stream_encode, wave, frames)
        decoder = partial(reference.stream_decode, streamed.codes, frames)
        yield f"encode, {name}", seconds, partial(stream_encode, mimi, wave, frames), [encoder]
        yield f"decode, {name}", seconds, partial(stream_decode, mimi, streamed, frames), [decoder]


def read_corpus(folder: Path, seconds: float) -> list[Tensor]:
    """The folder's first recordings, each filled up to a whole frame so that both sides do the same work."""
    waves: list[Tensor] = []
    for path in sorted(folder.iterdir()):
        wave = Audio.load(path).mono(RATE)
        waves.append(F.pad(wave, (0, -len(wave) % HOP)))
        if sum(map(len, waves)) >= seconds * RATE:
            break
    return waves


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="a folder that holds only recordings of speech")
    parser.add_argument("--seconds", type=float, default=40, help="the size of the corpus")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each case, of which the fastest counts")
    parser.add_argument("--device")
    options = parser.parse_args()

    mimi = load_tokenizer("mimi", options.device)
    reference = Reference(mimi.device)
    corpus = read_corpus(options.folder, options.seconds)
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    print(f"Seconds of audio per second, in fp32 on {mimi.device} ({torch.get_num_threads()} threads), {versions}\n")
    print("| case | audio | Vocable | transformers | speed-up |\n|---|---|---|---|---|")
    for name, seconds, ours, theirs in cases(mimi, reference, corpus):
        mine, *others = best_times([ours, *theirs], options.repeats)
        other = min(others)
        cells = name, f"{seconds:.1f} s", f"{seconds / mine:.1f}", f"{seconds / other:.1f}", f"{other / mine:.2f}x"
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
