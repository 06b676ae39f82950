"""Puts a runtime's edited config in force: a rollback timer first, then the edits, then a restart that is checked."""

from collections.abc import Iterator, Sequence

from remediator.plan.actions import UNDO_SCRIPT, Arm, Restart, Write
from remediator.plan.case import Case
from remediator.plan.model import Step


def with_edits(case: Case, edits: Sequence[Step], restart: Restart, proof: str) -> Iterator[Step]:
    """`proof` names what must come up, for the step's summary."""
    unit = restart.unit
    if case.survey.runtime.state == "inactive":
        case.notes.append(f"{unit} was stopped on purpose, and stays so. It takes up the change when it next starts.")
        yield from edits
        return
    if files := tuple(step.action.path for step in edits if isinstance(step.action, Write)):
        yield Step("Set a timer that rolls the change back unless it is confirmed", Arm(UNDO_SCRIPT, unit, files))
    yield from edits
    yield Step(f"Restart {unit}, and check that {proof} comes up", restart)


def command(unit: str) -> tuple[str, ...]:
    return ("systemctl", "restart", "--no-block", unit)
