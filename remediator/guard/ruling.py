"""What the guard makes of a node's faults, as pure functions of the plan, the policy and what was tried before."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal

from exporter.checks import catalogue
from exporter.checks.catalogue import BY_NAME
from exporter.checks.report import Report
from exporter.checks.verdict import counted
from remediator.cluster.policy import ATTEMPT_PERIOD, Policy
from remediator.execute.journal import Run
from remediator.plan.actions import Activate, Restart, RestartPod
from remediator.plan.case import Holder
from remediator.plan.model import Plan, exceeds
from remediator.plan.nvidia.pause import listed

Decision = Literal["nothing", "repair", "wait", "refuse"]

LABEL = "guard/"  # what the labels of its runs in the journal begin with
RUNTIME_DOWN = (catalogue.CONTAINERD_DOWN, catalogue.CRIO_DOWN, catalogue.DOCKER_DOWN)

_RUNTIME_FAULTS = (*catalogue.CONTAINERD_FAULTS, *catalogue.CRIO_FAULTS, *catalogue.DOCKER_FAULTS)
_ASK_AGAIN = "Once the cause is mended, `nvidia-gpu-remediator ack` allows another attempt."


@dataclass(frozen=True)
class Ruling:
    decision: Decision
    reason: str = ""  # one word, for the metrics
    message: str = ""
    plan: Plan = field(default_factory=Plan)

    def as_json(self) -> dict[str, Any]:
        shown = replace(self.plan, refused=self.message if self.decision == "refuse" else None)
        return {**shown.as_json(), "decision": self.decision, "reason": self.reason, "message": self.message}


@dataclass(frozen=True)
class StoppedService:
    """A service that does not run, and has not failed either."""

    unit: str
    checks: tuple[str, ...]  # those whose repair would start it, or edit its config
    certain: bool = True  # False in a copy of a node's files, which cannot tell a stop from a crash


@dataclass(frozen=True)
class Kubernetes:
    runtime_down: bool = False
    kubelet_down: bool = False
    kubelet_failed: bool = False  # systemd has given up starting it
    kubelet_stopped: bool = False  # on purpose


@dataclass(frozen=True)
class Situation:
    """All that a ruling rests on."""

    report: Report
    plan: Callable[[Sequence[str]], Plan]
    reboots_only_for_jobs: Callable[[Sequence[str]], bool]
    policy: Policy
    now: float
    lasting: frozenset[str]  # the failing checks that have failed for long enough
    holders: tuple[Holder, ...] = ()
    runs: tuple[Run, ...] = ()
    stopped: tuple[StoppedService, ...] = ()
    kubernetes: Kubernetes | None = None


def decide(situation: Situation) -> Ruling:
    failing = [verdict.name for verdict in situation.report.failures]
    if situation.kubernetes:
        if ruling := _left_to_others(situation, situation.kubernetes):
            return ruling
        if situation.kubernetes.runtime_down:  # once it is back, the agent sees to the rest
            failing = [name for name in failing if name in _RUNTIME_FAULTS]
    if not failing:
        return Ruling("nothing", plan=situation.plan(()))

    faults = [_with_causes(name, situation.report) for name in failing]
    due = [fault for fault in faults if situation.lasting.issuperset(fault)]
    repairable = [fault for fault in due if BY_NAME[fault[0]].repairs]
    if repairable:
        return _first_that_may_run(repairable, situation)
    findings = Plan(findings=tuple(situation.report[name] for name in failing))
    if due:
        verdict = situation.report[due[0][0]]
        message = f"{verdict.name} is a person's job: {verdict.summary}. To fix it: {verdict.fix}"
        return Ruling("refuse", "NoRepair", message, findings)
    return Ruling("wait", "Recent", "The fault has not yet lasted as long as its alert requires.", findings)


def lasting(since: Mapping[str, float], now: float, at_least: float | None) -> frozenset[str]:
    """Return the checks that have failed for as long as their alerts require, or for `at_least` seconds if given."""
    needed = {name: BY_NAME[name].alert_after if at_least is None else at_least for name in since}
    return frozenset(name for name, start in since.items() if now - start >= needed[name])


def needs_the_gpus(plan: Plan) -> bool:
    """Return whether the plan would end a job. A quarantine only writes a record."""
    return exceeds(plan.disruption, "runtime_restart") and plan.repairs != ("quarantine",)


def unresolved_failure(runs: Sequence[Run]) -> Run | None:
    """Return the guard's last repair, if that failed and nobody has acknowledged it or repaired its faults since."""
    mended: set[str] = set()
    for run in reversed(runs):
        if not run.label.startswith(LABEL):
            mended.update(run.checks if run.state == "succeeded" else ())
        elif run.state in ("succeeded", "failed"):
            is_open = run.state == "failed" and not run.acknowledged and not mended.issuperset(run.checks)
            return run if is_open else None
    return None


def forbidden(plan: Plan, policy: Policy) -> Ruling | None:
    """Return the policy's refusal. On a host, a person approves a repair by running it."""
    if policy.fence_only:
        return Ruling("refuse", "FenceOnly", "Nothing is repaired, since the policy has fenceOnly.", plan)
    repairs = (*plan.repairs, "reboot") if plan.disruption == "reboot" else plan.repairs
    for mode, reason, state in (("off", "SwitchedOff", "is off"), ("approve", "NeedsApproval", "needs approval")):
        if names := [name for name in repairs if policy.mode([name]) == mode]:
            command = ["nvidia-gpu-remediator apply", *["--reboot"] * (plan.disruption == "reboot"), *plan.checks]
            message = (
                f"The repair {names[0]} {state}. Run `{' '.join(command)}` yourself, "
                f"or set repairs.{names[0]} to auto in the policy."
            )
            return Ruling("refuse", reason, message, plan)
    return None


def blocker(plan: Plan, situation: Situation) -> Ruling | None:
    """Return what a repair that is allowed must still wait for."""
    if plan.disruption == "none" or plan.repairs == ("quarantine",) or _only_revives_a_runtime(plan, situation):
        return None
    if not situation.policy.in_window(datetime.fromtimestamp(situation.now, UTC)):
        return Ruling("wait", "Window", "Waiting for a maintenance window.", plan)
    return waiting_for_jobs(plan, situation) if situation.holders else None


def waiting_for_jobs(plan: Plan, situation: Situation) -> Ruling:
    return Ruling("wait", "Jobs", f"Waiting until no job holds a GPU: {listed(situation.holders)}.", plan)


def _left_to_others(situation: Situation, node: Kubernetes) -> Ruling | None:
    """Return why the guard keeps out of a Kubernetes node, unless its agent cannot work."""
    findings = Plan(findings=situation.report.failures)
    if not node.runtime_down and not node.kubelet_down:
        message = "The runtime and the kubelet are up, so this node is the agent's to repair."
        return Ruling("nothing", "Kubernetes", message, findings)
    if node.kubelet_stopped and findings.findings:
        message = "The kubelet was stopped on purpose, so someone is at work here. Nothing is repaired until it runs."
        return Ruling("refuse", "StoppedOnPurpose", message, findings)
    if node.kubelet_failed and not findings.findings:
        return Ruling("refuse", "KubeletFailed", "The kubelet has failed, and no check says why. Read its journal.")
    return None


def _with_causes(name: str, report: Report) -> tuple[str, ...]:
    """Return a failing check, and then the failing ones without whose repair its own cannot work."""
    found = [name]
    for each in found:
        found += [other for other in BY_NAME[each].depends_on if report[other].status == "fail" and other not in found]
    return tuple(found)


def _first_that_may_run(faults: Sequence[tuple[str, ...]], situation: Situation) -> Ruling:
    """Rule on all faults together, and failing that on each, so that a refused reboot holds back no other repair."""
    everything = tuple(dict.fromkeys(name for fault in faults for name in fault))
    together = _rule(everything, situation)
    if together.decision == "repair" or len(faults) == 1:
        return together
    apart = (_rule(fault, situation) for fault in faults)
    return next((ruling for ruling in apart if ruling.decision == "repair"), together)


def _rule(checks: Sequence[str], situation: Situation) -> Ruling:
    plan = situation.plan(checks)
    if stopped := _stopped_service(plan, situation):
        was = "was" if stopped.certain else "may have been"
        message = f"{stopped.unit} {was} stopped on purpose, and stays so. To start it: systemctl start {stopped.unit}"
        return Ruling("refuse", "StoppedOnPurpose", message, Plan(findings=plan.findings))
    if plan.refused or not plan.steps:
        return Ruling("refuse", "CannotRepair", plan.refused or " ".join(plan.notes), plan)
    restarts_pods = any(isinstance(step.action, RestartPod) for step in plan.steps)
    if restarts_pods or (situation.kubernetes and exceeds(plan.disruption, "runtime_restart")):
        message = "This repair needs the cluster's controller, since the guard can neither drain nor restart pods."
        return Ruling("refuse", "NeedsController", message, plan)
    if plan.disruption == "reboot" and situation.holders and situation.reboots_only_for_jobs(checks):
        return waiting_for_jobs(plan, situation)
    held_back = forbidden(plan, situation.policy) or _tried_enough(plan, situation) or blocker(plan, situation)
    return held_back or Ruling("repair", plan=plan)


def _stopped_service(plan: Plan, situation: Situation) -> StoppedService | None:
    started = {step.action.unit for step in plan.steps if isinstance(step.action, Restart | Activate)}
    for service in situation.stopped:
        if not set(plan.checks).isdisjoint(service.checks) or (service.certain and service.unit in started):
            return service
    return None


def _tried_enough(plan: Plan, situation: Situation) -> Ruling | None:
    """Cap the repairs of one fault that failed or disrupted the node, and pause after one that did not work."""
    policy = situation.policy
    recent: list[Run] = []
    for run in situation.runs:
        if run.acknowledged:
            recent = []
        elif run.label.startswith(LABEL) and run.started > situation.now - ATTEMPT_PERIOD.total_seconds():
            recent.append(run)
    for name in plan.checks:
        tries = [run for run in recent if name in run.checks and (run.state != "succeeded" or _disrupts(run, name))]
        if len(tries) >= policy.attempts:
            times = f"{counted(len(tries), 'time')} in 24 hours"
            if any(run.state == "failed" for run in tries):
                return Ruling("refuse", "AttemptsSpent", f"The repair of {name} has run {times}. {_ASK_AGAIN}", plan)
            message = f"The repair of {name} has run {times}. Find the cause, then run `nvidia-gpu-remediator apply`."
            return Ruling("refuse", "Recurring", message, plan)
        last = tries[-1] if tries else None
        if last and last.state != "succeeded" and situation.now < last.updated + policy.retry_after.total_seconds():
            return Ruling("wait", "RetryAfter", f"Repair {int(last.id)} has only just ended: {last.message}", plan)
    return None


def _disrupts(run: Run, check: str) -> bool:
    """A CDI spec that was regenerated along with a reload has not used up an attempt of its own."""
    return run.disruption != "none" and BY_NAME[check].disruption != "none"


def _only_revives_a_runtime(plan: Plan, situation: Situation) -> bool:
    """Return whether all that restarts is a runtime that is already dead, which can cost nothing more."""
    if situation.kubernetes and situation.kubernetes.runtime_down:
        return plan.disruption == "runtime_restart"
    disruptive = {step.repair for step in plan.steps if step.disruption != "none"}
    dead = {kind.name for name in plan.checks if name in RUNTIME_DOWN for kind in BY_NAME[name].repairs}
    return disruptive.issubset(dead)
