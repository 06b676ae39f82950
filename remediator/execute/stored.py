"""Reading a dataclass from the journal's JSON, with every field's type checked and every unknown field kept."""

import functools
import typing
from collections.abc import Iterable
from dataclasses import MISSING, fields
from typing import Any, TypeVar

T = TypeVar("T")
Place = tuple[str | int, ...]  # the keys that lead to a value in the document


class NewerError(ValueError):
    """The document holds a word that only a newer release can act on."""


class Reader:
    """Reads the objects of one document, and collects the fields that this release does not know."""

    def __init__(self) -> None:
        self.unknown: list[tuple[Place, Any]] = []

    def load(self, kind: type[T], stored: Any, place: Place, **ready: Any) -> T:
        """Return the object, or raise ValueError. The fields in `ready` have been read already."""
        if not isinstance(stored, dict):
            raise ValueError(f"{spelled(place)} is not an object")
        values = dict(ready)
        for field in fields(kind):  # type: ignore[arg-type]
            if field.name in ready:
                continue
            if field.name in stored:
                values[field.name] = _checked(_hints(kind)[field.name], stored[field.name], (*place, field.name))  # type: ignore[arg-type]
            elif field.default is MISSING and field.default_factory is MISSING:
                raise ValueError(f"{spelled((*place, field.name))} is missing")
        self.unknown += [((*place, key), value) for key, value in stored.items() if key not in values]
        return kind(**values)


def put_back(document: dict[str, Any], unknown: Iterable[tuple[Place, Any]]) -> None:
    """Add to a document the fields that a Reader collected."""
    for place, value in unknown:
        parent: Any = document
        for key in place[:-1]:
            parent = parent[key]
        parent[place[-1]] = value


def spelled(place: Place) -> str:
    return ".".join(map(str, place))


def _checked(hint: Any, value: Any, place: Place) -> Any:
    if typing.get_origin(hint) is typing.Literal and isinstance(value, str) and value not in typing.get_args(hint):
        raise NewerError(f"{spelled(place)} is {value[:40]!r}")
    try:
        return _adapter(hint).validate_python(_frozen(value), strict=True)
    except ValueError:
        raise ValueError(f"{spelled(place)} has a value of the wrong type") from None


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


@functools.cache
def _adapter(hint: Any) -> Any:
    from pydantic import TypeAdapter  # a node without a journal has no use for it, and a plan must answer quickly

    return TypeAdapter(hint)


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
