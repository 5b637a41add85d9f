"""Fetching others' models, with failures put in words that a user can act on."""

from collections.abc import Iterator
from contextlib import contextmanager

from vocable.errors import Unavailable


@contextmanager
def fetching(role: str, name: str) -> Iterator[None]:
    """Wrap the calls that load the model `name`, a Hub id or a folder, to serve as `role`."""
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise Unavailable(
            f"Cannot load the {role} '{name}': {cause} Check the name and the network, or give a local folder."
        ) from error
