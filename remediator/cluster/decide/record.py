"""What has been tried on a machine in the past 24 hours, in any incident since a person last released it."""

from collections import Counter
from collections.abc import Callable

from exporter.checks.catalogue import GPU_FAULTS
from remediator.cluster.decide.view import Case, Context
from remediator.cluster.gpurepair import DRAIN_BLOCKED, Attempt, Repair
from remediator.cluster.policy import ATTEMPT_PERIOD


def worn_out(attempt: Attempt, case: Case, context: Context) -> list[str]:
    """Return the faults of the GPUs themselves that have had all their repairs, whatever came of those."""
    spent = _spent(attempt, case, context, lambda each: True)
    return [fault for fault in spent if fault in GPU_FAULTS]


def incurable(attempt: Attempt, case: Case, context: Context) -> list[str]:
    """Return the faults whose repair has run and failed as often as the policy allows."""
    return _spent(attempt, case, context, lambda each: each.outcome == "failed")


def recurring(attempt: Attempt, case: Case, context: Context) -> list[str]:
    """Return the faults for which the node has been disrupted as often as the policy allows."""
    return _spent(attempt, case, context, lambda each: each.disruptive)


def blocked_drains(case: Case, context: Context) -> int:
    recent = [repair for repair in _since_release(case) if repair.since > context.now - ATTEMPT_PERIOD]
    return sum(repair.status.reason == DRAIN_BLOCKED and not repair.is_open for repair in recent)


def _spent(attempt: Attempt, case: Case, context: Context, counts: Callable[[Attempt], bool]) -> list[str]:
    tries: Counter[str] = Counter()
    for repair in _since_release(case):
        for each in _that_ran(repair):
            if each.started > context.now - ATTEMPT_PERIOD and counts(each):
                tries.update(each.faults)
    return [fault for fault in attempt.faults if tries[fault] >= context.policy.attempts]


def _that_ran(repair: Repair) -> list[Attempt]:
    attempts = repair.status.attempts
    if repair.status.reason == DRAIN_BLOCKED and not repair.is_open:  # Release 0.1.0 recorded that as failed.
        attempts = attempts[:-1]
    return [each for each in attempts if each.outcome not in ("withdrawn", "running")]


def _since_release(case: Case) -> list[Repair]:
    """Return this machine's repairs since its last release. An uncordon is none, as other tools do that unasked."""
    found: list[Repair] = []
    for repair in filter(case.is_this_machines, case.repairs):
        found = [] if repair.status.released and repair.release else [*found, repair]
    return found
