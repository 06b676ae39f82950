"""The steps that restart a service, and the rollback of a container runtime that does not come back."""

from dataclasses import replace

from exporter.checks import safety
from exporter.host.facts.cri import CriStatus
from exporter.host.root import UnreadableError
from remediator.errors import StepError
from remediator.execute import files, readback, survey, undo
from remediator.execute.job import Job, SkippedError, failure
from remediator.plan.actions import Argv, Arm, Restart

_MARGIN = 60


def arm(job: Job, action: Arm) -> str:
    """Keep the files as they are now, and set the timer that puts them back."""
    commands: list[Argv] = []
    for path in action.files:
        if job.root.exists(path):
            readback.note_original(job, path)
            kept = files.keep(job.root, path)
            commands += [("mv", "-f", kept, job.root.resolve(path)), ("rm", "-f", kept)]
        else:
            commands.append(("rm", "-f", path))
    seconds = _start_timeout(job, action.unit) + _MARGIN
    undo.register(job, seconds, first=commands)
    return f"it fires in {seconds:.0f} s"


def restart(job: Job, action: Restart) -> str:
    """Restart the unit, and then keep the changed config or roll it back."""
    unit = action.unit
    before = survey.unit_state(job.machine, unit)
    if action.runtime:
        # "inactive" can also be the middle of our own restart, if the last run died there.
        if before.get("ActiveState") == "inactive" and job.run.values.get(unit) != "restarting":
            undo.confirm(job)
            raise SkippedError(f"{unit} was stopped on purpose")
        state = survey.runtime_state(job.machine, action.runtime, unit)
        if reason := safety.skew(unit, state, job.options.kubernetes_version):
            raise StepError(reason)
        job.remember({unit: "restarting"})
    reversible = bool(action.runtime and job.run.owed)
    if reversible:
        again = [("systemctl", "reset-failed", unit), ("systemctl", "restart", unit)]
        undo.register(job, _start_timeout(job, unit) + _MARGIN, then=again)
    job.machine.ask(["systemctl", "reset-failed", unit])
    if (outcome := job.machine.ask(action.argv)).code:
        raise StepError(failure(action.argv, outcome))
    problem = _await(job, action, before.get("InvocationID"))
    if not problem:
        if reversible:
            undo.confirm(job)
        return ""
    log = job.machine.ask(["journalctl", "--unit", unit, "--lines", "50", "--no-pager", "--quiet"]).stdout.strip()
    message = f"After its restart, {problem}."
    if reversible:
        message += f" {_roll_back(job, action)}"
    raise StepError(f"{message}\nThe end of its journal:\n{log or '(nothing)'}")


def _roll_back(job: Job, action: Restart) -> str:
    """Put the old config back, and return what was then found of the files and the unit."""
    undo.roll_back(job)
    still = _await(job, replace(action, handler=""), None)
    problems = readback.problems(undo.findings(job))
    undo.mark_reported(job)
    if problems:
        now = f", and {still}" if still else ""
        return "\n".join([f"The rollback did not work{now}:", *(f"- {problem}" for problem in problems)])
    if still:
        return f"The change was rolled back, but even so {still}. `journalctl -u {action.unit}` may say why."
    return "The change was rolled back, and it is up again."


def _start_timeout(job: Job, unit: str) -> float:
    return job.timeouts.containerd if unit == "containerd.service" else job.timeouts.service


def _await(job: Job, action: Restart, old_invocation: str | None) -> str:
    """Wait for the unit, and return why it is not up, or "" once it is."""
    unit, seconds = action.unit, _start_timeout(job, action.unit)
    final = ""

    def pending() -> str:
        nonlocal final
        state = survey.unit_state(job.machine, unit)
        active = state.get("ActiveState", "unknown")
        if state.get("InvocationID") == old_invocation:
            return f"{unit} has not restarted"
        # K3s and RKE2 exit and start again while they wait for their peers. containerd does so on a bad config.
        if active == "failed" or (action.runtime == "containerd" and state.get("SubState") == "auto-restart"):
            final = f"{unit} failed"
        elif active != "active":
            return f"{unit} is {active}"
        elif socket := _socket(action):
            try:
                status = job.machine.ask_runtime(socket)
            except UnreadableError as error:
                return str(error)
            if status is None or status.state in ("stopped", "not_ready"):
                return f"{unit} is not ready on {socket}"
            final = _objection(status, action.handler)
        return ""

    if late := job.wait(pending, seconds):
        return f"{late} after {seconds:.0f} s"
    return final


def _socket(action: Restart) -> str:
    """A run that release 0.1.0 began names the socket only in its `probe`, which is `ctr --address SOCKET ...`."""
    return action.socket or (action.probe[2] if action.probe else "")


def _objection(status: CriStatus, handler: str) -> str:
    """containerd accepts a config that kills its CRI plugin, or whose handler it ignores, and stays active."""
    if status.state == "no_cri":
        return "containerd runs, but its CRI plugin is not up"
    if handler and status.handlers is not None and not status.handler(handler):
        return f"containerd runs, but says that it has no {handler} handler"
    return ""
