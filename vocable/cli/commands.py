"""The commands. Each reaches its pipeline through `vocable`, which imports it only then."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import vocable
from vocable.cli import models, scores
from vocable.cli.options import (
    AudioOut,
    Device,
    Either,
    Json,
    Language,
    Precision,
    Seed,
    Tokenizer,
    check_audio_out,
    check_tokens_out,
    show,
)
from vocable.cli.serve import serve

app = typer.Typer(
    help=vocable.__doc__,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@dataclass
class _Encoding:
    keep_tail: bool = True


@app.command()
def demo(
    kind: Annotated[str | None, Argument(help="'taste' edits and answers. By default a model speaks.")] = None,
    out: Annotated[Path, Option(help="The folder for the corpus, the run and the speech.")] = Path("vocable-demo"),
    seed: Seed = 0,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Make a small corpus, train a model on it, and hear it speak."""
    result = vocable.demo(out, kind, seed=seed, device=device)
    if kind:
        summary = (
            f"Before: {result['text']} ({result['before']})\n"
            f"After, as Whisper hears it: {result['heard']} ({result['after']})\n"
            f"Asked: {result['question']} ({result['asked']})\n"
            f"Answered: {result['answer']} ({result['answered']})\n"
            f"Try your own: vocable answer {result['model']} question.wav --out answer.wav"
        )
        show(result, as_json, summary)
        return
    summary = (
        f"Word error rate on {result['utterances']} unseen sentences: {result['wer']:.1%}\n"
        f"Listen to them in {result['audio']}\n"
        f'Try your own: vocable speak {result["model"]} "{result["example"]}" --out mine.wav'
    )
    show(result, as_json, summary)


@app.command()
def prepare(
    data: Annotated[Path, Argument(help="A corpus: a list of recordings, a folder, an archive or a pattern.")],
    tokenizer: Tokenizer,
    out: Annotated[Path, Option(help="The store's folder.")],
    language: Language = None,
    align: Annotated[bool, Option(help="Find word or character times where the corpus has none.")] = True,
    aligner: Annotated[str | None, Option(help="A CTC or Whisper model, in place of the language's own.")] = None,
    copies: Annotated[int, Option(help="Augmented copies of each recording.")] = 0,
    split: Annotated[float | None, Option(metavar="SECONDS", help="Cut longer recordings at their pauses.")] = None,
    transcribe: Annotated[bool, Option("--transcribe", help="Write the text of recordings that have none.")] = False,
    recogniser: Annotated[str | None, Option(help="The Whisper that does so. By default whisper-small.")] = None,
    drop_misaligned: Annotated[bool, Option("--drop-misaligned", help="Leave out clips unlike their text.")] = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="List bad rows, and do not stop at them.")] = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Tokenize a corpus into a store."""
    options: dict[str, Any] = {"language": language, "align": align, "aligner": aligner, "copies": copies}
    options |= {"split": split, "transcribe": transcribe, "recogniser": recogniser, "drop_misaligned": drop_misaligned}
    vocable.prepare(data, tokenizer, out, **options, skip_bad=skip_bad, device=device)
    show(vocable.info(out), as_json)


@app.command()
def train(
    config: Annotated[str, Argument(help="A preset or a YAML file.")],
    data: Annotated[list[Path], Option(help="A corpus or a store. Give several to mix them, by data.weights=.")],
    out: Annotated[Path, Option(help="The run's folder.")],
    settings: Annotated[list[str] | None, Argument(help="Overrides, as key=value.")] = None,
    valid: Annotated[Path | None, Option(help="Validation data. By default a share of --data, by id.")] = None,
    seed: Annotated[int | None, Option(help="Short for train.seed=.")] = None,
    precision: Annotated[str | None, Option(help="Short for train.precision=.")] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Train a model or a tokenizer. Run the same command again to resume."""
    from vocable.settings import read_overrides

    flags = {
        key: value for key, value in {"train.seed": seed, "train.precision": precision}.items() if value is not None
    }
    overrides = flags | read_overrides(settings or [])
    show(vocable.train(config, data, out, valid=valid, overrides=overrides, device=device), as_json)


@app.command()
def encode(
    audio: Path,
    tokenizer: Tokenizer,
    out: Annotated[Path, Option(help="A .safetensors file.")],
    settings: Annotated[list[str] | None, Argument(help="keep_tail=false encodes as HoliTok's authors do.")] = None,
    text: Annotated[str | None, Option(help="The transcript, for tokenizers that read it.")] = None,
    device: Device = None,
    precision: Annotated[str, Option(help="fp32, or bf16, which changes some codes.")] = "fp32",
    as_json: Json = False,
) -> None:
    """Turn a recording into a token file."""
    from vocable.settings import parse, read_overrides

    keep_tail = parse(_Encoding, read_overrides(settings or [])).keep_tail
    check_tokens_out(out, audio)
    seconds = vocable.Audio.load(audio).seconds  # A bad file is met before the slow loading, and a long one not kept.
    loaded = vocable.load_tokenizer(tokenizer, device, encoder_precision=precision, keep_tail=keep_tail)
    tokens = loaded.encode(audio, text)
    tokens.save(out)
    show({"out": str(out), "steps": tokens.steps, "seconds": seconds}, as_json)


@app.command()
def decode(
    file: Annotated[Path, Argument(help="A token file.")],
    tokenizer: Tokenizer,
    out: AudioOut,
    voice: Annotated[Path | None, Option(help="A recording, for tokenizers whose tokens lack the voice.")] = None,
    device: Device = None,
    precision: Precision = "fp32",
    as_json: Json = False,
) -> None:
    """Turn a token file into sound."""
    check_audio_out(out, file, voice)
    tokens = vocable.Tokens.load(file)
    loaded = vocable.load_tokenizer(tokenizer, device, precision)
    from vocable.audio import save_pieces

    seconds = save_pieces(loaded.decode_pieces(tokens, voice), out, loaded.spec.sample_rate)
    show({"out": str(out), "seconds": seconds}, as_json)


for _command in (models.speak, models.voice, models.transcribe, models.answer, models.score):
    app.command()(_command)
app.command("continue")(models.continue_speech)
app.command()(serve)


@app.command()
def edit(
    editor: Annotated[str, Argument(help="A TASTE tokenizer, or a TASLM.")],
    audio: Path,
    out: Annotated[Path | None, Option(help="The edited recording. A .wav or .flac file keeps the rest exact.")] = None,
    text: Annotated[str | None, Option(help="The transcript. By default the recording is transcribed.")] = None,
    replace: Annotated[tuple[str, str] | None, Option(metavar="OLD NEW", help="Change one phrase.")] = None,
    at: Annotated[float | None, Option(help="The second at which OLD is spoken, if it occurs twice.")] = None,
    to: Annotated[str | None, Option(help="The whole new text.")] = None,
    donor: Annotated[Path | None, Option(help="A recording of the same words, to take a delivery from.")] = None,
    words: Annotated[str | None, Option(help="The words that take the donor's delivery, as in 3,5-6.")] = None,
    resynthesize: Annotated[bool, Option("--resynthesize", help="Speak all of it anew.")] = False,
    seed: Seed = 0,
    device: Device = None,
    precision: Either = "fp32",
    as_json: Json = False,
) -> None:
    """Edit a recording like text. With no edit asked for, print its numbered words."""
    asked = resynthesize or any(each is not None for each in (replace, to, donor))
    if asked and not out:
        raise vocable.VocableError("The edited recording needs a place. Give --out.")
    if asked and out:
        check_audio_out(out, audio, donor)
    options: dict[str, Any] = {"replace": replace, "at": at, "to": to, "donor": donor, "words": words, "seed": seed}
    edited = vocable.edit(editor, audio, text, **options, resynthesize=resynthesize, device=device, precision=precision)
    if not (asked and out):
        lines = (f"{n:4} {start:8.2f} {end:8.2f}  {word}" for n, (start, end, word) in enumerate(edited.words, 1))
        show({"words": edited.words}, as_json, "\n".join(lines))
        return
    edited.save(out)
    lines = (f"{span['input'][0]:.2f} s: '{span['old']}' to '{span['new']}'" for span in edited.spans)
    result = {"out": str(out), "seconds": edited.audio.seconds, "spans": edited.spans, "words": edited.words}
    show(result, as_json, "\n".join(lines) or "No word was changed.")


app.command("eval")(scores.evaluate)
app.command()(scores.compare)


@app.command()
def export(
    run: Annotated[Path, Argument(help="The run folder of a model or a tokenizer, or its best/ folder.")],
    out: Annotated[Path, Option(help="A new folder.")],
    as_json: Json = False,
) -> None:
    """Write a folder that is ready for the Hub, with a model card."""
    show(vocable.export(run, out), as_json)


@app.command()
def info(
    target: Annotated[str | None, Argument(help="A model, tokenizer, store, corpus or token file.")] = None,
    language: Language = None,
    as_json: Json = False,
) -> None:
    """Describe something, or this installation."""
    found = vocable.info(target, language)
    bad = found.get("bad_rows", [])
    show(found if as_json or "bad_rows" not in found else found | {"bad_rows": len(bad)}, as_json)
    if bad:
        raise vocable.VocableError("\n".join([*bad, "Mend these rows, or leave them out with `prepare --skip-bad`."]))
