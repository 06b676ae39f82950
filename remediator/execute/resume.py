"""Deciding whether an open run can go on, and from which step."""

import time
from dataclasses import replace

from exporter.host import system
from remediator.errors import StepError
from remediator.execute import reboot, undo
from remediator.execute.job import Job
from remediator.plan.actions import Arm, Pause, Restore


def pick_up(job: Job) -> bool:
    """Return whether there is something to do now. Raise StepError if the run must not go on."""
    run = job.run
    if run.message and run.state == "running":  # it had failed, and died during its rollback
        raise StepError(run.message, escalates=run.escalates, held=run.held)
    if run.state in ("rebooting", "awaiting_reboot"):
        return _at_the_reboot(job)
    if system.boot_id(job.root) != run.boot_id:
        raise StepError("The repair was cut short by a reboot that was not its own. Plan again.")
    if (idle := time.time() - run.updated) > job.timeouts.abandoned:
        raise StepError(f"The repair was interrupted {idle / 60:.0f} minutes ago, too long to go on. Plan again.")
    undo.check_not_fired(job)
    if run.owed:
        _reopen_steps(job)
        undo.arm(job)
    else:
        undo.tidy(job)
    return True


def _at_the_reboot(job: Job) -> bool:
    run, boot_id = job.run, system.boot_id(job.root)
    if boot_id != run.boot_id:
        index = next(index for index, record in enumerate(run.steps) if record.state == "running")
        job.run = replace(run, boot_id=boot_id)
        job.record(index, "done")
        return True
    if run.state == "awaiting_reboot":
        return True
    if (idle := time.time() - run.updated) > job.timeouts.reboot:
        raise StepError(f"The node has not rebooted, {idle / 60:.0f} minutes after it was told to.")
    return not reboot.was_requested(job)


def _reopen_steps(job: Job) -> None:
    """Do again the steps that a rollback may have reversed behind the journal's back.

    On a full disk the rollback runs, but cannot be recorded. The journal then says that services are stopped which
    run, and a reset that fails for that reason would be answered with a reboot.
    """
    steps = job.run.steps
    reopened: list[int] = []
    if any(isinstance(record.step.action, Restore) and record.state == "pending" for record in steps):
        reopened = [index for index, record in enumerate(steps) if isinstance(record.step.action, Pause)]
    armed = [
        index for index, record in enumerate(steps) if isinstance(record.step.action, Arm) and record.state == "done"
    ]
    if armed and not undo.is_armed(job):  # a rollback removes its script, which needs no free space
        reopened += range(armed[-1], len(steps))
    pending = [replace(record, state="pending") if index in reopened else record for index, record in enumerate(steps)]
    job.update(steps=tuple(pending))
