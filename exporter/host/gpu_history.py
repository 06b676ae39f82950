"""The file that lists each GPU's faults and repairs. It outlasts reboots, the journal and the GpuRepair objects."""

import json
from collections.abc import Iterable
from dataclasses import asdict, fields
from typing import Any

from exporter.host.facts.gpu_history import GpuEvent
from exporter.host.root import MIB, Root, UnreadableError

PATH = "/var/lib/nvidia-gpu-remediator/gpu-history.json"
_VERSION = 1
_YEAR_9999 = 253_370_764_800


def read(root: Root) -> tuple[GpuEvent, ...]:
    """Return the events, the oldest first. Raises UnreadableError."""
    return root.parsed(PATH, _parse) or ()


def is_of_a_newer_release(root: Root) -> bool:
    try:
        return bool(json.loads(root.text(PATH, 8 * MIB))["version"] > _VERSION)
    except (ValueError, KeyError, TypeError, RecursionError):
        return False


def serialise(events: Iterable[GpuEvent]) -> str:
    return json.dumps({"version": _VERSION, "events": list(map(asdict, events))}, indent=1) + "\n"


def _parse(root: Root, path: str) -> tuple[GpuEvent, ...]:
    try:
        document = json.loads(root.text(path, 8 * MIB))
        if document["version"] != _VERSION:
            raise UnreadableError(f"{path} is not of format version {_VERSION}: upgrade the exporter")
        return tuple(map(_event, document["events"]))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UnreadableError(f"{path} is damaged") from None


def _event(stored: dict[str, Any]) -> GpuEvent:
    """Return the event. Each value must be of the type of its field's default, and unknown keys are ignored."""
    values = {field.name: stored.get(field.name, field.default) for field in fields(GpuEvent)}
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
    if any(type(values[field.name]) is not type(field.default) for field in fields(GpuEvent)):
        raise TypeError
    event = GpuEvent(**values)
    words = (*event.faults, *event.evidence, *event.repairs)
    if not all(isinstance(word, str) for word in words) or not 0 <= event.time < _YEAR_9999:
        raise ValueError
    return event
