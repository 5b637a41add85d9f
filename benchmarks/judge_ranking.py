"""Whether each metric ranks a recording over a noisy copy of it, and that over another speaker's.

    python benchmarks/judge_ranking.py MANIFEST [--judge speaker=py:judge_ranking.Resemblyzer]

The manifest has several speakers. Resemblyzer installs as ardit_voices.py says.
"""

import argparse
from pathlib import Path

import torch

from vocable.audio import Audio
from vocable.data.corpus import read_corpus
from vocable.noise import keyed
from vocable.pipelines.evaluate.figures import summary
from vocable.pipelines.evaluate.judges import Judges
from vocable.pipelines.evaluate.resynthesis import Clip, score_clips
from vocable.plugins import allow_typed

NOISE_DB = 10


class Resemblyzer:
    def __init__(self, name, device):
        from resemblyzer import VoiceEncoder, preprocess_wav

        self.encoder, self.prepare = VoiceEncoder(device, verbose=False), preprocess_wav

    def __call__(self, audio):
        return self.encoder.embed_utterance(self.prepare(audio.mono(16000).numpy()))


def noisy(audio, name):
    noise = torch.from_numpy(keyed(name).standard_normal(audio.samples.shape, "float32"))
    return Audio(audio.samples + noise * audio.samples.std() * 10 ** (-NOISE_DB / 20), audio.sample_rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--judge", action="append", default=[])
    given = parser.parse_args()
    allow_typed(given.judge)
    judges = Judges(given.judge, torch.device("cpu"))
    rows = list({row.speaker: row for row in read_corpus(given.manifest)}.values())
    clean = [Audio.load(row.audio) for row in rows]
    cases = clean, [noisy(audio, row.id) for audio, row in zip(clean, rows, strict=True)], clean[1:] + clean[:1]
    results = [
        summary(score_clips([Clip(*each, True) for each in zip(rows, clean, sounds, strict=True)], judges))
        for sounds in cases
    ]
    print(f"| {len(rows)} speakers | clean | noisy | another speaker |\n|---|---|---|---|")
    for name in (key for key in results[0] if f"{key}_items" in results[0] and not key.endswith("_original")):
        print(f"| `{name}` | {' | '.join(f'{result[name]:.2f}' for result in results)} |")
    print(results[0]["left_out"])


if __name__ == "__main__":
    main()
