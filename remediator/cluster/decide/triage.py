"""From an agent's plan to what the policy makes of it: nothing, a refusal, a request for approval, or an attempt."""

from dataclasses import dataclass, replace

from exporter.checks.catalogue import BY_NAME
from exporter.checks.verdict import counted
from remediator.cluster import names
from remediator.cluster.decide import impact, record
from remediator.cluster.decide.drain import listed
from remediator.cluster.decide.view import Case, Context
from remediator.cluster.gpurepair import (
    CANNOT_REPAIR,
    DRAIN_BLOCKED,
    DRY_RUN,
    FENCE_ONLY,
    JOBS,
    OPTED_OUT,
    Attempt,
    Phase,
    PlanStatus,
    Repair,
)

_MOST_ADMISSIONS = 10


@dataclass(frozen=True)
class Ruling:
    phase: Phase
    reason: str
    message: str
    approval: str = ""  # the value that is asked for, if one approval may cover many nodes


def triage(repair: Repair, case: Case, context: Context) -> Ruling | Attempt:
    """Judge the agent's plan. An Attempt may begin as soon as nothing blocks it; a Ruling says why there is none."""
    plan = repair.report.plan
    if case.node and case.node.opted_out:
        return Ruling(Phase.REFUSED, OPTED_OUT, f"The node has the label {names.REMEDIATE_LABEL}=false.")
    if plan is None or plan.checks != repair.spec.checks:
        return Ruling(Phase.PENDING, "", "")
    if plan.refused:
        return _cannot_repair(plan.refused, context)
    if not plan.steps and plan.unknown:
        return Ruling(Phase.PENDING, "Undiagnosed", plan.unknown)
    if not plan.steps:
        return Ruling(Phase.NOT_NEEDED, "Healthy", f"The agent finds no fault in {', '.join(plan.checks)}.")
    drain = repair.status.drain
    if plan.drains and (drain is None or drain.plan_hash != plan.hash):
        return Ruling(Phase.PENDING, "Undiagnosed", "The controller has not been able to list the node's pods.")
    attempt = _attempt(plan, context)
    if ruling := _forbidden(attempt, repair, case, context):
        return ruling
    if not attempt.quarantines:
        limit = context.policy.attempts
        if spent := record.worn_out(attempt, case, context):
            attempt = _quarantine(attempt, spent, context)
            if ruling := _forbidden(attempt, repair, case, context):
                return replace(ruling, message=f"{attempt.quarantine} {ruling.message}")
        elif spent := record.incurable(attempt, case, context):
            message = f"The repair of {', '.join(spent)} has failed {counted(limit, 'time')} in 24 hours."
            return Ruling(Phase.REFUSED, "AttemptsSpent", message)
    return consent(attempt, repair, case, context) or attempt


def consent(attempt: Attempt, repair: Repair, case: Case, context: Context) -> Ruling | None:
    """Return what the attempt must wait for from people: their approval, or the end of their jobs.

    It is asked again up to the moment when the node begins the repair, since either answer can change.
    """
    approved = bool(attempt.token) and repair.approval in (attempt.token, attempt.eviction_token)
    jobs = _jobs_to_spare(attempt, repair)
    if not approved and (doubt := _doubt(attempt, case, context)):
        reason, why = doubt
        spared = " Even then it waits for the node's jobs." if jobs else ""
        text = f"{describe(attempt)} needs approval{why}.{spared} To approve it"
        # A doubt about this one node must not be settled by an approval that is meant for many.
        return _asking(repair, reason, text, attempt.token, shared=not reason)
    if not jobs:
        return None
    if repair.has_failed_disruptively:  # It keeps its place in the budget, so other nodes would wait with it.
        text = f"{describe(attempt)} follows one that failed, and waits for {listed(jobs)[:600]}. To evict them"
        return _asking(repair, JOBS, text, attempt.eviction_token, shared=False)
    if context.now < repair.created + context.policy.drain.wait_for_jobs:
        return Ruling(Phase.QUEUED, JOBS, f"Waiting for jobs to finish: {listed(jobs)}.")
    text = f"{describe(attempt)} has waited remediator.policy.drain.waitForJobs for {listed(jobs)[:600]}. To evict them"
    return _asking(repair, JOBS, text, attempt.eviction_token, shared=True)


def describe(attempt: Attempt) -> str:
    return f"The repair ({', '.join(attempt.repairs)}; disruption: {attempt.disruption})"


def _cannot_repair(why: str, context: Context) -> Ruling:
    """Where no repair would run anyway, a refusal needs no person, and lasts only as long as that mode."""
    if context.policy.dry_run:
        return Ruling(Phase.REFUSED, DRY_RUN, f"This is a dry run. The agent would refuse the repair: {why}")
    if context.policy.fence_only:
        return Ruling(Phase.REFUSED, FENCE_ONLY, f"remediator.fenceOnly is set. The agent would refuse a repair: {why}")
    return Ruling(Phase.REFUSED, CANNOT_REPAIR, why)


def _asking(repair: Repair, reason: str, text: str, token: str, shared: bool) -> Ruling:
    message = f"{text}: {repair.command(names.APPROVE, token)}"
    return Ruling(Phase.AWAITING_APPROVAL, reason, message, token if shared else "")


def _doubt(attempt: Attempt, case: Case, context: Context) -> tuple[str, str] | None:
    """Return the reason to ask a person, as a word and as the end of a sentence."""
    node, limit = case.node, context.policy.attempts
    # The GPU Operator and kured cordon nodes too. A repair waits for them, and needs nobody's word.
    if attempt.drains and node and node.cordoned_by_others and not node.upgrade and not node.kured:
        return "Cordoned", ", because somebody else has cordoned the node"
    if attempt.disruptive and not attempt.quarantines and record.recurring(attempt, case, context):
        return "Recurring", f", because the fault is back after {counted(limit, 'repair')} in 24 hours"
    if attempt.drains and not attempt.quarantines and record.blocked_drains(case, context) >= limit:
        return DRAIN_BLOCKED, f", because the node's drain was blocked {counted(limit, 'time')} in 24 hours"
    return ("", "") if context.policy.mode(attempt.repairs) == "approve" else None


def _jobs_to_spare(attempt: Attempt, repair: Repair) -> tuple[str, ...]:
    plan, drain = repair.report.plan, repair.status.drain
    urgent = attempt.urgent and (plan is None or impact.is_urgent(plan))
    if urgent or not attempt.drains or drain is None or (attempt.token and repair.approval == attempt.eviction_token):
        return ()
    return drain.jobs


def _attempt(plan: PlanStatus, context: Context) -> Attempt:
    repairs = (*plan.repairs, "reboot") if plan.reboots else plan.repairs
    return Attempt(
        started=context.now,
        plan_hash=plan.hash,
        checks=plan.checks,
        faults=_faults(plan),
        repairs=tuple(dict.fromkeys(repairs)),
        disruption="reboot" if plan.reboots else plan.disruption,
        urgent=impact.is_urgent(plan),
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
    if policy.fence_only:
        return Ruling(Phase.REFUSED, FENCE_ONLY, f"{describe(attempt)} is not run, since remediator.fenceOnly is set.")
    if off := [name for name in attempt.repairs if policy.repairs.get(name) == "off"]:
        return Ruling(Phase.REFUSED, "SwitchedOff", f"remediator.policy.repairs.{off[0]} is off.")
    if reboots and list(context.census.control_plane) == [case.name] and not policy.reboot_only_control_plane:
        message = (
            "This is the only control-plane node. Reboot it yourself, or set remediator.policy.rebootOnlyControlPlane. "
            "A fence goes by itself once the checks pass."
        )
        return Ruling(Phase.REFUSED, "OnlyControlPlane", message)
    if reboots and any(each.disruption == "reboot" and each.outcome != "withdrawn" for each in earlier):
        return Ruling(Phase.REFUSED, "AlreadyRebooted", "The plan is a reboot, and this incident has had one.")
    if len(earlier) >= _MOST_ADMISSIONS:
        message = f"It was admitted {len(earlier)} times without coming to an end. status.attempts says why."
        return Ruling(Phase.FAILED, "Unsettled", message)
    return None


def _quarantine(attempt: Attempt, spent: list[str], context: Context) -> Attempt:
    """Turn an attempt into a quarantine, which evicts pods only if the repair would have."""
    reason = f"{', '.join(spent)} still fails after {context.policy.attempts} attempts in 24 hours."
    return replace(
        attempt, repairs=("quarantine",), disruption="drain" if attempt.drains else "none", quarantine=reason
    )
