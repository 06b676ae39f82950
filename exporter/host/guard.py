"""What the guard last decided on this node. The guard writes the file, and the exporter serves it as metrics."""

import json
from collections.abc import Mapping
from dataclasses import asdict, field, fields
from typing import Any

from exporter.frozen import frozen
from exporter.host.root import Root, UnreadableError

PATH = "/var/lib/nvidia-gpu-remediator/guard.json"
TIMER = "nvidia-gpu-guard.timer"
DECISIONS = ("nothing", "repair", "wait", "refuse")
OUTCOMES = ("succeeded", "failed", "cancelled")

_VERSION = 1


@frozen
class GuardState:
    decision: str = "nothing"
    reason: str = ""  # one word that says why it waits or refuses
    since: float = 0  # when it first came to this decision
    failing: Mapping[str, float] = field(default_factory=dict)  # since when each check has failed
    seen: float = 0  # when those checks were last seen to fail
    boot_id: str = ""  # and in which boot
    drained: bool = False  # the scheduler has the node drained, with our reason
    repairs: Mapping[str, float] = field(default_factory=dict)  # how many have ended in each way
    counted: int = 0  # the number of the last repair that is counted there
    failed: bool = False  # its last repair failed, and nobody has dealt with that


def read(root: Root) -> GuardState | None:
    """Return None on a node that has no guard. A guard that has never seen a fault has written no file."""
    if state := root.parsed(PATH, _parse):
        return state
    return GuardState() if root.link_name(f"/etc/systemd/system/timers.target.wants/{TIMER}") else None


def serialise(state: GuardState) -> str:
    return json.dumps({"version": _VERSION, **asdict(state)}, indent=1) + "\n"


def _parse(root: Root, path: str) -> GuardState:
    try:
        document = json.loads(root.text(path))
    except (ValueError, RecursionError):
        raise UnreadableError(f"{path} is not JSON") from None
    if not isinstance(document, dict) or document.get("version") != _VERSION:
        raise UnreadableError(f"{path} does not have format version {_VERSION}")
    values = {each.name: document[each.name] for each in fields(GuardState) if each.name in document}
    for name, value in values.items():
        if not _is_like(getattr(GuardState(), name), value):
            raise UnreadableError(f"{name} in {path} has a value of the wrong type")
    return GuardState(**values)


def _is_like(default: Any, value: Any) -> bool:
    if isinstance(default, dict):
        return isinstance(value, dict) and all(_is_like(0, number) for number in value.values())
    if type(default) is int:
        return type(value) in (int, float) and 0 <= value < 1e12
    return type(value) is type(default)
