"""What the repairs of Docker and CRI-O share: whose they are to make, and how a change is put in force."""

from collections.abc import Iterator, Sequence

from exporter.host.facts import known
from remediator.errors import RefusedError
from remediator.plan.actions import UNDO_SCRIPT, Activate, Arm, Write
from remediator.plan.case import Case
from remediator.plan.model import Step
from remediator.plan.nvidia import toolkit
from remediator.plan.runtimes.handler import RUNTIME


def state(case: Case, unit: str) -> str:
    """Return systemd's ActiveState, or "" for a copied tree. Nothing runs in an image."""
    return "inactive" if case.options.stage == "bake" else case.survey.engines.get(unit, "")


def refuse_if_owned(case: Case, what: str) -> None:
    if owner := known(case.facts.owners).toolkit:
        raise RefusedError(f"{what} is left as it is, since the container toolkit belongs to {owner}. Repair it there.")


def runtime_program(case: Case) -> str:
    """Return the path of NVIDIA's runtime, as it will be once the plan has installed the toolkit."""
    if found := known(case.facts.toolkit).runtime:
        return found
    if not toolkit.needs_packages(case):
        raise RefusedError("nvidia-container-runtime is not there. Reinstall the container toolkit, then try again.")
    return RUNTIME


def has_failed(case: Case, check: str, repair: str) -> bool:
    """Return whether this kind of repair has failed for the check since the boot, and nobody has acknowledged that."""
    attempts = case.survey.attempts
    return any(each.this_boot and check in each.checks and repair in each.tried for each in attempts)


def refuse_second_start(case: Case, check: str, repair: str, unit: str) -> None:
    if has_failed(case, check, repair):
        raise RefusedError(
            f"{unit} did not come up when the last repair started it. `journalctl -u {unit}` says why. "
            "Correct that and start it, or run `nvidia-gpu-remediator ack` to allow another try."
        )


def leave_stopped(case: Case, unit: str, down_check: str) -> None:
    """Say why a service stays stopped. That is a refusal if starting it was all that was asked."""
    reason = f"{unit} was stopped on purpose, and stays so until someone runs `systemctl start {unit}`."
    if case.wanted == {down_check} and not case.installing:
        raise RefusedError(reason)
    case.notes.append(reason)


def activated(edits: Sequence[Step], last: Step) -> Iterator[Step]:
    """Yield the edits between a rollback timer and the step that puts them in force."""
    assert isinstance(last.action, Activate)
    if files := tuple(step.action.path for step in edits if isinstance(step.action, Write)):
        timer = Arm(UNDO_SCRIPT, last.action.unit, files)
        yield Step("Set a timer that rolls the change back unless it is confirmed", timer)
    yield from edits
    yield last
