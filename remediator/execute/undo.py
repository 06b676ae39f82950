"""A run's rollback: the services to start again, the modules to load and the config to put back.

The rollback is a list of commands, and is registered before the change that it reverses. It is kept twice: in the
journal (`Run.owed`) for our next run, and in a shell script behind a systemd timer in case there is none. The timer
outlasts a reboot, and needs neither a pod nor Python.

The timer can fire at the very moment when we decide to keep a change, and the two share no lock. The script's file
settles that race. Its first command renames it to undo.fired, and ends if it is gone. `confirm` removes it, and only
then looks for undo.fired. The kernel lets only one of the two succeed: either the script finds nothing to do, or we
see that it has begun, wait for it and fail the run. When we roll back ourselves, the script stays until we are done,
so that the timer finishes the work if we die. Both may then run the same commands, each of which is safe to repeat.
"""

import contextlib
import json
import shlex
from collections.abc import Sequence
from dataclasses import replace

from remediator.errors import StepError
from remediator.execute import files, readback
from remediator.execute.job import Job, failure
from remediator.execute.journal import BACKUPS
from remediator.plan.actions import STATE, UNDO_SCRIPT, Argv, Write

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
_TIMER_FAILED = "The repair was not confirmed in time. The host's timer ran its rollback, which left something undone."
_TIMER_SECONDS = 1200  # the service's TimeoutStartSec
_ROLLED_BACK = "rolled back"  # in Run.values: the commands that have run, and whose effect is yet to be reported


def register(job: Job, seconds: float, *, first: Sequence[Argv] = (), then: Sequence[Argv] = ()) -> None:
    """Add commands to the rollback, before the change is made. The timer starts anew, and fires in `seconds`."""
    check_not_fired(job)
    job.remember({"undo": str(seconds)})
    job.update(owed=tuple(dict.fromkeys((*first, *job.run.owed, *then))))
    arm(job)


def arm(job: Job) -> None:
    """Write the rollback's script, and start its timer."""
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


def is_armed(job: Job) -> bool:
    return job.root.exists(UNDO_SCRIPT)


def check_not_fired(job: Job) -> None:
    """Fail the run if the timer has begun the rollback, and say whether the timer's work had its effect."""
    if job.run.owed and job.root.exists(_FIRED):
        _wait_for_the_timer(job)
        left_undone = readback.problems(readback.read(job, job.run.owed))
        raise StepError(_TIMER_FAILED if left_undone else TIMER_UNDID)


def confirm(job: Job) -> None:
    """Keep the change, unless the timer was first."""
    files.remove(job.root, UNDO_SCRIPT)
    check_not_fired(job)
    job.update(owed=())
    tidy(job)


def roll_back(job: Job) -> list[str]:
    """Run every command, whatever becomes of the others. Return what is still wrong afterwards."""
    commands, fired = job.run.owed, job.root.exists(_FIRED)
    if fired:
        _wait_for_the_timer(job)
    else:
        commands = _without_unwritten_files(job)
    for argv in commands:
        # The timer may have run days ago. A second restart would disturb, and a file there now may be a person's.
        if fired and (argv[:2] == ("systemctl", "restart") or argv[0] == "rm"):
            continue
        _run_even_without_space(job, argv)
    done = json.dumps(list(dict.fromkeys((*_rolled_back(job), *commands))))
    job.run = replace(job.run, values={**job.run.values, _ROLLED_BACK: done})
    files.remove(job.root, UNDO_SCRIPT)  # first, since it needs no free space
    job.update(owed=())
    tidy(job)
    return readback.problems(readback.read(job, commands))


def findings(job: Job) -> list[readback.Finding]:
    """Return how everything stands now that this run has rolled back or restored."""
    return readback.read(job, _rolled_back(job))


def mark_reported(job: Job) -> None:
    """Note that a step's own error tells the findings, so that the run's last message need not repeat them."""
    job.run = replace(job.run, values={**job.run.values, _ROLLED_BACK: "[]"})


def tidy(job: Job) -> None:
    """Stop the timer, and remove its files."""
    if job.root.exists(_TIMER):
        job.machine.ask(["systemctl", "stop", f"{NAME}.timer"])
    for path in (UNDO_SCRIPT, _WANTED, _TIMER, _SERVICE, _FIRED):
        files.remove(job.root, path)


def _without_unwritten_files(job: Job) -> tuple[Argv, ...]:
    """Return the rollback without the files that the run never came to write. Any change to those is someone else's."""
    unwritten = set()
    for record in job.run.steps:
        if not isinstance(record.step.action, Write):
            continue
        path = record.step.action.path
        # Before a write, the run either backs the file up or notes that it is new.
        if job.run.values.get(path) != "new" and not job.root.exists(f"{BACKUPS}/{job.run.id}{path}"):
            unwritten |= {path, files.kept_name(job.root, path)}
    return tuple(argv for argv in job.run.owed if unwritten.isdisjoint(argv))


def _rolled_back(job: Job) -> list[Argv]:
    return [tuple(argv) for argv in json.loads(job.run.values.get(_ROLLED_BACK, "[]"))]


def _run_even_without_space(job: Job, argv: Argv) -> None:
    with contextlib.suppress(StepError, OSError):
        job.attempt(argv, job.timeouts.service)
        return
    job.machine.ask(argv, job.timeouts.service)  # as our own child, it needs no transient unit and no file in /run


def _wait_for_the_timer(job: Job) -> None:
    def at_work() -> str:
        state = job.machine.ask(["systemctl", "is-active", f"{NAME}.service"]).stdout.strip()
        return "the host's timer is at work" if state == "activating" else ""

    job.wait(at_work, _TIMER_SECONDS)
