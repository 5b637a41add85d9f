"""Fetching others' models, with failures put in words that a user can act on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from vocable.errors import Unavailable

_PATIENCE_SECONDS = 10
LONGEST_TIMEOUT = 1_000_000  # seconds. The HTTP library overflows past 24 days, which some set to mean "never".
_RECHECK_SECONDS = 60


@contextmanager
def fetching(role: str, name: str) -> Iterator[None]:
    """Wrap the calls that load the model `name`, a Hub id or a folder, to serve as `role`."""
    from huggingface_hub import constants  # Slow to import.

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT)
    # Without a network, the Hub's client would retry for half a minute a file, even for a model that it has.
    remote, asked = not Path(name).exists(), constants.HF_HUB_OFFLINE
    if cut_off := remote and not asked and not _reachable(constants.ENDPOINT, time.monotonic() // _RECHECK_SECONDS):
        constants.HF_HUB_OFFLINE = True
    try:
        yield
    except (OSError, ValueError) as error:
        if remote and (cut_off or asked):
            why = f"{constants.ENDPOINT} cannot be reached" if cut_off else "the Hub is set to be offline"
            remedy = f"it has not been downloaded, and {why}. Run this once with a network"
        else:
            remedy = str(error).strip().partition("\n")[0].removesuffix(".") + ". Check the name and the network"
        raise Unavailable(f"Cannot load the {role} '{name}': {remedy}, or give a local folder.") from error
    finally:
        if cut_off:
            constants.HF_HUB_OFFLINE = False


@lru_cache(1)
def _reachable(endpoint: str, period: float) -> bool:
    from huggingface_hub import get_session

    try:
        get_session().head(endpoint, timeout=_PATIENCE_SECONDS, follow_redirects=False)
    except Exception as error:  # Its class depends on which HTTP library this version of the client has.
        return type(error).__name__ == "ReadTimeout"  # A slow Hub is still there.
    return True
