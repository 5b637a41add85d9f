"""Fine-tune a one-voice model on minutes of other speakers, and measure whose voice it then has.

pip install resemblyzer && pip install --force-reinstall webrtcvad-wheels
export TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1  # Resemblyzer's own weights are in a format from before torch 1.6.
python benchmarks/voice_shift.py MODEL ITS_TEST_MANIFEST OTHER_MANIFEST SPEAKER... [--set key=value ...]

Similarity is the cosine between Resemblyzer's speaker embeddings. Each speaker's is taken from three clips that the
fine-tuning does not see.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from resemblyzer import VoiceEncoder, preprocess_wav

import vocable
from vocable.data.corpus import read_corpus
from vocable.data.manifest import Utterance
from vocable.settings import read_overrides

HELD_OUT = 3


def write_manifest(path: Path, rows: list[Utterance]) -> Path:
    lines = (json.dumps({"id": row.id, "audio": str(row.audio.path.resolve()), "text": row.text}) for row in rows)
    path.write_text("\n".join(lines))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("test", type=Path, help="sentences to speak, recorded in the model's own voice")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("speakers", nargs="+")
    parser.add_argument("--sentences", type=int, default=20)
    parser.add_argument("--set", nargs="+", default=[], help="settings over those of tiny-finetune")
    options, encoder = parser.parse_args(), VoiceEncoder("cpu", verbose=False)

    def voice(paths: Iterable[Path]) -> np.ndarray:
        return encoder.embed_speaker([preprocess_wav(vocable.Audio.load(path).mono(16000).numpy()) for path in paths])

    sentences = list(read_corpus(options.test, None))[: options.sentences]
    corpus = list(read_corpus(options.manifest, None))
    rows = {name: [row for row in corpus if row.speaker == name] for name in options.speakers}
    voices = {"own": voice(row.audio for row in sentences)}
    voices |= {name: voice(row.audio for row in own[-HELD_OUT:]) for name, own in rows.items()}
    print(f"| model | speech | time | {' | '.join(f'like {name}' for name in voices)} | WER |")
    print("|---" * (len(voices) + 4) + "|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        test = write_manifest(folder / "test.jsonl", sentences)

        def report(title: str, model: Path, cost: str) -> None:
            result = vocable.evaluate(model, test, "tts", folder / f"spoken-{title}")
            spoken = voice((folder / f"spoken-{title}" / "audio").iterdir())
            likeness = " | ".join(f"{spoken @ other:.2f}" for other in voices.values())
            print(f"| {title} | {cost} | {likeness} | {result['wer']:.1%} |", flush=True)

        report("parent", options.model, "|")
        for speaker, own in rows.items():
            data, began = write_manifest(folder / f"{speaker}.jsonl", own[:-HELD_OUT]), time.perf_counter()
            settings = {"init": options.model} | read_overrides(options.set)
            vocable.train("tiny-finetune", data, folder / speaker, overrides=settings)
            cost = f"{vocable.info(data)['hours'] * 60:.1f} min | {time.perf_counter() - began:.0f} s"
            report(speaker, folder / speaker, cost)


if __name__ == "__main__":
    main()
