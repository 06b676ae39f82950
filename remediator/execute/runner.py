"""Carrying a run forward from wherever it stands, to its reboot or its verified end."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from exporter.host import system
from exporter.host.root import UnreadableError
from remediator.errors import StepError
from remediator.execute import edits, files, gpus, packages, reboot, records, services, stacks, undo
from remediator.execute.job import Job, SkippedError, failure
from remediator.execute.journal import State, StepState, cancel_marker
from remediator.plan import actions

_log = logging.getLogger(__name__)


def _run(job: Job, action: actions.Execute) -> str:
    if action.if_installed and not job.machine.has(action.argv[0]):
        raise SkippedError(f"this host has no {action.argv[0]}")
    outcome = job.attempt(action.argv, action.seconds)
    if outcome.code and action.optional:
        raise SkippedError(failure(action.argv, outcome).partition("\n")[0])
    if outcome.code:
        raise StepError(failure(action.argv, outcome))
    return ""


# Each returns a detail for the record, or raises.
_DOERS: dict[type, Callable[[Job, Any], str]] = {
    actions.Execute: _run,
    actions.Write: edits.write,
    actions.Remove: edits.remove,
    actions.Download: edits.fetch,
    actions.Generate: edits.generate,
    actions.Manage: packages.manage,
    actions.Choose: packages.choose,
    actions.Pin: packages.pin,
    actions.Fetch: packages.fetch,
    actions.Install: packages.install,
    actions.Build: packages.build,
    actions.Autoinstall: stacks.autoinstall,
    actions.Probe: stacks.probe,
    actions.Pause: gpus.pause,
    actions.Restore: gpus.restore,
    actions.Unload: gpus.unload,
    actions.Load: gpus.load,
    actions.Reset: gpus.reset,
    actions.Await: gpus.wait,
    actions.Mark: gpus.mark,
    actions.Quarantine: gpus.quarantine,
    actions.Arm: services.arm,
    actions.Restart: services.restart,
}


def advance(job: Job, *, may_reboot: bool, resume_command: Sequence[str]) -> None:
    try:
        job.machine.wait_until_idle(job.say)
        if _is_cancelled(job) and not _is_going_down(job):
            return _end(job, "cancelled", "The repair was cancelled.")
        if not _pick_up(job):
            return None
        for index, record in enumerate(job.run.steps):
            if record.state in ("done", "skipped"):
                continue
            if _is_cancelled(job):
                return _end(job, "cancelled", "The repair was cancelled.")
            undo.check_not_fired(job)
            _record(job, index, "running", run_state="running")
            try:
                if isinstance(record.step.action, actions.Reboot):
                    return _reboot(job, record.step.action, may_reboot, resume_command)
                _record(job, index, "done", _do(job, index))
            except SkippedError as reason:
                _record(job, index, "skipped", str(reason))
        job.update(state="verifying")
        _verify(job)
        return _end(job, "succeeded", _success(job))
    except StepError as error:
        return _end(job, "failed", str(error), escalates=error.escalates, held=error.held)
    except (UnreadableError, OSError) as error:
        return _end(job, "failed", f"The repair cannot go on: {error}.")
    except Exception as error:  # a defect of ours must not leave a service stopped
        _log.exception("a step crashed")
        return _end(job, "failed", f"A step crashed ({type(error).__name__}); please report this.")


def _is_cancelled(job: Job) -> bool:
    return job.root.exists(cancel_marker(job.run.id))


def _is_going_down(job: Job) -> bool:
    return job.run.state == "rebooting" and system.boot_id(job.root) == job.run.boot_id and reboot.was_requested(job)


def _pick_up(job: Job) -> bool:
    """Whether there is something to do now."""
    run, boot_id = job.run, system.boot_id(job.root)
    idle = time.time() - run.updated
    if run.message and run.state == "running":
        raise StepError(run.message, escalates=run.escalates, held=run.held)
    if run.state in ("rebooting", "awaiting_reboot"):
        if boot_id != run.boot_id:
            index = next(index for index, record in enumerate(run.steps) if record.state == "running")
            job.run = replace(run, boot_id=boot_id)
            _record(job, index, "done", run_state="running")
        elif run.state == "rebooting" and idle > job.timeouts.reboot:
            raise StepError(f"The node has not rebooted, {idle / 60:.0f} minutes after it was told to.")
        return job.run.state != "rebooting" or not reboot.was_requested(job)
    if boot_id != run.boot_id:
        raise StepError("The repair was cut short by a reboot that was not its own. Plan again.")
    if idle > job.timeouts.abandoned:
        raise StepError(f"The repair was interrupted {idle / 60:.0f} minutes ago, too long to go on. Plan again.")
    undo.check_not_fired(job)
    if run.owed:
        undo.arm(job)
    else:
        undo.tidy(job)
    return True


def _do(job: Job, index: int) -> str:
    step = job.run.steps[index].step
    if step.only_if:
        verdict = job.report()[step.only_if]
        if verdict.status != "fail" and not verdict.warning:
            raise SkippedError("not needed")
    return _DOERS[type(step.action)](job, step.action)


def _reboot(job: Job, action: actions.Reboot, may_reboot: bool, resume_command: Sequence[str]) -> None:
    reboot.check(job, action)
    if resume_command:
        reboot.arm_resume(job, resume_command)
    job.update(state="rebooting" if may_reboot else "awaiting_reboot")
    if may_reboot:
        reboot.request(job, action)


def _record(job: Job, index: int, state: StepState, detail: str = "", *, run_state: State | None = None) -> None:
    steps = list(job.run.steps)
    steps[index] = replace(steps[index], state=state, detail=detail)
    job.update(steps=tuple(steps), state=run_state or job.run.state)


def _verify(job: Job) -> None:
    run = job.run

    def unmended() -> str:
        verdicts = [verdict for verdict in job.report().verdicts if verdict.name in run.proves]
        doubtful = [v for v in verdicts if v.status == "fail" or (v.status == "unknown" and v.name in run.checks)]
        return "; ".join(f"{v.name} {'fails' if v.status == 'fail' else 'is unknown'}: {v.summary}" for v in doubtful)

    if problem := job.wait(unmended, job.timeouts.after_boot if run.has_rebooted else job.timeouts.verify):
        kinds = {type(record.step.action) for record in run.steps}
        # K3s and RKE2 are first given the chance to find the runtime by themselves.
        only_restarted = "containerd_runtime_missing" in problem and actions.Arm not in kinds
        escalates = only_restarted or bool({actions.Reset, actions.Unload} & kinds)
        raise StepError(f"Every step ran, but {problem}.", escalates=escalates)
    if job.report()["gpu_missing"].status == "pass":
        records.forget_inventory(job.root)


def _success(job: Job) -> str:
    if "quarantine" in job.run.repairs:
        return "The node is quarantined. Keep it out of service until the GPU is replaced."
    mended = [name for name in job.run.checks if name in job.run.proves]
    return f"Repaired and verified: {', '.join(mended)}." if mended else "Done."


def _end(job: Job, state: State, message: str, *, escalates: bool = False, held: bool = False) -> None:
    """Every part is tried even on a full disk. If the end cannot be recorded, the next run comes here again."""
    broken: StepState = "failed" if state == "failed" else "pending"
    steps = tuple(replace(record, state=broken) if record.state == "running" else record for record in job.run.steps)
    job.run = replace(job.run, steps=steps, escalates=escalates, held=held)
    if job.run.owed:
        with contextlib.suppress(StepError):  # so that dying in the middle of the undoing does not revive the repair
            job.update(state="running", message=message)
        try:
            problems = undo.repay(job)
        except (StepError, OSError) as error:
            problems = [str(error)] if job.run.owed else []
        undone = "Not all could be put back:" if problems else "What was stopped or unconfirmed has been put back."
        message = "\n".join([message, undone, *problems])
    try:
        _clean_up(job)
        job.update(state=state, message=message)
        job.journal.prune()
    except StepError as error:
        message = message if message.startswith("Cannot write") else f"{message}\n{error}"
        job.run = replace(job.run, state="failed", message=message)


def _clean_up(job: Job) -> None:
    if not job.run.owed:
        undo.tidy(job)
        for action in (record.step.action for record in job.run.steps):
            for path in action.files if isinstance(action, actions.Arm) else ():
                files.remove(job.root, files.kept_name(job.root, path))
    reboot.disarm_resume(job)
