"""`demo`: from nothing to a model that speaks sentences it has never seen, or to an edit and an answer."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from vocable.data.corpus import read_corpus
from vocable.devices import pick_device
from vocable.errors import VocableError, unknown
from vocable.files import PathLike, check_output_folder, read_json, write_json, write_text
from vocable.noise import keyed
from vocable.pipelines.edit import edit
from vocable.pipelines.evaluate import evaluate
from vocable.pipelines.model import load
from vocable.pipelines.train import train
from vocable.pretrained.piper import Reader
from vocable.pretrained.recogniser import Recogniser
from vocable.progress import log, progress_bar

_MARKER = "demo.json"

_SLOTS = {
    "who": "Anna|Peter|Mary|Thomas|Susan|David|My brother|My sister|The doctor|The teacher|Our captain|Your mother",
    "did": "found|carried|painted|counted|dropped|wanted|opened|borrowed|noticed|ordered|cleaned|collected",
    "many": "two|three|four|five|six|seven|nine|ten|twelve|twenty|several|many",
    "kind": "red|green|yellow|purple|heavy|little|broken|golden|wooden|empty|strange|beautiful",
    "things": "boxes|bottles|baskets|windows|tables|letters|pictures|candles|jackets|chairs|books|umbrellas",
    "when": "yesterday|today|last night|last week|this morning|before dinner|after lunch|on Monday|on Friday|in June",
}
_SHAPES = ("{who} {did} {many} {kind} {things} {when}.", "{when}, {who} {did} {many} {kind} {things}.")
_MODEL_SENTENCES = 150
_QUESTION = "How many legs does a spider have?"


def demo(
    out: PathLike = "vocable-demo",
    kind: str | None = None,
    *,
    seed: int = 0,
    device: str | None = None,
    sentences: int = 400,
    unseen: int = 40,
    steps: int | None = None,
) -> dict[str, Any]:
    """Have a synthetic voice read `sentences`, train the `tiny` preset for `steps`, and judge `unseen` new sentences.

    With `kind` "taste", train `taste-tiny`, edit a new sentence, and train a TASLM that answers a spoken question.
    Run again, it takes up where it stopped.
    """
    if kind not in (None, "taste"):
        raise unknown("demo", kind, ["taste"])
    steps = steps or (600 if kind else 1200)
    folder, plan = Path(out), {"seed": seed, "sentences": sentences, "unseen": unseen}
    pick_device(device)
    check_output_folder(folder, _MARKER)
    if (folder / _MARKER).exists() and (before := read_json(folder / _MARKER)) != plan:
        raise VocableError(f"{folder} holds a demo made with {before}. Choose another --out.")
    reader = Reader(seed)
    write_json(folder / _MARKER, plan)

    texts = list(islice(filter(reader.can_time, _sentences(seed)), unseen + sentences))
    log.info("1 of %d: a Piper voice reads generated sentences.", 5 if kind else 3)
    test = _record(reader, texts[:unseen], folder / "corpus" / "test.jsonl")
    corpus = _record(reader, texts[unseen:], folder / "corpus" / "train.jsonl")
    if kind:
        edited = _edit_demo(corpus, test, folder / "taste", {"train.steps": steps, "train.seed": seed}, device)
        return edited | _answer_demo(reader, corpus, folder / "taste", max(1, steps // 10), seed, device)
    log.info("2 of 3: Mimi tokenizes them, and a small model learns from the tokens.")
    train("tiny", corpus, folder / "run", overrides={"train.steps": steps, "train.seed": seed}, device=device)
    log.info("3 of 3: the model speaks new sentences, and Whisper writes down what it hears.")
    judges = {"speaker": "none", "mos": "none"}
    result = evaluate(folder / "run", test, "tts", folder / "speech", judge=judges, seed=seed, device=device)
    return result | {"model": str(folder / "run"), "audio": str(folder / "speech" / "audio"), "example": texts[0]}


def _edit_demo(corpus: Path, test: Path, folder: Path, settings: dict[str, int], device: str | None) -> dict[str, Any]:
    log.info("2 of 5: Mimi and Whisper listen to them, and a small TASTE learns from what they hear.")
    stages = dict.fromkeys(("stages.text", "stages.continuous"), max(1, settings["train.steps"] // 8))
    train(
        "taste-tiny", corpus, folder / "run", overrides=settings | stages | {"train.batch_seconds": 30}, device=device
    )
    log.info("3 of 5: one word of a new sentence is replaced, and Whisper writes down what it hears.")
    row, things = next(read_corpus(test)), _SLOTS["things"].split("|")
    old = next(thing for thing in things if thing in (row.text or ""))
    new, after = things[things.index(old) - 1], folder / "edited.wav"
    edited = edit(folder / "run", row.audio, row.text, replace=(old, new), seed=settings["train.seed"], device=device)
    edited.save(after)
    (heard,) = Recogniser(device=device).transcribe([edited.audio], "en")
    files = {"tokenizer": str(folder / "run"), "before": str(row.audio), "after": str(after)}
    return files | {"text": row.text, "spans": edited.spans, "heard": heard}


def _answer_demo(
    reader: Reader, corpus: Path, folder: Path, steps: int, seed: int, device: str | None
) -> dict[str, Any]:
    log.info("4 of 5: a small text model learns to say each word with its TASTE code.")
    few, model = corpus.with_name("few.jsonl"), folder / "taslm"
    write_text(few, "".join(corpus.read_text().splitlines(keepends=True)[:_MODEL_SENTENCES]))
    settings = {"tokenizer": str(folder / "run"), "train.steps": steps, "train.seed": seed, "train.samples": 0}
    train("taslm-emb-tiny", few, model, overrides=settings, device=device)
    log.info("5 of 5: it hears a question, and answers aloud.")
    asked, answered = folder / "question.wav", folder / "answer.wav"
    reader.read(_QUESTION)[0].save(asked)
    answer = load(model, device).answer(asked, seed=seed, max_tokens=32)
    assert answer.audio
    answer.audio.save(answered)
    files = {"model": str(model), "asked": str(asked), "answered": str(answered)}
    return files | {"question": answer.question, "answer": answer.text}


def _sentences(seed: int) -> Iterator[str]:
    """Sentences without end, no two with the same words."""
    rng, seen = keyed(seed, "sentences"), set()
    while True:
        words = {slot: str(rng.choice(options.split("|"))) for slot, options in _SLOTS.items()}
        if (key := tuple(words.values())) not in seen:
            seen.add(key)
            shape = _SHAPES[rng.integers(len(_SHAPES))]
            if " " in words["who"]:
                words["who"] = words["who"].lower()
            text = shape.format(**words)
            yield text[0].upper() + text[1:]


def _record(reader: Reader, texts: list[str], manifest: Path) -> Path:
    if manifest.exists():
        return manifest
    rows = []
    with progress_bar("Reading", len(texts), "sentence") as bar:
        for number, text in enumerate(texts, 1):
            name = f"{manifest.stem}-{number:04}"
            audio, words = reader.read(text)
            audio.save(manifest.parent / "audio" / f"{name}.flac")
            rows.append({"id": name, "audio": f"audio/{name}.flac", "text": text, "words": words})
            bar.update()
    write_text(manifest, "".join(json.dumps(row) + "\n" for row in rows))
    return manifest
