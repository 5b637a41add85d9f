"""The command line: parse, call a pipeline, print."""

import atexit
import io
import logging
import os
import sys

from vocable.cli.commands import app
from vocable.errors import VocableError
from vocable.launcher import is_first_rank
from vocable.plugins import allow_typed


def run() -> None:
    """`main` as a whole process. Python would take a second to dismantle torch's modules after all is done."""
    ended: list[int] = []

    @atexit.register  # The first to register is the last to run.
    def leave() -> None:
        if ended:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(ended[0])

    try:
        main()
    except SystemExit as stop:
        if isinstance(stop.code, int):
            ended.append(stop.code)
        raise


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
