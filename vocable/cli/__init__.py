"""The command line: parse, call a pipeline, print."""

import logging
import sys

from vocable.cli.commands import app
from vocable.errors import VocableError


def main() -> None:
    log = logging.getLogger("vocable")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        app(prog_name="vocable")
    except VocableError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
