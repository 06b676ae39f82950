"""The fleet's ledger: who has a place in the budget or under the fence's cap, and whether repairs are paused.

It is one ConfigMap, so that a pause, a stop and every admission take effect in one order. A checksum stands
beside the ledger, so that an edit by hand is noticed and the ledger is made whole again before anything rests on it.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import AwareDatetime

from remediator.cluster import codec, names
from remediator.cluster.codec import Json, Stored
from remediator.cluster.gpurepair import switched_on

_KEY = "ledger.json"
_CHECKSUM = "checksum"
_VERSION = 1


@dataclass(frozen=True, slots=True)
class Slot(Stored):
    ticket: int
    repair: str
    uid: str
    node: str
    round: int
    disruptive: bool = False
    control_plane: bool = False
    counted: bool = False  # its outcome has gone into `failures`


@dataclass(frozen=True, slots=True)
class HandOverEntry(Stored):
    """A node that may be handed over, or that was. `time` is when it was entered, or seen to be `done`."""

    node: str
    uid: str
    time: AwareDatetime
    done: bool = False


@dataclass(frozen=True, slots=True)
class Ledger(Stored):
    last_ticket: int = 0
    slots: tuple[Slot, ...] = ()
    failures: tuple[str, ...] = ()  # the nodes that have failed since the last success
    stopped: bool = False  # the pause is the controller's own
    version: int = _VERSION
    fences: Mapping[str, int] = field(default_factory=dict)  # the nodes that may be fenced, each with its ticket
    hand_overs: tuple[HandOverEntry, ...] = ()


@dataclass(frozen=True, slots=True)
class Fleet:
    version: int
    ledger: Ledger = field(default_factory=Ledger)
    paused: str = ""  # the reason for the pause, or empty if there is none
    damaged: bool = False  # This release did not write the ledger, so it may lack places that are in use.
    slots_by_node: Mapping[str, Slot] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "slots_by_node", {slot.node: slot for slot in self.ledger.slots})


def parse(item: Json) -> Fleet:
    """Read the fleet's ConfigMap. Raises ValueError if a later release has written the ledger."""
    stored = item.get("data") or {}
    text = stored.get(_KEY, "")
    damaged = stored.get(_CHECKSUM) != _checksum(text)
    try:
        ledger = codec.load(Ledger, json.loads(text))
    except (ValueError, RecursionError):
        ledger, damaged = Ledger(), True
    edited = damaged and _CHECKSUM in stored
    if ledger.version != _VERSION and not edited:
        raise ValueError(f"the ledger has version {ledger.version}, and this controller knows only {_VERSION}")
    reason = (item["metadata"].get("annotations") or {}).get(names.PAUSED)
    paused = ""
    if reason is not None and switched_on(reason):
        paused = reason.strip()[:200] or "no reason given"
    return Fleet(int(item["metadata"]["resourceVersion"]), ledger, paused, damaged)


def data(ledger: Ledger) -> Json:
    text = codec.dump_text(ledger)
    return {_KEY: text, _CHECKSUM: _checksum(text)}


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
