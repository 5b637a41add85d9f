"""The one exception that stands for a user's mistake, and the wording that such messages share."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class VocableError(Exception):
    """Bad input or settings. The message names the file, row or key, and the remedy."""


class Unavailable(VocableError):
    """A model or an extra cannot be had, which is no fault of the input at hand."""


class NoWords(VocableError):
    """A recording that was to be transcribed has none."""


def unknown(what: str, name: object, known: Iterable[str]) -> VocableError:
    """The error for a name that is not among `known`, pointing at the nearest one that is."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    remedy = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
    return VocableError(f"Unknown {what} '{name}'. {remedy}")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Unavailable(
            f"{purpose} needs the '{extra}' extra. Add it to what you installed, as in: pip install '.[{extra}]'"
        ) from error
