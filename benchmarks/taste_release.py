"""Load the released TASTE, and print its resynthesis WER and its QA accuracy beside the paper's.

python benchmarks/taste_release.py SPEECH.jsonl QUESTIONS.jsonl [--model MODEL] [--out DIR]
"""

import argparse
from pathlib import Path

import vocable
from vocable.tokenizers.taste.release import RELEASE

OTHER_JUDGES = dict.fromkeys(("speaker", "emotion", "mos", "visqol"), "none")


def row(label, result, name, paper):
    low, high = result[f"{name}_interval"] or [result[name]] * 2
    print(f"| {label} | {result[name]:.1%} ({low:.1%} to {high:.1%}) | {paper} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("speech", help="recordings with their text; the paper has LibriSpeech's test-clean")
    parser.add_argument("questions", help="spoken questions with their answers; the paper has LLaMA Questions")
    parser.add_argument("--model", default=RELEASE)
    parser.add_argument("--judge", default="openai/whisper-large-v3")
    parser.add_argument("--out", type=Path, help="keeps the audio, and lets the work resume")
    parser.add_argument("--device")
    parser.add_argument("--precision", default="bf16")
    options = parser.parse_args()
    model, judge = vocable.load(options.model, options.device, options.precision), {"words": options.judge}
    print(f"Loaded strictly. The tokenizer's fingerprint is {model.tokenizer.fingerprint}.\n")
    print("| | here (95% interval) | paper |\n|---|---|---|")
    out = options.out
    result = vocable.evaluate(model.tokenizer, options.speech, out=out and out / "speech", judge=judge | OTHER_JUDGES)
    row("WER of the originals", result, "wer_original", "2.1%")
    row("WER of the resynthesis", result, "wer", "4.4%")
    result = vocable.evaluate(model, options.questions, "qa", out and out / "questions", judge=judge)
    row("QA accuracy of the text", result, "text_accuracy", "57.6%")
    row("QA accuracy of the speech", result, "speech_accuracy", "")


if __name__ == "__main__":
    main()
