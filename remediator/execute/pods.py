"""The steps that wait for the GPU Operator's pods. They change nothing: the kubelet and the controller do that."""

from collections.abc import Callable

from exporter.checks import operator, owned_driver
from exporter.checks.report import Report
from exporter.host.facts import Facts, maybe
from remediator.errors import StepError
from remediator.execute.job import CancelledError, Job
from remediator.execute.journal import cancel_marker
from remediator.plan.actions import AwaitDriverPod, RestartPod


def await_driver(job: Job, action: AwaitDriverPod) -> str:
    if found := _wait(job, lambda: _driver_problem(job.look()), action.seconds):
        raise StepError(f"After {action.seconds} s, {found}. --driver-pod-timeout sets how long it may take.")
    return ""


def await_restart(job: Job, action: RestartPod) -> str:
    """Wait for the checks to pass. That they are skipped, as while the pod is away, proves nothing."""
    if found := _wait(job, lambda: _problem_after_restart(job.report(), action.checks, job.run.proves), action.seconds):
        raise StepError(f"After {action.seconds} s, {found}.")
    return ""


def _wait(job: Job, problem: Callable[[], str], seconds: int) -> str:
    """Wait as `Job.wait` does, but give way to a cancel, since these waits are long."""

    def unless_cancelled() -> str:
        if job.root.exists(cancel_marker(job.run.id)):
            raise CancelledError
        return problem()

    return job.wait(unless_cancelled, seconds)


def _problem_after_restart(report: Report, awaited: tuple[str, ...], proves: tuple[str, ...]) -> str:
    assert report.facts is not None
    if problem := _driver_problem(report.facts):
        return problem
    for verdict in report.verdicts:
        has_not_passed = verdict.name in awaited and (verdict.status != "pass" or verdict.warning)
        if has_not_passed or (verdict.name in proves and verdict.status == "fail"):
            return f"{verdict.name} has not passed: {verdict.summary}"
    return ""


def _driver_problem(facts: Facts) -> str:
    """Return why the Operator's driver is not there yet, or "" if it is, or if the host has its own."""
    found = maybe(facts.operator)
    if found and not found.runs_driver:
        return ""
    progress = maybe(found.progress) if found else None
    at_work = progress is not None and progress.stage == "driver" and progress.state in ("working", "stuck")
    if progress and at_work and progress.error:
        return f"the GPU Operator's driver pod is not ready: {operator.explained(progress.error)}"
    if not maybe(facts.loaded) or at_work or (found and not owned_driver.in_driver_container(facts)):
        return "the GPU Operator's driver pod has not brought the driver up"
    return ""
