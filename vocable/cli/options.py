"""What the commands share: their options, their checks and their way of printing."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import vocable
from vocable.files import check_not_input
from vocable.launcher import is_first_rank

Model = Annotated[str, Argument(help="A run folder or a Hub id.")]
Tokenizer = Annotated[str, Option(help="A name such as mimi or past, a Hub id, a checkpoint or a run folder.")]
AudioOut = Annotated[Path, Option(help="A .wav, .flac, .mp3, .ogg or .opus file.")]
Voice = Annotated[Path | None, Option(help="A recording of the voice to speak in, or a saved voice.")]
Language = Annotated[str | None, Option(help="A tag such as en, de or zh.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Temperature = Annotated[float | None, Option(help="How much the speech varies. By default the head's own.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default CUDA if there is one.")]
Precision = Annotated[str, Option(help="fp32 or bf16.")]
Either = Annotated[str, Option(help="fp32 or bf16, or for a model int8.")]
Weights = Annotated[str, Option(help="fp32, or for speed bf16 or int8.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def check_audio_out(out: Path, *inputs: Path | None) -> None:
    from vocable.audio_files.writing import check_audio_path

    check_audio_path(out)
    check_not_input(out, *inputs)


def check_tokens_out(out: Path, audio: Path) -> None:
    check_not_input(out, audio)
    if out.suffix.lower() != ".safetensors":
        raise vocable.VocableError(f"Cannot write tokens to {out}. End the name with .safetensors.")


def show(result: dict[str, Any], as_json: bool, summary: str | None = None) -> None:
    if not is_first_rank():
        return
    if as_json:
        print(json.dumps(result))
    elif summary is not None:
        print(summary)
    else:
        for key, value in result.items():
            print(f"{key}: {plain(value)}")


def plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {plain(each)}" for key, each in value.items())
    if isinstance(value, list):
        return ", ".join(map(plain, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
