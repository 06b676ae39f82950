"""The active GPU test as the last proof of a repair, and how the test reaches this host's driver.

That a run needs the test is written in its journal when it opens, so the need outlasts a reboot and a restart of the
agent. The test is no step of the plan: it runs after the checks have passed, and leaves the plan's hash as it is.
"""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from exporter.host import gather, system
from exporter.host.facts import Facts, maybe
from exporter.host.root import Root
from remediator.errors import StepError
from remediator.execute import gpu_history, records
from remediator.execute.job import Job
from remediator.execute.journal import GPU_TEST, Run, cancel_marker
from remediator.execute.machine import Machine
from remediator.plan.actions import Pause
from remediator.plan.case import RepairOptions
from remediator.plan.model import Plan, exceeds

if TYPE_CHECKING:
    from remediator.gputest.run import Host

_SECONDS = "gpu test seconds"  # in Run.values
REPORT = "gpu test report"  # in Run.values: what `test --json` would have printed
_LOG = "gpu test log"  # in Run.values: the same for a person


class CancelledError(Exception):
    """The repair was cancelled while the test ran."""


def is_wanted(options: RepairOptions, plan: Plan, *, unattended: bool) -> bool:
    """Return whether the test follows this plan.

    An unattended repair without a drain leaves the node in service, where the test would starve a job that starts.
    """
    if options.gpu_test is None or not plan.steps or options.stage == "bake" or "quarantine" in plan.repairs:
        return False
    return not unattended or exceeds(plan.disruption, "runtime_restart")


def announced(options: RepairOptions, plan: Plan, *, unattended: bool) -> Plan:
    """Return the plan, with a note if the test follows it."""
    if not is_wanted(options, plan, unattended=unattended):
        return plan
    note = f"Afterwards, the GPU test loads every idle GPU for about {options.gpu_test:.0f} s, and has to pass."
    return replace(plan, notes=(*plan.notes, note))


def requirement(options: RepairOptions, plan: Plan, *, unattended: bool) -> dict[str, str]:
    """Return what a run's values need for the test to follow it."""
    if not is_wanted(options, plan, unattended=unattended):
        return {}
    assert options.gpu_test is not None
    return ordered(options.gpu_test)


def ordered(seconds: float) -> dict[str, str]:
    return {GPU_TEST: "required", _SECONDS: repr(seconds)}


def host(machine: Machine, settings: gather.Settings) -> "Host":
    """Return the way to the driver, which may be the host's own or the GPU Operator's, from the host or from a pod."""
    from remediator.gputest.run import Host

    root = machine.root
    operator = maybe(gather.look(settings).operator)
    inner = operator.driver_root if operator else ""
    chroot = (system.program(root, "chroot") or "chroot", inner) if inner else ()
    driver_root = ("" if machine.is_local else "/proc/1/root") + inner
    return Host((*machine.enter, *chroot, "nvidia-smi"), gather.log_source(root, settings), driver_root)


def prove(job: Job) -> None:
    """Run the test if the run needs it, and record the result. Raise StepError for a fault.

    The error never escalates: a GPU that returns wrong data after its repair needs a person, and not a reboot.
    """
    if not job.run.gpu_test:
        return
    from remediator.gputest import run  # a plan has no use for it, and must answer quickly

    def watch(doing: str, seconds: float) -> None:
        if job.root.exists(cancel_marker(job.run.id)):
            raise CancelledError
        job.say(f"testing the GPUs: {doing}")

    assert job.settings
    report = run.run(host(job.machine, job.settings), float(job.run.values[_SECONDS]), watch=watch)
    # A GPU that the repair left to its job need not be tested. Any other that was skipped is not proved.
    actions = [record.step.action for record in job.run.steps]
    spared = {gpu for action in actions if isinstance(action, Pause) for gpu in action.spared}
    is_partial = report.result == "passed" and not spared.issuperset(report.addresses("skipped"))
    result = "unknown" if is_partial else report.result
    job.remember({GPU_TEST: result, REPORT: json.dumps(report.as_json()), _LOG: "\n".join(report.log())})
    if report.result == "fault":
        with contextlib.suppress(StepError):  # On a full disk, the log matters more than that error.
            quarantine(job.root, job.look(), report.addresses("fault"), job.run.id)
        raise StepError(
            "The checks pass, but the GPU test failed. Keep this node out of service.\n" + job.run.values[_LOG]
        )


def quarantine(root: Root, facts: Facts, addresses: Sequence[str], run_id: str = "") -> None:
    """Make a failed test last. No check can see such a fault, so the next `doctor` would call the node healthy."""
    reason = "it failed the GPU test" + (f" after repair {int(run_id)}" if run_id else "")
    records.quarantine(root, facts, reason, addresses)
    gpu_history.quarantined(root, facts, reason, addresses, run_id)


def left_unverified(runs: Sequence[Run]) -> Run | None:
    """Return the last run whose test could not tell, unless a test has passed or a person has answered for it since."""
    last = next((run for run in reversed(runs) if run.is_unproved or run.gpu_test == "passed"), None)
    return last if last and last.gpu_test == "unknown" and not last.acknowledged else None


def log(job: Job) -> str:
    return job.run.values.get(_LOG, "")
