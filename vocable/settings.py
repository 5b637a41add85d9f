"""Typed settings: dataclasses filled from YAML and `key=value` pairs, refusing what they do not know."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from vocable.errors import VocableError, unknown
from vocable.plugins import is_plugin


def bounded[T](default: T, low: float, high: float = math.inf) -> T:
    """A numeric field that must lie in `[low, high]`."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def choice(default: str, *others: str, plugins: bool = False) -> str:
    """A field that must be one of the given names, or with `plugins` may name a class."""
    return dataclasses.field(default=default, metadata={"choices": (default, *others), "plugins": plugins})


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            values = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise VocableError(f"Cannot read the settings in {path}: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise VocableError(f"{path} must hold 'key: value' pairs.")
    return cast(dict[str, Any], values)


def read_overrides(pairs: Iterable[str]) -> dict[str, str]:
    """Split `key=value` pairs. Values stay text until the field's type is known, so `language=no` is Norwegian."""
    overrides = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise VocableError(f"'{pair}' is not a setting. Write settings as key=value, such as train.steps=1000.")
        overrides[key] = value
    return overrides


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def parse[T](kind: type[T], *layers: Mapping[str, Any]) -> T:
    """Build the dataclass `kind` from its defaults and `layers` of nested or dotted keys; later layers win."""
    fields = dict(_fields(kind()))
    config = OmegaConf.structured(kind)
    for layer in layers:
        for key, value in flatten(layer).items():
            key = key.strip().lower()
            if key in fields:
                _assign(config, key, value, fields[key])
            elif members := [name for name in fields if name.startswith(f"{key}.")]:
                if value is not None:  # A heading with nothing under it changes nothing.
                    raise VocableError(f"'{key}' is a group of settings. Set one of: {', '.join(members)}.")
            else:
                raise VocableError(f"Unknown setting '{key}'. Did you mean '{_nearest(key, fields)}'?")
    return cast(T, OmegaConf.to_object(config))


def _fields(instance: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field[Any]]]:
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        if dataclasses.is_dataclass(value):
            yield from _fields(value, f"{prefix}{field.name}.")
        else:
            yield f"{prefix}{field.name}", field


def _nearest(key: str, known: Iterable[str]) -> str:
    """The likeliest meaning of `key`, which may be misspelt or lack its group."""

    def likeness(name: str) -> float:
        return max(SequenceMatcher(None, key, form).ratio() for form in (name, name.rpartition(".")[2]))

    return max(known, key=likeness)


def _assign(config: Any, key: str, value: Any, field: dataclasses.Field[Any]) -> None:
    # Settings travel with shared models, so they must never read the environment.
    if "${" in str(value) or value == "???":
        raise VocableError(f"{key} is '{value}', but settings are taken literally. Write the value itself.")
    if isinstance(value, bool) and not isinstance(field.default, bool):
        raise VocableError(f"{key} cannot be {value}. If that was a word such as 'no', put it in quotes.")
    if (choices := field.metadata.get("choices")) and not (field.metadata["plugins"] and is_plugin(value)):
        value = str(value).lower()
        if value not in choices:
            raise unknown(key, value, choices)
    if field.default_factory is list and not isinstance(value, list):
        value = str(value).strip("[]").replace(",", " ").split()
    try:
        OmegaConf.update(config, key, None if value == "null" else value)
    except OmegaConfBaseException as error:
        raise VocableError(f"{key} cannot be '{value}': {str(error).splitlines()[0]}.") from error
    number = OmegaConf.select(config, key)
    if number is not None and "range" in field.metadata:
        low, high = field.metadata["range"]
        if not (low <= number <= high and math.isfinite(number)):
            allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise VocableError(f"{key} must be {allowed}, not {number}.")
