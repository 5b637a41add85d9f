"""The commands that run a trained model."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import vocable
from vocable.cli.options import (
    AudioOut,
    Device,
    Json,
    Language,
    Model,
    Seed,
    Temperature,
    Voice,
    Weights,
    check_audio_out,
    check_tokens_out,
    show,
)

if TYPE_CHECKING:
    from vocable.pipelines import model as models


def speak(
    model: Model,
    text: Annotated[str, Argument(help="Of any length. '-' reads it from standard input.")],
    out: AudioOut,
    voice: Voice = None,
    voice_text: Annotated[str | None, Option(help="What is said in --voice.")] = None,
    style: Annotated[str | None, Option(help="How to speak, such as 'slow', for a model trained with styles.")] = None,
    language: Language = None,
    temperature: Temperature = None,
    layout: Annotated[str | None, Option(help="interleaved or tts, for a model trained on both.")] = None,
    seed: Seed = 0,
    device: Device = None,
    precision: Weights = "fp32",
    as_json: Json = False,
) -> None:
    """Speak a text."""
    check_audio_out(out, voice)
    if voice_text is not None and not voice:
        raise vocable.VocableError("--voice-text is the transcript of a recording. Give that as --voice.")
    try:
        text = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig").read() if text == "-" else text
    except UnicodeDecodeError as error:
        raise vocable.VocableError("Standard input is not UTF-8. Save the text as UTF-8.") from error
    loaded = _load(model, device, precision)
    prompt = loaded.voice(voice, voice_text, language) if voice and voice_text is not None else voice
    pieces = loaded.speak_pieces(
        text, prompt, seed, language=language, temperature=temperature, layout=layout, style=style
    )
    result: dict[str, Any] = {}

    def noted() -> Iterator["vocable.Audio"]:
        for piece in pieces:
            result["stop_reason"] = piece.stop_reason
            if as_json and piece.words:
                result.setdefault("words", []).extend(piece.words)
            yield piece

    from vocable.audio import save_pieces

    seconds = save_pieces(noted(), out, loaded.tokenizer.spec.sample_rate)
    show({"out": str(out), "seconds": seconds, **result}, as_json)


def voice(
    model: Model,
    audio: Annotated[Path, Argument(help="A few seconds of the speaker.")],
    out: Annotated[Path, Option(help="A .safetensors file, to give as --voice.")],
    text: Annotated[str | None, Option(help="What is said in the recording.")] = None,
    language: Language = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Save a voice."""
    check_tokens_out(out, audio)
    loaded = _load(model, device)
    tokens = loaded.voice(audio, text, language)
    tokens.save(out)
    show({"out": str(out), "seconds": tokens.num_samples / loaded.tokenizer.spec.sample_rate}, as_json)


def transcribe(
    model: Model, audio: list[Path], device: Device = None, precision: Weights = "fp32", as_json: Json = False
) -> None:
    """Print the text of each recording, one a line."""
    texts = _load(model, device, precision).transcribe(audio)
    files = [{"audio": str(path), "text": text} for path, text in zip(audio, texts, strict=True)]
    show({"text": "\n".join(texts), "files": files}, as_json, "\n".join(texts))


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
    precision: Weights = "fp32",
    as_json: Json = False,
) -> None:
    """Answer a spoken question, in text and aloud."""
    if out:
        check_audio_out(out, audio, voice)
    loaded = _load(model, device, precision)
    if out and "qa" in loaded.tasks and not loaded.speaks_answers:
        raise vocable.VocableError("This model has only learnt to write its answers. Leave out --out.")
    options: dict[str, Any] = {"system": system, "max_tokens": max_tokens, "temperature": temperature}
    given = loaded.answer(audio, voice, seed, aloud=bool(out), **options)
    if given.stop_reason == "length":
        print("The answer was cut short. --max-tokens allows a longer one.", file=sys.stderr)
    result: dict[str, Any] = {"question": given.question, "text": given.text, "stop_reason": given.stop_reason}
    if out and given.audio:
        if not given.audio.seconds:
            raise vocable.VocableError(f"There is nothing that the model can speak in its answer, {given.text!r}.")
        given.audio.save(out)
        result |= {"out": str(out), "seconds": given.audio.seconds}
    show(result, as_json, given.text)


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
    precision: Weights = "fp32",
    as_json: Json = False,
) -> None:
    """Go on speaking from where a recording ends."""
    check_audio_out(out, audio)
    options: dict[str, Any] = {"temperature": temperature, "text_temperature": text_temperature}
    loaded = _load(model, device, precision)
    more = loaded.continue_speech(audio, seed, seconds=seconds, words=words, with_prompt=with_prompt, **options)
    more.audio.save(out)
    texts = {} if more.text is None else {"prompt": more.prompt, "text": more.text}
    show({**texts, "out": str(out), "seconds": more.audio.seconds, "stop_reason": more.stop_reason}, as_json)


def score(
    model: Model,
    audio: Path,
    text: Annotated[str | None, Option(help="The transcript. By default the recording is transcribed.")] = None,
    device: Device = None,
    precision: Weights = "fp32",
    as_json: Json = False,
) -> None:
    """Say how likely a model finds a recording's words, and apart from them its sound."""
    found = _load(model, device, precision).score(audio, text)
    show({"text_score": found.text, "speech_score": found.speech}, as_json)


def _load(model: str, device: str | None, precision: str = "fp32") -> "models.Model":
    """One request would not repay compiling."""
    return vocable.load(model, device, precision, compile="cached")
