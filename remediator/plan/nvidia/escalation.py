"""Deciding when a reset or a reload has had its chance, so that only a reboot is left, and what that reboot costs."""

from collections.abc import Iterable
from typing import Literal

from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import mig, pause, reset

Way = Literal["", "driver_load", "driver_reload", "gpu_reset", "reboot"]


def unless_tried(case: Case, way: Way) -> Way:
    """Return "reboot" if `way` has failed since the last boot, and `way` otherwise.

    A failure that was due to a process counts only while a process is still in the way.
    """
    what = "reset" if way == "gpu_reset" else "reload"
    for attempt in case.survey.attempts:
        if way not in attempt.tried or not attempt.this_boot or not attempt.escalates:
            continue
        cause = "it failed. What is left is a reboot"
        if attempt.held:
            spared = reset.spared(case) if way == "gpu_reset" and not attempt.held_by_any else ()
            holders = pause.in_the_way(case, spared)
            if not holders:
                continue
            cause = f"a GPU is in use by {pause.listed(holders)}. Until that work ends, only a reboot is left"
        case.notes.append(f"A {what} was tried since the last boot, but {cause}.")
        return "reboot"
    return way


def with_its_costs(case: Case, reboot: Iterable[Step]) -> list[Step]:
    """Return a reboot's steps, followed by the one that brings MIG instances back. Note the jobs that it ends."""
    steps = [*reboot, *part_of("reboot", mig.steps(case))]
    if case.survey.holders:
        case.notes.append(pause.ended_by_a_reboot(case.survey.holders))
    return steps
