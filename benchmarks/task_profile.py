"""Where the time of each task goes, for each model, from a recording or a text to the result.

python benchmarks/task_profile.py MANIFEST MODEL... [--precision fp32]
"""

import argparse
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from unittest import mock

import vocable
from vocable.data.corpus import read_corpus
from vocable.pretrained.aligner import CtcAligner
from vocable.pretrained.whisper import Whisper

ANSWER_TOKENS = 32


class Clock:
    """A stage's seconds leave out those of the stages within it."""

    def __init__(self):
        self.seconds, self._open, self._since = Counter(), ["the rest"], time.perf_counter()

    def mark(self):
        now = time.perf_counter()
        self.seconds[self._open[-1]] += now - self._since
        self._since = now

    def timed(self, stage, work):
        def run(*arguments, **options):
            self.mark()
            self._open.append(stage)
            try:
                return work(*arguments, **options)
            finally:
                self.mark()
                self._open.pop()

        return run


@contextmanager
def stages(model):
    lm, tokenizer, clock = model.lm, model.tokenizer, Clock()
    methods = {
        "encoder": [(tokenizer, "encode")],
        "aligner": [(CtcAligner, "rough_text"), (CtcAligner, "align")],
        "Whisper's decoder": [(Whisper, "write")],
        "backbone": [(lm, "hidden"), (lm.backbone, "logits")],
        "speech head": [(lm.head, "sample")],
        "decoder": [(tokenizer, "decode"), (tokenizer, "decode_timed")],
    }
    with ExitStack() as patches:
        for stage, own in methods.items():
            for owner, name in own:
                patches.enter_context(mock.patch.object(owner, name, clock.timed(stage, getattr(owner, name))))
        yield clock
        clock.mark()


def tasks(model):
    """Each takes a row of the manifest."""
    able = {
        "speak": ("tts", lambda row: model.speak(row.text)),
        "transcribe": ("asr", lambda row: model.transcribe(row.audio)),
        "answer": ("qa", lambda row: model.answer(row.audio, max_tokens=ANSWER_TOKENS)),
    }
    found = {name: work for name, (task, work) in able.items() if task in model.tasks}
    if model.tokenizer.language:
        found["edit"] = lambda row: vocable.edit(model, row.audio, row.text, to=f"{row.text} Thank you.")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--rows", type=int, default=4, help="after one to warm up")
    given = parser.parse_args()
    first, *rows = islice(read_corpus(given.manifest), given.rows + 1)
    print("| model | task | seconds | where they go |\n|---|---|---|---|")
    for name in given.models:
        model = vocable.load(name, "cpu", given.precision)
        for task, work in tasks(model).items():
            work(first)
            with stages(model) as clock:
                for row in rows:
                    work(row)
            total = clock.seconds.total()
            shares = ", ".join(f"{stage} {own / total:.0%}" for stage, own in clock.seconds.most_common())
            print(f"| {Path(name).name} | {task} | {total / len(rows):.2f} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
