"""Progress and notes for people, on standard error."""

import logging
import sys
from typing import Any

from tqdm import tqdm

log = logging.getLogger("vocable")


def progress_bar(title: str, total: int, unit: str, done: int = 0, shown: bool = True) -> tqdm:
    """A bar on a terminal. In a log file it is redrawn only twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    pace: dict[str, Any] = {"mininterval": interval, "maxinterval": interval}
    return tqdm(desc=title, total=total, unit=unit, initial=done, dynamic_ncols=True, disable=not shown, **pace)
