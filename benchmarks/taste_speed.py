"""Time TASTE's tokenizing without a transcript, beside the way of its authors with the same Whisper.

python benchmarks/taste_speed.py TOKENIZER FOLDER_OF_RECORDINGS

That way is `transformers`' recognition of the clip filled to 30 s, a second pass of the encoder, and as many decoder
blocks as the aggregator has over all 1,500 frames. It gives no word times, which Vocable's time includes.
"""

import argparse
import copy
from functools import partial
from pathlib import Path

import torch
from timing import best_times

import vocable
from vocable.tokenizers.taste.listener import Listener
from vocable.tokenizers.taste.network import TasteNetwork

RATE = 16000


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tokenizer")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--whisper", help="another one, with an untrained aggregator, which is as fast")
    options = parser.parse_args()
    taste = vocable.load_tokenizer(options.tokenizer)
    if options.whisper:
        settings, quantizer = taste.saved.taste, taste.network.quantizer
        taste.listener = Listener(options.whisper, settings.aggregator.shallow_layer).to(taste.device)
        taste.network = TasteNetwork(settings, taste.listener, taste.vocabulary.size, taste.vocoder).to(taste.device)
        taste.network.quantizer = quantizer
    whisper, waves = (
        taste.listener.whisper,
        [vocable.Audio.load(p).mono(RATE) for p in sorted(options.folder.iterdir())[:8]],
    )
    aggregator = copy.deepcopy(whisper.model.model.decoder)
    aggregator.layers = aggregator.layers[: taste.saved.taste.aggregator.depth]

    def theirs(clips: list[vocable.Audio]) -> None:
        for clip in clips:
            mel = whisper.extractor(clip.samples[0].numpy(), sampling_rate=RATE, return_tensors="pt").input_features
            ids = whisper.model.generate(mel := mel.to(taste.device), language="en", task="transcribe")
            heard = whisper.model.model.encoder(mel).last_hidden_state
            aggregator(ids, encoder_hidden_states=heard, use_cache=False).last_hidden_state.cpu()

    print("Seconds of audio per second\n\n| case | Vocable | two padded passes | speed-up |\n|---|---|---|---|")
    for name, group in {
        "one sentence": waves[:1],
        "8 sentences": waves,
        "one long clip": [torch.cat(waves[:6])],
    }.items():
        clips = [vocable.Audio(wave, RATE) for wave in group]
        seconds = sum(clip.seconds for clip in clips)
        mine, other = best_times([partial(taste.encode, clips), partial(theirs, clips)], options.repeats)
        print(
            f"| {name}, {seconds:.0f} s | {seconds / mine:.1f} | {seconds / other:.1f} | {other / mine:.2f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
