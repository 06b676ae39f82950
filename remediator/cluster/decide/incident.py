"""Which GpuRepair an alert belongs to: a new one, the node's open one, or one that has answered it already."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from exporter.checks.catalogue import BY_NAME
from remediator.cluster.alerts import Hint
from remediator.cluster.decide import hold
from remediator.cluster.decide.view import Case
from remediator.cluster.gpurepair import (
    CANNOT_REPAIR,
    DRY_RUN,
    FENCE_ONLY,
    NODE_DELETED,
    OPTED_OUT,
    Phase,
    Repair,
    Spec,
    node_label,
)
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
    hints = [replace(hint, checks=checks) for hint in hints if (checks := tuple(filter(policy.takes_up, hint.checks)))]
    if not hints:
        return "no_repair"
    if case.node is None:
        return "unknown_node"
    if case.node.opted_out:
        return "opted_out"
    current = case.current
    if current and (not current.is_open or current.is_ending or hold.is_uncordoned(case.node, current)):
        return "held"  # If it joined a cancelled repair, its repeats would count as answered.
    before = current.spec if current else Spec(case.name)
    answers = {hint: [each for each in case.repairs if _answers(each, hint, case, policy, now)] for hint in hints}
    due = {*before.checks, *(check for hint in hints if not answers[hint] for check in hint.checks)}
    news = [hint for hint in hints if all(_was_premature(each, hint, due, case) for each in answers[hint])]
    if not news:
        return "duplicate"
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


def _answers(repair: Repair, hint: Hint, case: Case, policy: Policy, now: datetime) -> bool:
    status = repair.status
    if hint.key not in repair.spec.alerts:
        return False
    if repair.is_open:
        return True
    mode_is_over = {DRY_RUN: not policy.dry_run, FENCE_ONLY: not policy.fence_only}.get(status.reason, False)
    if mode_is_over or status.reason in (NODE_DELETED, OPTED_OUT) or not case.is_this_machines(repair):
        return False
    if _has_lost_its_fence(repair, case, policy):
        return False
    # If the fault has gone since, an alert that still fires means that it is back.
    return now - repair.since < _STANDS[Phase.SUCCEEDED if repair.agent.cleared else status.phase]


def _has_lost_its_fence(repair: Repair, case: Case, policy: Policy) -> bool:
    """Return whether a refused repair leaves its node open only because fencing was off for a while."""
    status, plan = repair.status, repair.report.plan
    if status.phase != Phase.REFUSED or plan is None or case.after(repair):
        return False
    if policy.dry_run or status.faults or repair.is_ending or repair.agent.cleared:
        return False
    return any(each.impact and policy.fence.covers(each.check, each.impact) for each in plan.findings)


def _was_premature(repair: Repair, hint: Hint, due: set[str], case: Case) -> bool:
    """Return whether the agent refused the alert for want of another repair, which is now `due` or has been made."""
    if repair.status.reason != CANNOT_REPAIR:
        return False
    later = case.after(repair)
    if any(hint.key in each.spec.alerts for each in later):
        return True  # The later one answers for it.
    made = {check for each in later if each.status.phase == Phase.SUCCEEDED for check in each.spec.checks}
    needed = {other for check in hint.checks for other in BY_NAME[check].depends_on}
    return not needed.isdisjoint(due | made)
