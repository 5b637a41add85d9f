"""The commands. Each reaches its pipeline through `vocable`, which imports it only then."""

import json
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import vocable
from vocable.files import check_not_input
from vocable.launcher import is_first_rank

app = typer.Typer(
    help=vocable.__doc__,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Model = Annotated[str, Argument(help="A run folder or a Hub id.")]
Data = Annotated[Path, Option(help="A JSON Lines manifest or a store.")]
Tokenizer = Annotated[str, Option(help="A name such as mimi or past, a Hub id, a checkpoint or a run folder.")]
AudioOut = Annotated[Path, Option(help="A .wav, .flac, .mp3, .ogg or .opus file.")]
Voice = Annotated[Path | None, Option(help="A recording of the voice to speak in.")]
Language = Annotated[str | None, Option(help="A tag such as en, de or zh.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Temperature = Annotated[float | None, Option(help="How much the speech varies. By default the head's own.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default CUDA if there is one.")]
Precision = Annotated[str, Option(help="fp32 or bf16.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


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
        _show(result, as_json, summary)
        return
    summary = (
        f"Word error rate on {result['utterances']} unseen sentences: {result['wer']:.1%}\n"
        f"Listen to them in {result['audio']}\n"
        f'Try your own: vocable speak {result["model"]} "{result["example"]}" --out mine.wav'
    )
    _show(result, as_json, summary)


@app.command()
def prepare(
    data: Annotated[Path, Argument(help="A JSON Lines manifest.")],
    tokenizer: Tokenizer,
    out: Annotated[Path, Option(help="The store's folder.")],
    language: Language = None,
    align: Annotated[bool, Option(help="Find word or character times where the manifest has none.")] = True,
    aligner: Annotated[str | None, Option(help="A CTC or Whisper model, in place of the language's own.")] = None,
    copies: Annotated[int, Option(help="Augmented copies of each recording.")] = 0,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Tokenize a corpus into a store."""
    vocable.prepare(data, tokenizer, out, language=language, align=align, aligner=aligner, copies=copies, device=device)
    _show(vocable.info(out), as_json)


@app.command()
def train(
    config: Annotated[str, Argument(help="A preset or a YAML file.")],
    data: Annotated[list[Path], Option(help="A manifest or a store. Give several to mix them, by data.weights=.")],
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
    _show(vocable.train(config, data, out, valid=valid, overrides=overrides, device=device), as_json)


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
    check_not_input(out, audio)
    if out.suffix.lower() != ".safetensors":
        raise vocable.VocableError(f"Cannot write tokens to {out}. End the name with .safetensors.")
    seconds = vocable.Audio.load(audio).seconds  # A bad file is met before the slow loading, and a long one not kept.
    loaded = vocable.load_tokenizer(tokenizer, device, encoder_precision=precision, keep_tail=keep_tail)
    tokens = loaded.encode(audio, text)
    tokens.save(out)
    _show({"out": str(out), "steps": tokens.steps, "seconds": seconds}, as_json)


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
    from vocable.audio import save_pieces

    _check_audio_out(out, file, voice)
    tokens = vocable.Tokens.load(file)
    loaded = vocable.load_tokenizer(tokenizer, device, precision)
    seconds = save_pieces(loaded.decode_pieces(tokens, voice), out, loaded.spec.sample_rate)
    _show({"out": str(out), "seconds": seconds}, as_json)


@app.command()
def speak(
    model: Model,
    text: str,
    out: AudioOut,
    voice: Voice = None,
    language: Language = None,
    temperature: Temperature = None,
    layout: Annotated[str | None, Option(help="interleaved or tts, for a model trained on both.")] = None,
    seed: Seed = 0,
    device: Device = None,
    precision: Precision = "fp32",
    as_json: Json = False,
) -> None:
    """Speak a text."""
    _check_audio_out(out, voice)
    loaded = vocable.load(model, device, precision)
    speech = loaded.speak(text, voice, seed, language=language, temperature=temperature, layout=layout)
    speech.save(out)
    _show({"out": str(out), "seconds": speech.seconds, "stop_reason": speech.stop_reason}, as_json)


@app.command()
def transcribe(
    model: Model, audio: list[Path], device: Device = None, precision: Precision = "fp32", as_json: Json = False
) -> None:
    """Print the text of each recording, one a line."""
    texts = vocable.load(model, device, precision).transcribe(audio)
    files = [{"audio": str(path), "text": text} for path, text in zip(audio, texts, strict=True)]
    _show({"text": "\n".join(texts), "files": files}, as_json, "\n".join(texts))


@app.command()
def answer(
    model: Model,
    audio: Annotated[Path, Argument(help="The spoken question.")],
    out: Annotated[Path | None, Option(help="The spoken answer. Without it, the answer is only printed.")] = None,
    voice: Voice = None,
    system: Annotated[str | None, Option(help="A system prompt, for a TASLM.")] = None,
    max_tokens: Annotated[int | None, Option(help="The longest answer, in text tokens.")] = None,
    temperature: Temperature = None,
    seed: Seed = 0,
    device: Device = None,
    precision: Precision = "fp32",
    as_json: Json = False,
) -> None:
    """Answer a spoken question, in text and aloud."""
    if out:
        _check_audio_out(out, audio, voice)
    loaded = vocable.load(model, device, precision)
    if out and "qa" in loaded.tasks and not loaded.speaks_answers:
        raise vocable.VocableError("This model has only learnt to write its answers. Leave out --out.")
    given = loaded.answer(audio, voice, seed, system=system, max_tokens=max_tokens, temperature=temperature)
    if given.stop_reason == "length":
        print("The answer was cut short. --max-tokens allows a longer one.", file=sys.stderr)
    result: dict[str, Any] = {"question": given.question, "text": given.text, "stop_reason": given.stop_reason}
    if out and given.audio:
        if not given.audio.seconds:
            raise vocable.VocableError(f"There is nothing that the model can speak in its answer, {given.text!r}.")
        given.audio.save(out)
        result |= {"out": str(out), "seconds": given.audio.seconds}
    _show(result, as_json, given.text)


@app.command("continue")
def continue_speech(
    model: Model,
    audio: Annotated[Path, Argument(help="The speech to go on from.")],
    out: AudioOut,
    seconds: Annotated[float | None, Option(help="About how long to go on, at least. By default 3.")] = None,
    words: Annotated[int | None, Option(help="The same in words, for a TASLM.")] = None,
    with_prompt: Annotated[bool, Option("--with-prompt", help="Begin with the prompt, spoken again.")] = False,
    temperature: Temperature = None,
    text_temperature: Annotated[float | None, Option(help="How much a TASLM's words vary. By default 0.7.")] = None,
    seed: Seed = 0,
    device: Device = None,
    precision: Precision = "fp32",
    as_json: Json = False,
) -> None:
    """Go on speaking from where a recording ends."""
    _check_audio_out(out, audio)
    options: dict[str, Any] = {"temperature": temperature, "text_temperature": text_temperature}
    loaded = vocable.load(model, device, precision)
    more = loaded.continue_speech(audio, seed, seconds=seconds, words=words, with_prompt=with_prompt, **options)
    more.audio.save(out)
    texts = {} if more.text is None else {"prompt": more.prompt, "text": more.text}
    _show({**texts, "out": str(out), "seconds": more.audio.seconds, "stop_reason": more.stop_reason}, as_json)


@app.command()
def score(
    model: Model,
    audio: Path,
    text: Annotated[str | None, Option(help="The transcript. By default the recording is transcribed.")] = None,
    device: Device = None,
    precision: Precision = "fp32",
    as_json: Json = False,
) -> None:
    """Say how likely a model finds a recording's words, and apart from them its sound."""
    found = vocable.load(model, device, precision).score(audio, text)
    _show({"text_score": found.text, "speech_score": found.speech}, as_json)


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
    precision: Precision = "fp32",
    as_json: Json = False,
) -> None:
    """Edit a recording like text. With no edit asked for, print its numbered words."""
    asked = resynthesize or any(each is not None for each in (replace, to, donor))
    if asked and not out:
        raise vocable.VocableError("The edited recording needs a place. Give --out.")
    if asked and out:
        _check_audio_out(out, audio, donor)
    options: dict[str, Any] = {"replace": replace, "at": at, "to": to, "donor": donor, "words": words, "seed": seed}
    edited = vocable.edit(editor, audio, text, **options, resynthesize=resynthesize, device=device, precision=precision)
    if not (asked and out):
        lines = (f"{n:4} {start:8.2f} {end:8.2f}  {word}" for n, (start, end, word) in enumerate(edited.words, 1))
        _show({"words": edited.words}, as_json, "\n".join(lines))
        return
    edited.save(out)
    lines = (f"{span['input'][0]:.2f} s: '{span['old']}' to '{span['new']}'" for span in edited.spans)
    result = {"out": str(out), "seconds": edited.audio.seconds, "spans": edited.spans, "words": edited.words}
    _show(result, as_json, "\n".join(lines) or "No word was changed.")


@app.command("eval")
def evaluate(
    target: Annotated[str, Argument(help="A model or a tokenizer.")],
    data: Data,
    task: Annotated[str | None, Option(help="A model's: tts, asr or qa. By default the first that it can do.")] = None,
    out: Annotated[Path | None, Option(help="A folder for each utterance's result and speech.")] = None,
    language: Language = None,
    judge: Annotated[str | None, Option(help="A Whisper to listen, or 'none'. By default whisper-base.")] = None,
    levels: Annotated[int | None, Option(help="Score only this many of a tokenizer's first codebooks.")] = None,
    seed: Seed = 0,
    device: Device = None,
    precision: Precision = "fp32",
    as_json: Json = False,
) -> None:
    """Measure a model's error rate or accuracy, or a tokenizer's quality, phonetic content and speed."""
    options: dict[str, Any] = {
        "language": language,
        "judge": judge,
        "levels": levels,
        "seed": seed,
        "device": device,
        "precision": precision,
    }
    result = vocable.evaluate(target, data, task, out, **options)
    _show(result, as_json, _scores(result))


@app.command()
def info(
    target: Annotated[str | None, Argument(help="A model, tokenizer, store, manifest or token file.")] = None,
    language: Language = None,
    as_json: Json = False,
) -> None:
    """Describe something, or this installation."""
    _show(vocable.info(target, language), as_json)


def _check_audio_out(out: Path, *inputs: Path | None) -> None:
    from vocable.audio import check_audio_path

    check_audio_path(out)
    check_not_input(out, *inputs)


def _show(result: dict[str, Any], as_json: bool, summary: str | None = None) -> None:
    if not is_first_rank():
        return
    if as_json:
        print(json.dumps(result))
    elif summary is not None:
        print(summary)
    else:
        for key, value in result.items():
            print(f"{key}: {_plain(value)}")


def _scores(result: dict[str, Any]) -> str:
    """The figures, then a line for each reason why some are missing or cover only part of the data."""
    lines = [f"{key}: {_plain(value)}" for key, value in result.items() if key not in ("skipped", "left_out")]
    notes = defaultdict(list)
    for metric, reasons in result.get("skipped", {}).items():
        for reason, count in reasons.items():
            notes[f"skipped {count} of {result['utterances']} for", reason].append(metric)
    for metric, reason in result.get("left_out", {}).items():
        notes["left out", reason].append(metric)
    return "\n".join(lines + [f"{what} {_plain(metrics)}: {reason}" for (what, reason), metrics in notes.items()])


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_plain(each)}" for key, each in value.items())
    if isinstance(value, list):
        return ", ".join(map(_plain, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
