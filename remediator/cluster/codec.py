"""Frozen dataclasses to and from Kubernetes' camelCase JSON."""

import functools
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel

T = TypeVar("T")
Json = dict[str, Any]


class Stored:
    """Marks a dataclass that is stored in the cluster. Keys that a later version adds are ignored."""

    __slots__ = ()
    __pydantic_config__ = ConfigDict(alias_generator=to_camel)


def load(kind: type[T], data: object) -> T:
    """Make a dataclass of JSON data. Raises ValueError if the data does not fit."""
    value: T = _adapter(kind).validate_python(data)  # type: ignore[arg-type]
    return value


def dump(value: Stored) -> Json:
    """Return a dataclass as JSON. An empty field becomes null, which a merge patch deletes."""
    data: Json = _nulled(_adapter(type(value)).dump_python(value, mode="json", by_alias=True))  # type: ignore[arg-type]
    return data


def dump_text(value: Stored) -> str:
    """Return a dataclass as JSON text, for an annotation or a ConfigMap."""
    return _adapter(type(value)).dump_json(value, by_alias=True).decode()  # type: ignore[arg-type]


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _nulled(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _nulled(value) or None for key, value in data.items()}
    return [_nulled(item) for item in data] if isinstance(data, list) else data
