"""A plan: the steps in words, what they cost, and a hash to which an approval can be bound."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from exporter.checks.verdict import Disruption, Verdict
from remediator.plan.actions import Action, Command, Download, Remove, stored_fields, stored_name

DISRUPTIONS: tuple[Disruption, ...] = ("none", "runtime_restart", "drain", "reboot")

_REPAIRS: dict[str, tuple[Disruption, str]] = {
    "cdi": ("none", "Regenerate the CDI spec"),
    "dev_char_links": ("none", "Create the links in /dev/char"),
    "toolkit": ("none", "Install or align the container toolkit"),
    "containerd": ("runtime_restart", "Mend containerd's config and restart it"),
    "driver_load": ("drain", "Load the driver"),
    "driver_build": ("none", "Build the kernel module"),
    "driver_install": ("drain", "Install or reinstall the driver"),
    "driver_reload": ("drain", "Reload the driver"),
    "nouveau": ("reboot", "Blacklist nouveau"),
    "fabric_manager": ("drain", "Install or restart Fabric Manager"),
    "gpu_reset": ("drain", "Reset a GPU"),
    "reboot": ("reboot", "Reboot the node"),
    "quarantine": ("drain", "Keep the node out of service"),
}
REPAIRS = {name: words for name, (_, words) in _REPAIRS.items()}
# Only `install` has the last three, so no policy names them.
_COSTS: dict[str, Disruption] = {name: cost for name, (cost, _) in _REPAIRS.items()}
_COSTS |= {"labels": "none", "probe": "none", "bake": "none"}


def exceeds(disruption: Disruption, admitted: Disruption) -> bool:
    return DISRUPTIONS.index(disruption) > DISRUPTIONS.index(admitted)


@dataclass(frozen=True)
class Step:
    summary: str
    action: Action
    repair: str = ""  # a key of REPAIRS, or a part of `install`
    only_if: str = ""  # a check that must fail or warn when the step's turn comes

    @property
    def disruption(self) -> Disruption:
        return _COSTS[self.repair]

    def as_json(self) -> dict[str, Any]:
        """Without the text of files, which can hold a registry's password."""
        action = self.action
        what: dict[str, Any]
        if isinstance(action, Command):
            what = {"argv": list(action.argv)}
        else:
            what = {"remove" if isinstance(action, Remove) else "write": action.path}
        if isinstance(action, Download):
            what["url"] = action.url
        return {"summary": self.summary, **what, "repair": self.repair}


def part_of(repair: str, steps: Iterable[Step]) -> list[Step]:
    """The steps, counted as `repair` unless they already belong to another."""
    return [replace(step, repair=step.repair or repair) for step in steps]


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...] = ()
    findings: tuple[Verdict, ...] = ()  # the failures that were asked about
    unknown: tuple[Verdict, ...] = ()  # what was asked about, and cannot be told now
    refused: str | None = None
    notes: tuple[str, ...] = ()
    proves: tuple[str, ...] = ()  # the checks that must not fail afterwards: those repaired, and those that pass now

    @property
    def checks(self) -> tuple[str, ...]:
        return tuple(verdict.name for verdict in self.findings)

    @property
    def repairs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.repair for step in self.steps))

    @property
    def disruption(self) -> Disruption:
        return max((step.disruption for step in self.steps), key=DISRUPTIONS.index, default="none")

    @property
    def hash(self) -> str:
        actions = [
            [stored_name(step.action), stored_fields(step.action), step.repair, step.only_if] for step in self.steps
        ]
        return hashlib.sha256(json.dumps(actions, sort_keys=True).encode()).hexdigest()[:16]

    def as_json(self) -> dict[str, Any]:
        return {
            "version": 1,
            "refused": self.refused,
            "disruption": self.disruption,
            "steps": [step.as_json() for step in self.steps],
            "checks": list(self.checks),
            "unknown": [verdict.name for verdict in self.unknown],
            "repairs": list(self.repairs),
            "notes": list(self.notes),
            "hash": self.hash,
        }
