"""Progress and notes for people, on standard error."""

import logging
import sys

from tqdm import tqdm

log = logging.getLogger("vocable")


def progress_bar(title: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar on a terminal. In a log file it is redrawn only twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=title, total=total, unit=unit, initial=done, mininterval=interval, maxinterval=interval, dynamic_ncols=True
    )
