"""The guard's state and outcomes as metrics. A node without a guard has none."""

from exporter.checks.report import Report
from exporter.host.facts import maybe
from exporter.host.guard import DECISIONS, OUTCOMES
from exporter.metrics.text import Family


def families(report: Report) -> list[Family]:
    state = maybe(report.facts.guard) if report.facts else None
    if state is None:
        return []
    return [
        Family(
            "nvidia_guard_decision",
            "1 for what the guard decided in its last round, and 0 for the other decisions.",
            [({"decision": decision}, decision == state.decision) for decision in DECISIONS],
        ),
        Family(
            "nvidia_guard_decision_start_timestamp_seconds",
            "Since when the guard has been repairing, waiting or refusing, and its present reason.",
            [({"decision": state.decision, "reason": state.reason}, state.since)] if state.since else [],
        ),
        Family(
            "nvidia_guard_repairs_total",
            "The guard's repairs that have ended, by outcome.",
            [({"outcome": outcome}, state.repairs.get(outcome, 0)) for outcome in OUTCOMES],
            "counter",
        ),
        Family(
            "nvidia_guard_last_repair_failed",
            "1 if the guard's last repair failed, until another succeeds or a person acknowledges it.",
            [({}, state.failed)],
        ),
        Family("nvidia_guard_node_drained", "1 while the guard has the node drained in Slurm.", [({}, state.drained)]),
    ]
