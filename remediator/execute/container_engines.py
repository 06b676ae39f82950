"""The step that has Docker or CRI-O take up its config, asks it whether it has, and rolls back if it has not.

Docker's output and journal can hold a proxy's password, so a failure says where to read them, and quotes neither.
"""

import shlex

from exporter.checks import crio, docker
from exporter.host.docker import UNIT as DOCKER_UNIT
from exporter.host.facts import Facts, known
from exporter.host.root import UnreadableError
from remediator.errors import StepError
from remediator.execute import readback, survey, undo
from remediator.execute.job import Job, failure
from remediator.plan.actions import Activate, Argv

_MARGIN = 60


def activate(job: Job, action: Activate) -> str:
    unit, verb = action.unit, action.verb
    before = survey.unit_state(job.machine, unit)
    if job.run.values.get(unit) != verb:  # or else the last process died in the middle of this step
        _refuse_if_unsafe(job, action, before.get("ActiveState", ""))
        job.remember({unit: verb})
    reversible = bool(job.run.owed)
    if reversible:
        undo.register(job, _seconds(job, action) + _MARGIN, then=_again(action))
    job.machine.ask(["systemctl", "reset-failed", unit])
    if (outcome := job.machine.ask(action.argv)).code:
        raise StepError(failure(action.argv, outcome))
    problem = _await(job, action, before.get("InvocationID") if verb == "restart" else None)
    if not problem:
        if reversible:
            undo.confirm(job)
        return ""
    message = f"After its {verb}, {problem}. `journalctl -u {unit}` may say why."
    raise StepError(f"{message} {_roll_back(job, action)}" if reversible else message)


def _refuse_if_unsafe(job: Job, action: Activate, state: str) -> None:
    """Look again at what the plan relied on. The run's ending puts any edited file back."""
    if action.validate and job.machine.ask(action.validate).code:
        command = shlex.join(action.validate)
        raise StepError(f"Docker does not accept its config, so the daemon is left as it is. `{command}` says why.")
    if action.keeps_containers and not docker.keeps_containers(docker.of(job.look())):
        raise StepError("live-restore is no longer on, so a restart would stop Docker's containers. Plan again.")
    if state == "inactive" and action.verb != "start" and not action.may_start:
        raise StepError(f"{action.unit} was stopped after the plan was made, and stays so. Plan again.")


def _again(action: Activate) -> list[Argv]:
    """Return the commands that put the old config in force again. A service that was down has nothing to lose."""
    if action.verb == "start":
        return []
    if action.verb == "reload":
        return [action.argv]
    return [("systemctl", "reset-failed", action.unit), ("systemctl", "restart", action.unit)]


def _seconds(job: Job, action: Activate) -> float:
    return job.timeouts.verify if action.verb == "reload" else job.timeouts.service


def _await(job: Job, action: Activate, old_invocation: str | None) -> str:
    """Wait until the engine says that it runs on its config. Return what is wrong if it does not."""
    unit = action.unit
    has_failed = False

    def not_active() -> str:
        nonlocal has_failed
        state = survey.unit_state(job.machine, unit)
        if state.get("InvocationID") == old_invocation:
            return f"{unit} has not restarted"
        active = state.get("ActiveState", "unknown")
        has_failed = active == "failed" or state.get("SubState", "").startswith("auto-restart")
        return "" if has_failed or active == "active" else f"{unit} is {active}"

    if late := job.wait(not_active, _seconds(job, action)):
        return f"{late} after {_seconds(job, action):.0f} s"
    if has_failed:
        return f"{unit} failed"
    return job.wait(lambda: _objection(job.look(), unit), job.timeouts.verify)


def _objection(facts: Facts, unit: str) -> str:
    try:
        return _docker_objection(facts) if unit == DOCKER_UNIT else _crio_objection(facts)
    except UnreadableError as error:
        return str(error)


def _docker_objection(facts: Facts) -> str:
    found = docker.of(facts)
    daemon = known(found.daemon)
    difference = docker.difference_from(known(found.config), daemon) if daemon else ""
    return difference and f"the running Docker {difference}"


def _crio_objection(facts: Facts) -> str:
    found = crio.of(facts)
    status = known(found.status)
    if status is None or status.state != "ready":
        return "CRI-O is not ready"
    difference = crio.difference_from(facts, known(found.config), status)
    return difference and f"the running CRI-O {difference}"


def _roll_back(job: Job, action: Activate) -> str:
    """Put the old config back, and return what was then found of the files and the service."""
    undo.roll_back(job)
    problems = readback.problems(undo.findings(job))
    undo.mark_reported(job)
    if problems:
        return "\n".join(["The rollback did not work:", *(f"- {problem}" for problem in problems)])
    state = survey.unit_state(job.machine, action.unit).get("ActiveState", "in an unknown state")
    return f"The change was rolled back, and {action.unit} is {state}."
