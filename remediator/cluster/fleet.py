"""The fleet's ledger: who has a place in the budget, and whether repairs are paused.

It is one ConfigMap, so that a pause, a stop and every admission take effect in one order.
"""

import json
from dataclasses import dataclass, field

from remediator.cluster import codec, names
from remediator.cluster.codec import Json, Stored
from remediator.cluster.gpurepair import switched_on

_KEY = "ledger.json"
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
class Ledger(Stored):
    last_ticket: int = 0
    slots: tuple[Slot, ...] = ()
    failures: tuple[str, ...] = ()  # the nodes that have failed since the last success
    stopped: bool = False  # the pause is the controller's own
    version: int = _VERSION


@dataclass(frozen=True, slots=True)
class Fleet:
    version: int
    ledger: Ledger = field(default_factory=Ledger)
    paused: str = ""  # the reason for the pause, or empty if there is none


def parse(item: Json) -> Fleet:
    """Read the fleet's ConfigMap. Raises ValueError if the ledger is damaged or of another version."""
    stored = json.loads((item.get("data") or {}).get(_KEY, "{}"))
    ledger = codec.load(Ledger, stored)
    if ledger.version != _VERSION:
        raise ValueError(f"the ledger has version {ledger.version}, and this controller knows only {_VERSION}")
    reason = (item["metadata"].get("annotations") or {}).get(names.PAUSED)
    paused = ""
    if reason is not None and switched_on(reason):
        paused = reason.strip()[:200] or "no reason given"
    return Fleet(int(item["metadata"]["resourceVersion"]), ledger, paused)


def data(ledger: Ledger) -> Json:
    return {_KEY: codec.dump_text(ledger)}
