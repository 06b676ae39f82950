"""Carrying a run forward from wherever it stands, to its reboot or its verified end.

    running ──► verifying ──► succeeded          any open state ──► failed | cancelled
     │   ▲
     ▼   │ the boot id has changed
    awaiting_reboot ──► rebooting

The process can die between any two lines, so the journal alone holds the state. A step is recorded as running before
it begins and as done after it ends, and one that is found running is done again. `resume` decides whether an
interrupted run may go on. The Reboot step stays running until a later process sees another boot id. A cancel is a
file in /run, which is looked for between steps, because the process that cancels does not hold the lock. It comes too
late once systemd has been told to reboot. Every way out leads through `ending`, which rolls back what is unconfirmed.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from exporter.checks import catalogue as checks
from exporter.checks.verdict import Verdict
from exporter.host import system
from exporter.host.root import UnreadableError
from remediator.errors import StepError
from remediator.execute import (
    container_engines,
    edits,
    ending,
    evidence,
    gpu_test,
    gpus,
    mig,
    packages,
    pods,
    reboot,
    records,
    resume,
    services,
    stacks,
    undo,
)
from remediator.execute.job import CancelledError, Job, SkippedError, failure
from remediator.execute.journal import Run, cancel_marker
from remediator.plan import actions

_log = logging.getLogger(__name__)

_CANCELLED = "The repair was cancelled."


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
    actions.RestoreMig: mig.restore,
    actions.Await: gpus.wait,
    actions.AwaitDriverPod: pods.await_driver,
    actions.RestartPod: pods.await_restart,
    actions.Mark: gpus.mark,
    actions.Quarantine: gpus.quarantine,
    actions.Arm: services.arm,
    actions.Restart: services.restart,
    actions.Activate: container_engines.activate,
}


def advance(job: Job, *, may_reboot: bool, resume_command: Sequence[str]) -> None:
    """Carry the run on. However that goes, the result is in `job.run`."""
    try:
        _carry_on(job, may_reboot, resume_command)
    except CancelledError:
        ending.cancel(job, _CANCELLED)
    except StepError as error:
        ending.fail(job, error)
    except (UnreadableError, OSError) as error:
        ending.fail(job, StepError(f"The repair cannot go on: {error}."))
    except Exception as error:  # a defect of ours must not leave a service stopped
        _log.exception("a step crashed")
        ending.fail(job, StepError(f"A step crashed ({type(error).__name__}); please report this."))


def _carry_on(job: Job, may_reboot: bool, resume_command: Sequence[str]) -> None:
    job.machine.wait_until_idle(job.say)
    if _is_cancelled(job) and not _is_going_down(job):
        ending.cancel(job, _CANCELLED)
        return
    if not resume.pick_up(job):
        return
    mig.record_once(job)
    for index, record in enumerate(job.run.steps):
        if record.state in ("done", "skipped"):
            continue
        evidence.before_step(job, index)  # first, since a cancel may come while it takes its time
        if _is_cancelled(job):
            ending.cancel(job, _CANCELLED)
            return
        undo.check_not_fired(job)
        job.record(index, "running")
        try:
            if isinstance(record.step.action, actions.Reboot):
                _reboot(job, record.step.action, may_reboot, resume_command)
                return
            job.record(index, "done", _do(job, index))
        except SkippedError as reason:
            job.record(index, "skipped", str(reason))
    job.update(state="verifying")
    _verify(job)
    try:
        gpu_test.prove(job)
    except gpu_test.CancelledError:
        ending.cancel(job, "The repair was cancelled during the GPU test, so it is not verified.")
        return
    ending.succeed(job)


def _is_cancelled(job: Job) -> bool:
    return job.root.exists(cancel_marker(job.run.id))


def _is_going_down(job: Job) -> bool:
    return job.run.state == "rebooting" and system.boot_id(job.root) == job.run.boot_id and reboot.was_requested(job)


def _do(job: Job, index: int) -> str:
    step = job.run.steps[index].step
    if step.only_if:
        verdict = job.report()[step.only_if]
        if verdict.status != "fail" and not verdict.warning:
            raise SkippedError("not needed")
    return _DOERS[type(step.action)](job, step.action)


def _reboot(job: Job, action: actions.Reboot, may_reboot: bool, resume_command: Sequence[str]) -> None:
    reboot.check(job, action)
    mig.record(job)  # again, since the run may have waited for days
    if resume_command:
        reboot.arm_resume(job, resume_command)
    job.update(state="rebooting" if may_reboot else "awaiting_reboot")
    if may_reboot:
        reboot.request(job, action)


def _verify(job: Job) -> None:
    """Wait until the checks show that the repair worked, or raise."""
    run = job.run
    unproved: list[Verdict] = []

    def problem() -> str:
        unproved[:] = [verdict for verdict in job.report().verdicts if _is_unproved(run, verdict)]
        return "; ".join(map(_describe, unproved))

    seconds = job.timeouts.after_boot if run.has_rebooted else job.timeouts.verify
    if found := job.wait(problem, seconds):
        raise StepError(f"Every step ran, but {found}.", escalates=_has_a_stronger_repair(run, unproved))
    if job.report()[checks.GPU_MISSING].status == "pass":
        records.forget_inventory(job.root)


def _is_unproved(run: Run, verdict: Verdict) -> bool:
    """Return whether the verdict stands against success. For a check that was repaired, unknown is not enough."""
    if verdict.name not in run.proves:
        return False
    return verdict.status == "fail" or (verdict.status == "unknown" and verdict.name in run.checks)


def _describe(verdict: Verdict) -> str:
    state = "fails" if verdict.status == "fail" else "is unknown"
    return f"{verdict.name} {state}: {verdict.summary}"


def _has_a_stronger_repair(run: Run, unproved: Sequence[Verdict]) -> bool:
    kinds = {type(record.step.action) for record in run.steps}
    if kinds & {actions.Reset, actions.Unload}:
        return True
    # K3s and RKE2 are first given the chance to find the runtime by themselves, with no change to their config.
    return actions.Arm not in kinds and any(verdict.name == checks.CONTAINERD_RUNTIME_MISSING for verdict in unproved)
