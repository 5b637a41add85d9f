"""Users' own classes, named as `py:module.Class`.

Such a name can also come from someone else's model or store. So only a module that the user has chosen is imported.
"""

import importlib
import os
import re
import sys
from collections.abc import Iterable

from vocable.errors import VocableError

PLUGIN = r"py:((?:[^\W\d]\w*\.)*[^\W\d]\w*)\.(\w+)"

_VARIABLE = "VOCABLE_PLUGINS"
_typed: set[str] = set()


def is_plugin(name: object) -> bool:
    return str(name).startswith("py:")


def allow_typed(arguments: Iterable[str]) -> None:
    """Naming a class on the command line is choosing its module."""
    _typed.update(found[1] for argument in arguments for found in re.finditer(rf"(?:^|[=,:]){PLUGIN}", argument))


def plugin_class[T](name: str, base: type[T]) -> type[T]:
    if not (found := re.fullmatch(PLUGIN, name)):
        raise VocableError(f"'{name}' names no class. Write it as py:module.Class.")
    module, attribute = found.groups()
    if module not in {*sys.modules, *_typed, *os.environ.get(_VARIABLE, "").replace(",", " ").split()}:
        raise VocableError(
            f"'{name}' would run the code of '{module}'. "
            f"If you trust that, set {_VARIABLE}={module}, or in Python import it first."
        )
    try:
        loaded = importlib.import_module(module)
    except ImportError as error:
        raise VocableError(f"Cannot import '{name}': {error}. Install it, or put its folder on PYTHONPATH.") from error
    # Not `getattr`, with which a lazy module would import more.
    if not isinstance(kind := vars(loaded).get(attribute), type):
        raise VocableError(f"'{module}' has no class '{attribute}'. Check the name.")
    if not issubclass(kind, base):
        raise VocableError(f"'{name}' must be a subclass of {base.__module__}.{base.__name__}.")
    return kind
