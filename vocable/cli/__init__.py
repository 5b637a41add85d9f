"""The command line: parse, call a pipeline, print."""

import io
import logging
import sys

from vocable.cli.commands import app
from vocable.errors import VocableError
from vocable.launcher import is_first_rank
from vocable.plugins import allow_typed


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("vocable").setLevel(logging.INFO if is_first_rank() else logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A transcript may hold letters that the terminal lacks.
    arguments = sys.argv[1:]
    if arguments and arguments[0].startswith("--local_rank="):  # The `deepspeed` launcher adds it, beside LOCAL_RANK.
        del arguments[0]
    allow_typed(arguments)
    try:
        app(arguments, prog_name="vocable")
    except VocableError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
