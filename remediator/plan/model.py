"""A plan: the steps in words, what they cost, and a hash to which an approval can be bound."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from exporter.checks.catalogue import REPAIR_KINDS
from exporter.checks.verdict import DISRUPTIONS, Disruption, Verdict
from exporter.frozen import frozen
from remediator.plan.actions import Action, Command, Download, Remove, stored_fields, stored_name

REPAIRS = {name: kind.summary for name, kind in REPAIR_KINDS.items()}
_COSTS: dict[str, Disruption] = {name: kind.disruption for name, kind in REPAIR_KINDS.items()}
# Only `install` has these, so no policy names them.
_COSTS |= {"labels": "none", "probe": "none", "bake": "none"}


def exceeds(disruption: Disruption, admitted: Disruption) -> bool:
    return DISRUPTIONS.index(disruption) > DISRUPTIONS.index(admitted)


@frozen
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


@frozen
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
