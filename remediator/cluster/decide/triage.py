"""From an agent's plan to what the policy makes of it: nothing, a refusal, a request for approval, or an attempt."""

from collections import Counter
from dataclasses import dataclass, replace

from exporter.checks.catalogue import BY_NAME
from remediator.cluster import names
from remediator.cluster.decide.view import Case, Context
from remediator.cluster.gpurepair import DRY_RUN, Attempt, Phase, PlanStatus, Repair
from remediator.cluster.policy import ATTEMPT_PERIOD

_MOST_ADMISSIONS = 10


@dataclass(frozen=True)
class Ruling:
    phase: Phase
    reason: str
    message: str


def triage(repair: Repair, case: Case, context: Context) -> Ruling | Attempt:
    """Judge the agent's plan. An Attempt may begin as soon as nothing blocks it; a Ruling says why there is none."""
    plan = repair.report.plan
    if case.node and case.node.opted_out:
        return Ruling(Phase.REFUSED, "OptedOut", f"The node has the label {names.REMEDIATE_LABEL}=false.")
    if plan is None or plan.checks != repair.spec.checks:
        return Ruling(Phase.PENDING, "", "")
    if plan.refused:
        return Ruling(Phase.REFUSED, "CannotRepair", plan.refused)
    if not plan.steps and plan.unknown:
        return Ruling(Phase.PENDING, "Undiagnosed", plan.unknown)
    if not plan.steps:
        return Ruling(Phase.NOT_NEEDED, "Healthy", f"The agent finds no fault in {', '.join(plan.checks)}.")
    attempt = _attempt(plan, context)
    if ruling := _forbidden(attempt, repair, case, context):
        return ruling
    if not attempt.quarantines and (spent := _spent(attempt, case, context)):
        attempt = _quarantine(attempt, spent, context)
        if ruling := _forbidden(attempt, repair, case, context):
            return replace(ruling, message=f"{attempt.quarantine} {ruling.message}")
    approved = repair.approval and repair.approval == attempt.token  # An agent may report an empty hash.
    if context.policy.mode(attempt.repairs) == "approve" and not approved:
        command = f"kubectl annotate gpurepair {repair.name} --overwrite {names.APPROVE}={attempt.token}"
        return Ruling(Phase.AWAITING_APPROVAL, "", f"{describe(attempt)} needs approval: {command}")
    return attempt


def describe(attempt: Attempt) -> str:
    return f"The repair ({', '.join(attempt.repairs)}; disruption: {attempt.disruption})"


def _attempt(plan: PlanStatus, context: Context) -> Attempt:
    """Make an attempt of a plan. A node is not trusted, so a plan that reboots in any way counts as a reboot."""
    reboots = plan.disruption == "reboot" or "reboot" in plan.repairs
    repairs = (*plan.repairs, "reboot") if reboots else plan.repairs
    return Attempt(
        started=context.now,
        plan_hash=plan.hash,
        checks=plan.checks,
        faults=_faults(plan),
        repairs=tuple(dict.fromkeys(repairs)),
        disruption="reboot" if reboots else plan.disruption,
    )


def _faults(plan: PlanStatus) -> tuple[str, ...]:
    """Return the failing checks that this attempt counts against.

    If a check with a disruptive repair fails, only such checks count. A CDI spec that is stale because the driver is
    broken must not use up its own attempts.
    """
    found = {finding.check for finding in plan.findings}
    failing = tuple(check for check in plan.checks if check in found) or plan.checks
    grave = tuple(check for check in failing if check not in BY_NAME or BY_NAME[check].disruption != "none")
    return grave or failing


def _forbidden(attempt: Attempt, repair: Repair, case: Case, context: Context) -> Ruling | None:
    policy, earlier = context.policy, repair.status.attempts
    reboots = attempt.disruption == "reboot"
    if policy.dry_run:
        mode = {"auto": "run", "approve": "wait for approval", "off": "be refused"}[policy.mode(attempt.repairs)]
        return Ruling(Phase.REFUSED, DRY_RUN, f"{describe(attempt)} would {mode}. This is a dry run.")
    if off := [name for name in attempt.repairs if policy.repairs.get(name) == "off"]:
        return Ruling(Phase.REFUSED, "SwitchedOff", f"remediator.policy.repairs.{off[0]} is off.")
    if reboots and list(context.census.control_plane) == [case.name] and not policy.reboot_only_control_plane:
        message = (
            "This is the only control-plane node. Reboot it yourself, or set remediator.policy.rebootOnlyControlPlane."
        )
        return Ruling(Phase.REFUSED, "OnlyControlPlane", message)
    if reboots and any(each.disruption == "reboot" and each.outcome != "withdrawn" for each in earlier):
        return Ruling(Phase.REFUSED, "AlreadyRebooted", "The plan is a reboot, and this incident has had one.")
    if len(earlier) >= _MOST_ADMISSIONS:
        message = f"It was admitted {len(earlier)} times without coming to an end. status.attempts says why."
        return Ruling(Phase.FAILED, "Unsettled", message)
    return None


def _spent(attempt: Attempt, case: Case, context: Context) -> list[str]:
    """Return the faults that have had all their attempts, in any incident since the node was last released."""
    counts: Counter[str] = Counter()
    for repair in case.repairs:
        for each in repair.status.attempts:
            if each.outcome != "withdrawn" and each.started > context.now - ATTEMPT_PERIOD:
                counts.update(each.faults)
        if repair.status.released and repair.release:  # An uncordon does not count, as other tools do that unasked.
            counts.clear()
    return [fault for fault in attempt.faults if counts[fault] >= context.policy.attempts]


def _quarantine(attempt: Attempt, spent: list[str], context: Context) -> Attempt:
    """Turn an attempt into a quarantine, which evicts pods only if the repair would have."""
    reason = f"{', '.join(spent)} still fails after {context.policy.attempts} attempts in 24 hours."
    return replace(
        attempt, repairs=("quarantine",), disruption="drain" if attempt.drains else "none", quarantine=reason
    )
