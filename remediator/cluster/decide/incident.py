"""Which GpuRepair an alert belongs to: a new one, the node's open one, or one that has answered it already."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from remediator.cluster.alerts import Hint
from remediator.cluster.decide import hold
from remediator.cluster.decide.view import Case
from remediator.cluster.gpurepair import DRY_RUN, Phase, Repair, Spec, node_label
from remediator.cluster.policy import Policy

_MOST_ALERTS = 64

# For how long a finished repair stands as the answer to an alert that keeps firing.
_STANDS = {
    Phase.SUCCEEDED: timedelta(minutes=15),
    Phase.FAILED: timedelta(minutes=15),
    Phase.NOT_NEEDED: timedelta(days=1),
    Phase.REFUSED: timedelta(days=1),
    Phase.CANCELLED: timedelta.max,
}


@dataclass(frozen=True)
class Open:
    """A new GpuRepair. Two controllers pick the same name, so the API server lets only one of them create it."""

    name: str
    spec: Spec


@dataclass(frozen=True)
class Join:
    repair: Repair
    spec: Spec


def file(hints: Sequence[Hint], case: Case, policy: Policy, now: datetime, skipped: int = 0) -> Open | Join | str:
    """Return the write for a node's alerts, or the reason that none is needed. `skipped` names are already taken."""
    if case.node is None:
        return "unknown_node"
    if case.node.opted_out:
        return "opted_out"
    current = case.current
    if current and (not current.is_open or current.is_ending or hold.is_uncordoned(case.node, current)):
        return "held"  # If it joined a cancelled repair, its repeats would count as answered.
    news = [hint for hint in hints if not any(_answers(repair, hint, policy, now) for repair in case.repairs)]
    if not news:
        return "duplicate"
    before = current.spec if current else Spec(case.name)
    spec = Spec(
        case.name,
        tuple(sorted({*before.checks, *(check for hint in news for check in hint.checks)})),
        tuple(dict.fromkeys([*before.alerts, *(hint.key for hint in news)]))[:_MOST_ALERTS],
    )
    if current:
        return Join(current, spec) if spec != before else "duplicate"
    return Open(f"{node_label(case.name)}-{max(map(number, case.repairs), default=0) + 1 + skipped}", spec)


def number(repair: Repair) -> int:
    """Return the repair's number among its node's incidents, or 0 if somebody else named it."""
    stem, _, tail = repair.name.rpartition("-")
    return int(tail) if tail.isdecimal() and len(tail) < 10 and stem == node_label(repair.node) else 0


def _answers(repair: Repair, hint: Hint, policy: Policy, now: datetime) -> bool:
    status = repair.status
    if hint.key not in repair.spec.alerts or (status.reason == DRY_RUN and not policy.dry_run):
        return False
    return repair.is_open or now - repair.since < _STANDS[status.phase]
