"""Moves a repair through its phases. Each has a deadline, except the two that wait for a person or the queue."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from remediator.cluster import names
from remediator.cluster.decide import damage, drain, hold, operator, validation
from remediator.cluster.decide.blockers import Blocker, blocker
from remediator.cluster.decide.triage import Ruling, consent, describe, triage
from remediator.cluster.decide.view import Case, Context, Evict, SetHold, StartValidation
from remediator.cluster.gpurepair import (
    DAMAGED,
    DRAIN_BLOCKED,
    JOBS,
    NODE_DELETED,
    NODE_LOST,
    NOT_ALLOCATABLE,
    OPEN,
    QUARANTINED,
    REPAIR_FAILED,
    WAITING,
    Attempt,
    Phase,
    Repair,
    Status,
    Validation,
)
from remediator.cluster.nodes import Node, Pod

Next = Status | Evict | SetHold | StartValidation | None

_LONGEST_MESSAGE = 1000
_NO_PLACE = Blocker("Budget", "Waiting for a place in the budget.")
_SILENT = "The node's agent did not answer within remediator.policy.timeouts.agent. Nothing was repaired."
_NO_NODE = (
    "The Node was deleted in the middle of the repair. It keeps its place in the budget until it registers again, "
    "its agent reports the repair's end, or remediator.policy.timeouts.repair has passed."
)


def advance(repair: Repair, case: Case, context: Context) -> Next:
    """Return the next status of the node's current repair, or the write that must come first."""
    node, status = case.node, repair.status
    if node is None or not case.is_this_machines(repair) or (status.held and status.node_uid != node.uid):
        return _without_its_node(repair, case, context)
    interrupted = repair.is_ending or hold.is_uncordoned(node, repair)
    if not repair.is_open:
        return replace(status, held=False, released=True) if interrupted else None
    if status.phase == Phase.REPAIRING:
        return _repairing(repair, case, node, context, interrupted)
    if interrupted:
        return _cancelled(repair, context)
    if status.phase in WAITING:
        return _waiting(repair, case, node, context)
    if status.phase == Phase.DRAINING:
        return _draining(repair, case, node, context)
    return _verifying(repair, case, node, context)


def in_line(repair: Repair, context: Context) -> Status:
    """Return the status of a repair made by hand behind the current one. Its deadlines begin only with its turn."""
    if repair.is_ending:
        return _cancelled(repair, context)
    if repair.status.phase != Phase.PENDING:
        return repair.status
    return _enter(repair, context, Phase.QUEUED, "Turn", "Waiting for the node's other GpuRepair.")


def ended(repair: Repair, case: Case) -> Status:
    """Return the status of an ended repair that holds no node. Only the node's latest can still be released."""
    is_latest = case.current is None and not case.after(repair)
    if repair.release and is_latest and repair.status.phase in (Phase.FAILED, Phase.REFUSED):
        return replace(repair.status, released=True)
    return repair.status


def needs_pods(case: Case) -> bool:
    """Return whether the next step may evict pods, and so must see them as they are now."""
    repair = case.current
    if repair is None or case.node is None or not hold.is_marked(case.node, repair):
        return False
    phase = repair.status.phase
    if phase == Phase.REPAIRING:
        return bool(repair.status.restarts)
    return phase == Phase.DRAINING or (
        phase == Phase.VERIFYING and bool(repair.status.device_plugins or repair.status.validation)
    )


def plans_with_pods(case: Case, context: Context, again: bool) -> bool:
    """Return whether a waiting repair needs the node's pods listed: for a new plan, before it begins, or `again`.

    Pods are not watched, since a large cluster has far more of them than the controller should hold.
    """
    repair = case.current
    plan = repair.report.plan if repair else None
    if repair is None or repair.status.phase not in WAITING or plan is None or not (plan.steps and plan.drains):
        return False
    known = repair.status.drain
    if known is None or known.plan_hash != plan.hash or (case.slot(context.fleet) and not repair.status.held):
        return True
    return again and bool(known.pods or known.jobs or repair.status.phase == Phase.AWAITING_APPROVAL)


def _without_its_node(repair: Repair, case: Case, context: Context) -> Status | None:
    """Deal with a repair whose Node has been deleted. Its machine may still be at work, and may register again."""
    node, status, run = case.node, repair.status, repair.report.run
    at_work = status.phase == Phase.REPAIRING and (run.is_open if run else status.reason == DAMAGED)
    if node is None and at_work and not context.overdue(repair.since, context.policy.timeouts.repair):
        return replace(status, message=_NO_NODE, cancelling=status.cancelling or repair.is_ending)
    if node and case.is_this_machines(repair) and (at_work or (node.machine and status.machine)):
        return replace(status, node_uid=node.uid, found=hold.found(node))  # It is then marked like the old one.
    if not repair.is_open:
        return replace(status, held=False)
    return _finish(repair, context, Phase.CANCELLED, NODE_DELETED, "The node no longer exists.")


def _cancelled(repair: Repair, context: Context) -> Status:
    if not repair.is_ending:
        return _finish(repair, context, Phase.CANCELLED, "Uncordoned", "Somebody uncordoned the node.")
    reason = "Deleted" if repair.deleting else "ByRequest"
    return _finish(repair, context, Phase.CANCELLED, reason, "Somebody cancelled it.")


def _with_pods(repair: Repair, case: Case, node: Node, context: Context) -> Repair:
    """Return the repair with what its plan would cost the node's pods, and with the machine that the plan is for."""
    status, plan = repair.status, repair.report.plan
    if plan is None:
        return repair
    pods = status.drain if plan.drains else None
    if plan.drains and case.pods is not None:
        pods = drain.planned(case.pods, plan.hash, plan.reboots, node, context)
    return replace(repair, status=replace(status, drain=pods, machine=node.machine or status.machine))


def _waiting(repair: Repair, case: Case, node: Node, context: Context) -> Next:
    repair = _with_pods(repair, case, node, context)
    status, ruled = repair.status, triage(repair, case, context)
    slot = case.slot(context.fleet)
    if slot and (slot.uid, slot.round) != (repair.uid, status.round):
        slot = None
    if isinstance(ruled, Ruling) and ruled.phase not in OPEN:
        return _conclude(repair, ruled, context)

    if isinstance(ruled, Attempt):
        obstacle = blocker(ruled, repair, node, context)
        if not obstacle and status.held:
            return _begin(repair, ruled, node, context, status.ticket)
        if not obstacle and slot and slot.disruptive == ruled.disruptive:
            return _begin(repair, ruled, node, context, slot.ticket)
        obstacle = obstacle or _NO_PLACE
        ruled = Ruling(Phase.QUEUED, obstacle.reason, obstacle.message)
    if slot and not status.held:  # A new round gives back the place that cannot be used.
        return _enter(repair, context, Phase.PENDING, round=status.round + 1, since=context.now)
    if ruled.phase == status.phase == Phase.PENDING and context.overdue(repair.since, context.policy.timeouts.agent):
        silent = Ruling(Phase.FAILED, ruled.reason or "AgentSilent", ruled.message or _SILENT)
        return _conclude(repair, silent, context)
    return _enter(repair, context, ruled.phase, ruled.reason, ruled.message, approval=ruled.approval)


def _conclude(repair: Repair, ruled: Ruling, context: Context) -> Status:
    """End a repair that gets no further attempt. The last attempt's result outranks the ruling's reason."""
    last = next((each for each in reversed(repair.status.attempts) if each.outcome != "withdrawn"), None)
    if last and last.outcome == "failed" and (repair.status.held or ruled.phase != Phase.NOT_NEEDED):
        message = f"{last.message} No other attempt follows: {ruled.message}"
        return _finish(repair, context, Phase.FAILED, REPAIR_FAILED, message, held=repair.status.held)
    if last and last.outcome == "succeeded" and ruled.phase == Phase.NOT_NEEDED:
        return _finish(repair, context, Phase.SUCCEEDED, "", last.message)
    return _finish(repair, context, ruled.phase, ruled.reason, ruled.message)


def _begin(repair: Repair, attempt: Attempt, node: Node, context: Context, ticket: int) -> Status:
    out_of_service = attempt.disruptive or repair.status.held
    return _enter(
        repair,
        context,
        Phase.DRAINING if out_of_service else Phase.REPAIRING,
        message=f"{describe(attempt)} was admitted.",
        ticket=ticket,
        held=True,
        node_uid=node.uid,
        gpus=max(node.gpu_capacity, repair.status.gpus) if out_of_service else 0,
        device_plugins=(),
        restarts=(),
        validation=None,
        attempts=(*repair.status.attempts, validation.with_its_test(attempt, repair, context)),
        found=repair.status.found if repair.status.held else hold.found(node),
    )


def _draining(repair: Repair, case: Case, node: Node, context: Context) -> Next:
    """Take the drain one step further. What would have blocked the repair also calls it off, until the drain ends."""
    policy, attempt, report, slot = context.policy, repair.attempt, repair.report, case.slot(context.fleet)
    if slot is None or slot.uid != repair.uid:
        return _again(repair, context, "withdrawn", "It has lost its place in the budget.")
    if case.pods is not None and attempt.drains:
        pods_now = drain.planned(case.pods, attempt.plan_hash, attempt.disruption == "reboot", node, context)
        current = replace(repair, status=replace(repair.status, drain=pods_now))
    else:
        current = repair
    if objection := _objection(current, case, node, context):
        return _again(current, context, "withdrawn", objection)
    if obstacle := blocker(attempt, repair, node, context):
        return _again(repair, context, "withdrawn", obstacle.message)
    if not report.confirmed:
        return _silent(repair, context) if context.overdue(repair.since, policy.timeouts.agent) else None
    if not repair.is_confirmed:
        return _again(repair, context, "withdrawn", "The agent's plan has changed.")

    overdue = drain.is_overdue(repair, context)
    if node.hold is None or not hold.is_marked(node, repair):
        return _again(repair, context, "withdrawn", "The node could not be cordoned.") if overdue else None
    if case.pods is None:
        return None
    pods = drain.leaving(case.pods, repair, node, context)
    if pods and overdue and not attempt.quarantines:
        in_the_way = drain.blockers(pods, drain.rules(repair, context))
        message = f"The drain did not finish, so nothing was repaired. In the way: {in_the_way}."
        return _finish(repair, context, Phase.FAILED, DRAIN_BLOCKED, message, held=repair.has_failed_disruptively)
    if pods and not overdue:
        status = _enter(repair, context, Phase.DRAINING, message=drain.waiting_for(pods, repair, context))
        evictable = drain.evictable(pods, repair, context)
        if evictable and status == repair.status:  # The status names the pods before any is evicted.
            return Evict(evictable, repair)
        return status
    # The clients are paused last, because a pod cannot end while the plugin that gave it its GPU is away.
    if attempt.drains and not attempt.quarantines and not node.hold.paused:
        return hold.pause_clients(node, node.hold)
    if node.hold.paused and node.operator_labels.get(operator.DRA_DRIVER) == "true":
        return _pause_dra_driver(repair, node, case.pods, context)
    return _run(repair, case.pods, context)


def _pause_dra_driver(repair: Repair, node: Node, pods: Sequence[Pod], context: Context) -> Next:
    holders = operator.claim_holders(pods)
    if not holders:
        return hold.pause_dra_driver(node)
    named = drain.listed([str(pod) for pod in holders])
    if not drain.is_overdue(repair, context):
        return _enter(repair, context, Phase.DRAINING, message=f"Waiting for paused GPU clients to end: {named}.")
    message = f"Paused GPU clients did not end, so nothing was repaired. In the way: {named}."
    return _finish(repair, context, Phase.FAILED, DRAIN_BLOCKED, message, held=repair.has_failed_disruptively)


def _run(repair: Repair, pods: Sequence[Pod], context: Context) -> Status:
    """Give the agent its order, and note the pods that have to be restarted."""
    attempt = repair.attempt
    plugins = () if operator.spares_the_plugin(attempt) else tuple(pod.uid for pod in pods if pod.device_plugin)
    gpus = max(repair.status.gpus, 1 if plugins else 0)  # A plugin that could not start has reported no capacity.
    message = f"{describe(attempt)} is running."
    restarts = operator.to_restart(attempt, pods)
    return _enter(
        repair, context, Phase.REPAIRING, message=message, device_plugins=plugins, gpus=gpus, restarts=restarts
    )


def _objection(repair: Repair, case: Case, node: Node, context: Context) -> str:
    """Return why an admitted attempt may no longer begin on the node, or ""."""
    policy, attempt = context.policy, repair.attempt
    if node.opted_out or policy.dry_run or policy.fence_only or policy.mode(attempt.repairs) == "off":
        return "The policy no longer allows it."
    ruling = consent(attempt, repair, case, context)
    if ruling is None:
        return ""
    return "The node has jobs that must be waited for." if ruling.reason == JOBS else "It needs an approval now."


def _repairing(repair: Repair, case: Case, node: Node, context: Context, interrupted: bool) -> Next:
    """Follow the agent's run.

    The agent writes `starting` before it acts, so a repair without a run can be ended at once. With a run, the node
    stays held until the agent reports its end.
    """
    attempt, run, timeouts = repair.attempt, repair.report.run, context.policy.timeouts
    if repair.status.reason == DAMAGED:  # The agent's report may have been removed too, so its answer is awaited.
        stopped = (run and not run.is_open) or context.overdue(repair.since, timeouts.repair)
        return _finish(repair, context, Phase.FAILED, DAMAGED, damage.MESSAGE) if stopped else None
    if run is None:
        if interrupted:
            return _cancelled(repair, context)
        drained = replace(repair, status=replace(repair.status, drain=None))
        if objection := _objection(drained, case, node, context):
            return _again(repair, context, "withdrawn", objection)
        return _silent(repair, context) if context.overdue(repair.since, timeouts.agent) else None
    if run.state == "cancelled" and not interrupted:
        return _finish(repair, context, Phase.CANCELLED, "ByRequest", "Its run on the node was cancelled.")
    if run.state == "cancelled":
        return _cancelled(repair, context)
    if run.state == "declined":
        return _again(repair, context, "withdrawn", run.message)
    if unproved := validation.after_the_run(repair):
        return _finish(repair, context, Phase.FAILED, unproved.reason, unproved.message, run.state, held=True)
    if run.state == "failed" and (attempt.disruption == "reboot" or attempt.quarantines):
        return _finish(repair, context, Phase.FAILED, REPAIR_FAILED, run.message, "failed", held=True)
    if run.state == "failed":
        return _again(repair, context, "failed", run.message)
    if run.state == "succeeded" and attempt.quarantines:
        return _finish(repair, context, Phase.FAILED, QUARANTINED, run.message, "succeeded", held=True)
    if run.state == "succeeded":
        attempts = _closed(repair, context, "succeeded", run.message)
        message = "The checks pass. Waiting for the node to be ready, with its GPUs allocatable."
        return _enter(repair, context, Phase.VERIFYING, message=message, attempts=attempts)
    limit = timeouts.repair + operator.time_for_the_driver_pod(attempt, node, context.policy)
    if context.overdue(repair.since, limit + validation.time_for_the_test(attempt)):
        message = (
            f"The node did not report the repair's end within remediator.policy.timeouts.repair. It was {run.state}."
        )
        return _finish(repair, context, Phase.FAILED, NODE_LOST, message, "failed", held=True)
    if interrupted:
        return replace(repair.status, cancelling=True)
    due = operator.due_for_restart(repair, case.pods or ())
    return Evict(due, repair) if due else None


def _verifying(repair: Repair, case: Case, node: Node, context: Context) -> Next:
    """Wait until Kubernetes has the node back. Device plugins are restarted, as they never call a GPU healthy again."""
    status = repair.status
    if status.validation and validation.awaits_a_pod(repair, context):
        return _validating(repair, case, context)
    plugins = [pod for pod in case.pods or () if pod.device_plugin]
    old = [pod for pod in plugins if pod.uid in status.device_plugins]
    problem = ""
    if repair.attempt.disruptive and not node.ready:
        problem = "the node is not ready"
    elif old or sum(pod.ready for pod in plugins) < len(status.device_plugins):
        problem = "the device plugin has not come back"
    elif node.gpu_allocatable < status.gpus:
        problem = f"only {node.gpu_allocatable} of {status.gpus} GPUs are allocatable"

    if not problem:
        if validation.awaits_a_pod(repair, context):
            return _with_validation(repair, validation.next_pod(repair, context))
        if set(repair.spec.checks) - set(repair.attempt.checks):  # More alerts came meanwhile.
            return _enter(repair, context, Phase.PENDING, round=status.round + 1, held=False)
        return _finish(repair, context, Phase.SUCCEEDED, "", repair.attempt.message)
    # An agent of release 0.1.0 reports a reboot's success without waiting for the GPU Operator's driver pod.
    limit = context.policy.timeouts.verify + operator.time_for_the_driver_pod(repair.attempt, node, context.policy)
    if status.validation:
        limit += context.policy.validation.pod_timeout
    if context.overdue(repair.since, limit):
        reason = NOT_ALLOCATABLE if node.ready else NODE_LOST
        return _finish(repair, context, Phase.FAILED, reason, f"The checks pass, but {problem}.", held=True)
    running = tuple(pod for pod in old if not pod.terminating)
    return Evict(running, repair) if running else None


def _validating(repair: Repair, case: Case, context: Context) -> Next:
    outcome = validation.follow(repair, case.pods, context)
    if isinstance(outcome, validation.Hold):
        ended = _finish(repair, context, Phase.FAILED, outcome.reason, outcome.message, held=True)
        return replace(ended, validation=outcome.validation)
    return _with_validation(repair, outcome) if isinstance(outcome, Validation) else outcome


def _with_validation(repair: Repair, record: Validation) -> Status:
    waiting = f"The checks pass. Waiting for the validation pod {record.pod}."
    return replace(repair.status, validation=record, message="The validation pod passed." if record.result else waiting)


def _silent(repair: Repair, context: Context) -> Status:
    return _finish(repair, context, Phase.FAILED, "AgentSilent", _SILENT, held=repair.has_failed_disruptively)


def _again(repair: Repair, context: Context, outcome: str, message: str) -> Status:
    """End the attempt and ask for a new diagnosis. A node that a repair has left broken stays cordoned meanwhile."""
    held = repair.has_failed_disruptively or (outcome == "failed" and repair.attempt.disruptive)
    attempts = _closed(repair, context, outcome, message)
    return _enter(repair, context, Phase.PENDING, round=repair.status.round + 1, held=held, attempts=attempts)


def _finish(
    repair: Repair,
    context: Context,
    phase: Phase,
    reason: str,
    message: str,
    outcome: str = "withdrawn",
    held: bool = False,
) -> Status:
    attempts = _closed(repair, context, outcome, message)
    if held:
        how = f" To give the node back: {repair.command(names.RELEASE, 'true')}"
        message = message[: _LONGEST_MESSAGE - len(how)] + how
    return _enter(repair, context, phase, reason, message, held=held, attempts=attempts, device_plugins=())


def _closed(repair: Repair, context: Context, outcome: Any, message: str) -> tuple[Attempt, ...]:
    attempts, run = repair.status.attempts, repair.report.run
    if not attempts or attempts[-1].outcome != "running":
        return attempts
    if outcome == "withdrawn" and run and run.steps:  # It had begun, and may have rebooted the node.
        outcome = "cancelled"
    ending: dict[str, Any] = {"outcome": outcome, "ended": context.now, "steps": run.steps if run else ()}
    return (*attempts[:-1], replace(attempts[-1], message=_line(message), **ending))


def _enter(
    repair: Repair, context: Context, phase: Phase, reason: str = "", message: str = "", **changes: Any
) -> Status:
    changes.setdefault("approval", "")
    if phase != repair.status.phase:
        changes |= {"since": context.now, "cancelling": False}
    return replace(repair.status, phase=phase, reason=reason, message=_line(message), **changes)


def _line(text: str) -> str:
    """Make a message safe to print, since part of it comes from a node and all of it goes to terminals."""
    return "".join(char if char.isprintable() else " " for char in text[:_LONGEST_MESSAGE])
