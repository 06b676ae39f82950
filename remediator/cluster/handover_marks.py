"""What a hand-over writes on a Node, and the record of it by which it is taken back."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pydantic import AwareDatetime

from remediator.cluster import codec
from remediator.cluster.codec import Json, Stored


@dataclass(frozen=True, slots=True)
class Written(Stored):
    """A label or an annotation. `was` is the value that it replaced."""

    key: str
    value: str
    was: str | None = None


@dataclass(frozen=True, slots=True)
class HandedOver(Stored):
    """This is the Node's annotation. It is written in the same patch as the labels and annotations that it lists."""

    time: AwareDatetime | None = None
    labels: tuple[Written, ...] = ()
    annotations: tuple[Written, ...] = ()
    condition: str = ""  # the type of the condition that is ours to write and to remove
    version: int = 1


def parse(text: str) -> HandedOver:
    """Read the record. An unreadable one claims nothing, so what it stood for is left to a person."""
    try:
        return codec.load(HandedOver, json.loads(text))
    except (ValueError, RecursionError):
        return HandedOver()


def written(wanted: Mapping[str, str], present: Mapping[str, str]) -> tuple[Written, ...]:
    """Return the record of these marks. One that is there already is taken for ours, whose record was lost."""
    before = {key: value for key, value in present.items() if wanted.get(key, value) != value}
    return tuple(Written(key, value, before.get(key)) for key, value in sorted(wanted.items()))


def restored(marks: Iterable[Written], present: Mapping[str, str]) -> dict[str, str | None]:
    """Return the patch that takes these marks back. One that somebody has changed since is theirs now."""
    return {mark.key: mark.was for mark in marks if present.get(mark.key) == mark.value}


def without_conditions(types: Iterable[str]) -> Json:
    """Return the strategic patch that removes a Node's conditions of these types."""
    return {"status": {"conditions": [{"type": each, "$patch": "delete"} for each in types]}}
