"""Whether a model follows its voice prompts and its styles.

    pip install resemblyzer && pip install --force-reinstall webrtcvad-wheels
    export TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1  # Resemblyzer's own weights are in a format from before torch 1.6.
    python benchmarks/ardit_voices.py MODEL SENTENCES.jsonl --seen HELD_OUT.jsonl... --unseen OTHERS.jsonl

Of each speaker, one clip is the prompt and up to three others give Resemblyzer's idea of the voice. A trial is one
sentence. It counts if its embedding is closer to the prompt's speaker than to each of the others in the group.
"""

import argparse
import json
from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
from resemblyzer import VoiceEncoder, preprocess_wav

import vocable
from vocable.data.corpus import read_corpus

CLIPS, FEWEST_CLIPS = 4, 3


def speakers(manifests):
    clips = defaultdict(list)
    for row in (row for manifest in manifests for row in read_corpus(manifest)):
        clips[row.speaker].append(row)
    return {
        name: sorted(own[:CLIPS], key=lambda row: len(row.text))
        for name, own in clips.items()
        if len(own) >= FEWEST_CLIPS
    }


def trials(model, group, texts, transcribed):
    encoder = VoiceEncoder("cpu", verbose=False)

    def embed(sounds):
        return encoder.embed_speaker([preprocess_wav(sound.mono(16000).numpy()) for sound in sounds])

    known = np.stack([embed(vocable.Audio.load(row.audio) for row in rows[1:]) for rows in group.values()])
    right = {}
    for number, (name, (prompt, *_)) in enumerate(group.items()):
        voice = model.voice(prompt.audio, prompt.text if transcribed else None)
        right[name] = sum(int((known @ embed([each])).argmax()) == number for each in model.speak(texts, voice, number))
    return {"closest": sum(right.values()) / len(group) / len(texts), "of": len(texts), "right": right}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--seen", type=Path, nargs="+", required=True)
    parser.add_argument("--unseen", type=Path, nargs="+", default=[])
    parser.add_argument("--count", type=int, default=10, help="of sentences for each speaker")
    given = parser.parse_args()
    model, seen = vocable.load(given.model), speakers(given.seen)
    texts = [row.text for row in islice(read_corpus(given.sentences), given.count)]
    for name, group, transcribed in [
        ("seen", seen, False),
        ("seen", seen, True),
        ("unseen", speakers(given.unseen), False),
    ]:
        if group:
            result = trials(model, group, texts, transcribed)
            print(json.dumps({"speakers": name, "transcript": transcribed, **result}), flush=True)
    for name, (prompt, *_) in seen.items():
        styles = None, "slow", "fast"
        plain, *others = (sum(each.seconds for each in model.speak(texts, prompt.audio, style=s)) for s in styles)
        lengths = {style: round(seconds / plain, 2) for style, seconds in zip(styles[1:], others, strict=True)}
        print(json.dumps({"speaker": name, "length": lengths}), flush=True)


if __name__ == "__main__":
    main()
