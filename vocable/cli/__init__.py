"""The command line: parse, call a pipeline, print."""

import io
import logging
import sys

from vocable.cli.commands import app
from vocable.errors import VocableError


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("vocable").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A transcript may hold letters that the terminal lacks.
    try:
        app(prog_name="vocable")
    except VocableError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
