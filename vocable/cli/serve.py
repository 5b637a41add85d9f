"""The command that serves a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vocable
from vocable.cli.options import Device, Weights


def serve(
    model: Annotated[str, Argument(help="A run folder or a Hub id, or a TASTE tokenizer to edit with.")],
    host: Annotated[str, Option(help="Any address but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    api_key: Annotated[str | None, Option(envvar="VOCABLE_API_KEY", help="The key that clients must send.")] = None,
    voice: Annotated[list[str] | None, Option(help="NAME=FILE, or a folder of voices. May be repeated.")] = None,
    queue: Annotated[int, Option(min=0, help="How many requests may wait beside those that run.")] = 64,
    device: Device = None,
    precision: Weights = "fp32",
) -> None:
    """Serve a model to OpenAI's clients, and on a page."""
    voices = {name: path for given in voice or () for name, path in _voices(given).items()}
    from vocable.serve import Limits, Served, Server

    server = Server(host, port, api_key, Limits(queue=queue))
    server.run(Served.load(model, voices, device, precision))


def _voices(given: str) -> dict[str, Path]:
    """A file without a name is called by its stem."""
    name, _, file = given.partition("=")
    if (path := Path(given)).is_dir():
        from vocable.audio_files.reading import READ_SUFFIXES

        suffixes = *READ_SUFFIXES, ".safetensors"
        if found := {each.stem: each for each in sorted(path.iterdir()) if each.suffix.lower() in suffixes}:
            return found
    elif path.is_file():
        return {path.stem: path}
    elif name and Path(file).is_file():
        return {name: Path(file)}
    raise vocable.VocableError(f"There is no voice in '{given}'. Give NAME=FILE, or a folder of recordings.")
