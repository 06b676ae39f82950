"""The end of a run: the rollback of what is unconfirmed, a message about what was then found, and the clean-up.

Every part is tried even on a full disk. If the end cannot be recorded, the run stays open in the journal, and the next
process picks it up.
"""

import contextlib
import functools
from dataclasses import replace

from exporter.host.root import UnreadableError
from remediator.errors import StepError, WriteError
from remediator.execute import files, gpu_history, gpu_test, mig, readback, reboot, undo
from remediator.execute.job import Job
from remediator.execute.journal import UNRESTORED, Run, State, StepState
from remediator.plan.actions import Arm


def succeed(job: Job) -> None:
    """End the run. A check that was repaired and now warns is told, since the proof lets a warning pass."""
    left = [verdict for verdict in job.report().verdicts if verdict.warning and verdict.name in job.run.checks]
    warnings = "".join(f" But {verdict.name} still warns: {verdict.summary}." for verdict in left)
    _end(job, "succeeded", "\n".join(filter(None, (_success(job.run) + warnings, gpu_test.log(job)))))


def cancel(job: Job, message: str) -> None:
    _close_running_step(job, "pending")
    _end(job, "cancelled", message)


def fail(job: Job, error: StepError) -> None:
    _close_running_step(job, "failed")
    job.run = replace(job.run, escalates=error.escalates, held=error.held)
    _end(job, "failed", str(error), disk_is_blamed=isinstance(error, WriteError))


def _success(run: Run) -> str:
    if "quarantine" in run.repairs:
        return "The node is quarantined. Keep it out of service until the GPU is replaced."
    fixed = [name for name in run.checks if name in run.proves]
    if run.is_unproved:
        return "The checks pass, but the repair is not verified, since the GPU test could not prove every GPU."
    return f"Repaired and verified: {', '.join(fixed)}." if fixed else "Done."


def _close_running_step(job: Job, state: StepState) -> None:
    steps = tuple(replace(record, state=state) if record.state == "running" else record for record in job.run.steps)
    job.run = replace(job.run, steps=steps)


def _end(job: Job, state: State, message: str, *, disk_is_blamed: bool = False) -> None:
    rolls_back = bool(job.run.owed)
    if rolls_back:
        _roll_back(job, message)
    mig_findings, mig_notes = mig.read_back(job)
    findings = [*undo.findings(job), *mig_findings]
    lines = [message, *mig_notes]
    if problems := readback.problems(findings):
        state = "failed"
        job.run = replace(job.run, values={**job.run.values, UNRESTORED: "\n".join(problems)})
        lines.append("The rollback did not work:" if rolls_back else "But not everything was restored:")
        lines += [f"- {problem}" for problem in problems]
    elif rolls_back and findings:
        lines.append(f"What was stopped or unconfirmed has been put back: {'; '.join(map(str, findings))}.")
    gpu_history.end(job.root, functools.cache(job.look), job.run, state)
    try:
        _clean_up(job)
        job.update(state=state, message="\n".join(lines))
    except StepError as error:
        if not disk_is_blamed:
            lines.append(str(error))
        lines.append("The journal could not record this, so the next `apply` takes the repair up again.")
        job.run = replace(job.run, state="failed", message="\n".join(lines))
        return
    with contextlib.suppress(StepError):  # the next run prunes what is left
        job.journal.prune()


def _roll_back(job: Job, message: str) -> None:
    with contextlib.suppress(StepError):  # so that dying in the middle of the rollback does not revive the repair
        job.update(state="running", message=message)
    with contextlib.suppress(StepError, OSError, UnreadableError):  # what is left missing is read back, and reported
        mig.roll_back(job)
    with contextlib.suppress(StepError, OSError):  # only its bookkeeping can raise, after every command has run
        undo.roll_back(job)


def _clean_up(job: Job) -> None:
    if not job.run.owed:
        undo.tidy(job)
        for record in job.run.steps:
            if isinstance(record.step.action, Arm):
                for path in record.step.action.files:
                    files.remove(job.root, files.kept_name(job.root, path))
    reboot.disarm_resume(job)
