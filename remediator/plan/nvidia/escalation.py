"""Deciding when a reset or a reload has had its chance, so that only a reboot is left."""

from typing import Literal

from remediator.plan.case import Case

Way = Literal["", "driver_load", "driver_reload", "gpu_reset", "reboot"]


def unless_tried(case: Case, way: Way) -> Way:
    """Return "reboot" if `way` has failed since the last boot, and `way` otherwise.

    A failure that was due to a process counts only while a process is still there.
    """
    for attempt in case.survey.attempts:
        if (
            way in attempt.tried
            and attempt.this_boot
            and attempt.escalates
            and (case.survey.holders or not attempt.held)
        ):
            cause = f"a GPU is in use by {', '.join(map(str, case.survey.holders))}" if attempt.held else "it failed"
            what = "reset" if way == "gpu_reset" else "reload"
            case.notes.append(f"A {what} was tried since the last boot, but {cause}. What is left is a reboot.")
            return "reboot"
    return way
