"""Turns dataclasses into JSON and back by their type annotations, so that a new fact needs no code here.

A bundle may come from an older or a newer release, whose facts differ. A part that is missing or does not fit becomes
`Unknown` wherever its annotation allows that, so it costs only the checks that need it.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from exporter.host.facts import Unknown

T = TypeVar("T")

_UNKNOWN = "$unknown"


class MismatchError(ValueError):
    """A stored value does not fit its annotation. The message is the place of the value."""


def dump(value: Any, text: Callable[[str], str] = str) -> Any:
    """Return the value as JSON data, with every string passed through `text`."""
    if isinstance(value, Unknown):
        return {_UNKNOWN: text(value.reason)}
    if dataclasses.is_dataclass(value):
        return {field.name: dump(getattr(value, field.name), text) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dump(value._asdict(), text)
    if isinstance(value, Mapping):
        return {text(key): dump(item, text) for key, item in value.items()}
    if isinstance(value, frozenset):
        return [dump(item, text) for item in sorted(value)]
    if isinstance(value, tuple | list):
        return [dump(item, text) for item in value]
    return text(value) if isinstance(value, str) else value


def load(kind: type[T], stored: Any) -> T:
    """Return the dataclass that `dump` has stored. Raises MismatchError."""
    return typing.cast(T, _load(kind, stored, kind.__name__.lower()))


def _load(hint: Any, stored: Any, place: str) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return _load_union(arguments, stored, place)
    if origin is typing.Literal and stored in arguments:
        return stored
    if origin in (tuple, frozenset) and isinstance(stored, list):
        same_kind = origin is frozenset or arguments[-1] is Ellipsis
        hints = [arguments[0]] * len(stored) if same_kind else arguments
        if len(hints) == len(stored):
            return origin(_load(each, item, place) for each, item in zip(hints, stored, strict=True))
    if origin in (dict, Mapping) and isinstance(stored, dict):
        return {_load(arguments[0], key, place): _load(arguments[1], item, place) for key, item in stored.items()}
    if (dataclasses.is_dataclass(hint) or hasattr(hint, "_fields")) and isinstance(stored, dict):
        return _load_record(hint, stored, place)
    if type(stored) is hint or (hint is float and type(stored) is int):
        return stored
    raise MismatchError(place)


def _load_union(choices: tuple[Any, ...], stored: Any, place: str) -> Any:
    if Unknown in choices and isinstance(stored, dict) and _UNKNOWN in stored:
        return Unknown(str(stored[_UNKNOWN]))
    for choice in choices:
        if choice is not Unknown:
            try:
                return _load(choice, stored, place)
            except MismatchError:
                continue
    if Unknown in choices:
        return Unknown(f"the bundle holds {place} in a form that this release cannot read")
    raise MismatchError(place)


def _load_record(kind: Any, stored: dict[str, Any], place: str) -> Any:
    """Return a dataclass or a named tuple. A field that an older release lacked is unknown, or else has its default."""
    if _UNKNOWN in stored:
        raise MismatchError(place)
    values = {}
    for name, hint in _hints(kind).items():
        if name in stored:
            values[name] = _load(hint, stored[name], f"{place}.{name}")
        elif Unknown in typing.get_args(hint):
            values[name] = Unknown(f"the release that made the bundle did not read {place}.{name}")
    try:
        return kind(**values)
    except TypeError:  # a field without a default is missing
        raise MismatchError(place) from None


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)
