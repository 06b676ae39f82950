"""What a run owes the host: services to start again, modules to load, a config to put back.

The debt is a list of commands, kept twice: in the journal for our next run, and in a shell script behind a systemd
timer in case there is none. The timer outlasts a reboot, and needs neither a pod nor Python. Whoever takes the script
away first, it or we, decides between undoing and keeping.
"""

import shlex
from collections.abc import Sequence

from remediator.errors import StepError
from remediator.execute import files
from remediator.execute.job import Job, failure
from remediator.plan.actions import STATE, UNDO_SCRIPT, Argv

NAME = "nvidia-gpu-remediator-undo"
_FIRED = f"{STATE}/undo.fired"
_SERVICE, _TIMER = f"/etc/systemd/system/{NAME}.service", f"/etc/systemd/system/{NAME}.timer"
_WANTED = f"/etc/systemd/system/timers.target.wants/{NAME}.timer"
_SERVICE_TEXT = f"""\
[Unit]
Description=Undo an unfinished GPU repair
ConditionPathExists={UNDO_SCRIPT}

[Service]
Type=oneshot
ExecStart=/bin/sh {UNDO_SCRIPT}
TimeoutStartSec=20min
"""
_TIMER_TEXT = """\
[Unit]
Description=Undo a GPU repair that is not confirmed in time

[Timer]
OnActiveSec={seconds:.0f}
AccuracySec=1s
RemainAfterElapse=no
"""
TIMER_UNDID = "The repair was not confirmed in time, so the host's timer undid what was stopped or changed."


def owe(job: Job, seconds: float, *, first: Sequence[Argv] = (), then: Sequence[Argv] = ()) -> None:
    """Call it before making the change. The timer starts anew, and fires in `seconds`."""
    check_not_fired(job)
    job.remember({"undo": str(seconds)})
    job.update(owed=tuple(dict.fromkeys((*first, *job.run.owed, *then))))
    arm(job)


def arm(job: Job) -> None:
    if not job.run.owed or not job.machine.has_systemd:
        return
    lines = [
        f"# Repair {job.run.id} of nvidia-gpu-remediator removes this file when it is done.",
        f"mv -f {UNDO_SCRIPT} {_FIRED} || exit 0",
        *map(shlex.join, job.run.owed),
        shlex.join(["rm", "-f", _WANTED, _TIMER, _SERVICE]),
    ]
    files.write(job.root, UNDO_SCRIPT, "\n".join([*lines, ""]), mode=0o600)
    files.write(job.root, _SERVICE, _SERVICE_TEXT)
    files.write(job.root, _TIMER, _TIMER_TEXT.format(seconds=float(job.run.values["undo"])))
    files.symlink(job.root, _WANTED, _TIMER)
    # No daemon-reload, which can cut containers off their GPUs: systemd reads a new unit when it is first named.
    argv = ["systemctl", "restart", f"{NAME}.timer"]
    if (outcome := job.machine.ask(argv)).code:
        raise StepError(f"The timer that would undo this step cannot be set: {failure(argv, outcome)}")


def check_not_fired(job: Job) -> None:
    if job.run.owed and job.root.exists(_FIRED):
        raise StepError(TIMER_UNDID)


def confirm(job: Job) -> None:
    """Keep the change."""
    files.remove(job.root, UNDO_SCRIPT)
    check_not_fired(job)
    job.update(owed=())
    tidy(job)


def repay(job: Job) -> list[str]:
    """Run every command, whatever becomes of the others. Returns how those failed that start a service."""
    problems = []
    if job.root.exists(_FIRED):
        busy = ["systemctl", "is-active", f"{NAME}.service"]
        job.wait(lambda: "the host's timer is at work" * ("activating" in job.machine.ask(busy).stdout), 1200)
    for argv in job.run.owed:
        if job.root.exists(_FIRED) and "restart" in argv:
            continue
        outcome = job.attempt(argv, job.timeouts.service)
        if outcome.code and argv[0] == "systemctl" and "reset-failed" not in argv:
            problems.append(failure(argv, outcome))
    files.remove(job.root, UNDO_SCRIPT)  # first, since it needs no free space
    job.update(owed=())
    tidy(job)
    return problems


def tidy(job: Job) -> None:
    if job.root.exists(_TIMER):
        job.machine.ask(["systemctl", "stop", f"{NAME}.timer"])
    for path in (UNDO_SCRIPT, _WANTED, _TIMER, _SERVICE, _FIRED):
        files.remove(job.root, path)
