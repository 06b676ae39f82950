"""The reboot, and the unit that carries a command-line repair on afterwards."""

import contextlib
from collections.abc import Sequence

from exporter.checks import safety
from exporter.host import packages
from exporter.host.facts import known, maybe
from remediator.errors import StepError
from remediator.execute import files, survey
from remediator.execute.job import Job, SkippedError, failure
from remediator.execute.machine import RUN
from remediator.plan.actions import Reboot
from remediator.plan.provision import units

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
    """Ask again whether the reboot is needed and safe, since the plan may be days old by now."""

    def package_manager() -> str:
        return "a package manager is at work" if packages.is_busy(job.root) else ""

    if busy := job.wait(package_manager, job.timeouts.lock):
        raise StepError(f"The node was not rebooted, since {busy}. Try again when it has ended.")
    report = job.report()
    facts = report.facts
    assert facts is not None
    repaired = [name for name in job.run.checks if name in job.run.proves]
    all_pass = bool(repaired) and all(report[name].status == "pass" for name in repaired)
    if all_pass and safety.runs_the_installed_driver(facts):
        raise SkippedError("it is no longer needed")

    runtime = None
    if containerd := maybe(facts.containerd):
        runtime = survey.runtime_state(job.machine, containerd.distribution, containerd.service.unit)
    if objections := safety.against_reboot(facts, runtime, job.options.kubernetes_version, nvidia=not action.module):
        raise StepError(f"The node was not rebooted, since {objections[0]}")
    if action.module and not survey.is_built(job.root, release := known(facts.next_kernel).release, action.module):
        raise StepError(f"The node was not rebooted, since kernel {release} has no new {action.module}.")


def request(job: Job, action: Reboot) -> None:
    """Tell systemd to reboot, and note in /run that it was told."""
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


def _marker(job: Job) -> str:
    return f"{RUN}/reboot-{job.run.id}"
