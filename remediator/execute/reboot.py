"""The reboot, and the unit that carries a command-line repair on afterwards."""

import contextlib
from collections.abc import Sequence

from exporter.host import packages
from exporter.host.facts import Facts, known, maybe
from remediator.errors import StepError
from remediator.execute import files, survey
from remediator.execute.job import Job, SkippedError, failure
from remediator.execute.machine import RUN
from remediator.plan.actions import Reboot
from remediator.plan.nvidia import activation
from remediator.plan.provision import units
from remediator.plan.runtimes import rancher

_NAME = "nvidia-gpu-remediator-resume.service"
_UNIT, _WANTED = f"/etc/systemd/system/{_NAME}", f"/etc/systemd/system/multi-user.target.wants/{_NAME}"
_TEXT = """\
[Unit]
Description=Finish and verify a GPU repair after its reboot
Wants=network-online.target
After=network-online.target multi-user.target

[Service]
ExecStart={command}
"""


def check(job: Job, action: Reboot) -> None:
    """Everything is asked again, since the plan may be days old by now."""
    if busy := job.wait(lambda: "a package manager is at work" * packages.is_busy(job.root), job.timeouts.lock):
        raise StepError(f"The node was not rebooted, since {busy}. Try again when it has ended.")
    report = job.report()
    assert report.facts is not None
    if job.run.checks and all(report[name].status == "pass" for name in job.run.checks):
        raise SkippedError("it is no longer needed")
    if reason := activation.unbootable(report.facts):
        raise StepError(f"The node was not rebooted, since it might not come back: {reason}")
    if reason := _objection(job, action, report.facts):
        raise StepError(f"The node was not rebooted, since it would come up without a driver: {reason}.")
    if containerd := maybe(report.facts.containerd):
        state = survey.runtime_state(job.machine, containerd.distribution, containerd.service.unit)
        if reason := rancher.skew(containerd.service.unit, state, job.options.kubernetes_version):
            raise StepError(f"The node was not rebooted: {reason}")


def request(job: Job, action: Reboot) -> None:
    outcome = job.machine.ask(action.argv)
    # systemctl can be killed by the very shutdown that it asked for.
    if outcome.code and "stopping" not in job.machine.ask(["systemctl", "is-system-running"]).stdout:
        raise StepError(failure(action.argv, outcome))
    with contextlib.suppress(StepError):  # the shutdown has begun; asking for it twice does no harm
        files.write(job.root, _marker(job), "")


def was_requested(job: Job) -> bool:
    return job.root.exists(_marker(job))


def arm_resume(job: Job, argv: Sequence[str]) -> None:
    files.write(job.root, _UNIT, _TEXT.format(command=units.command_line(argv)))
    files.symlink(job.root, _WANTED, _UNIT)


def disarm_resume(job: Job) -> None:
    files.remove(job.root, _WANTED)
    files.remove(job.root, _UNIT)


def _objection(job: Job, action: Reboot, facts: Facts) -> str:
    if not action.module:
        return activation.reboot_objection(facts)
    release = known(facts.next_kernel).release
    return "" if survey.is_built(job.root, release, action.module) else f"kernel {release} has no new {action.module}"


def _marker(job: Job) -> str:
    return f"{RUN}/reboot-{job.run.id}"
