"""Marks a node that the remediator has given up on, and hands it over to whatever replaces nodes.

The condition GpuUnrecoverable only tells. The marks that the policy asks for set off a replacement, which cannot be
undone, so they are capped. They take three writes, and a controller can die or fall behind between any two:

1. `admit` enters the node in the fleet's ledger, if the last 24 hours leave room.
2. `step` evicts the node's GPU pods, and then writes the marks.
3. `admit` sees the marks, or that the Node has gone, and keeps the entry for 24 hours from then.

An entry that is not used within an hour is dropped, so that a node which waits for its jobs holds up no other. It
may be used only in the first half of that hour, so no late controller can use one that has been given away.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from remediator.cluster import names
from remediator.cluster.decide import drain, hold, impact
from remediator.cluster.decide.view import Case, Context, Evict, HandOver, NodeAction, PutCondition, SetLedger
from remediator.cluster.fleet import HandOverEntry
from remediator.cluster.gpurepair import CANNOT_REPAIR, NOT_VERIFIED, REPAIR_FAILED, Phase, Repair
from remediator.cluster.nodes import Condition, Node, Pod

_PERIOD = timedelta(hours=24)
_LEASE = timedelta(hours=1)
# The ends of a repair that leave no other to try. What the policy forbids is a person's choice, and not among them.
_DEAD_ENDS = (CANNOT_REPAIR, REPAIR_FAILED, "AttemptsSpent", "AlreadyRebooted")


def given_up(case: Case) -> Repair | None:
    """Return the repair that has ended with its node out of service, and with nothing left to try."""
    node, repair = case.node, case.current
    if node is None or node.opted_out:
        return None
    if repair and repair.status.reason == NOT_VERIFIED:  # A test that could not tell is no ground for a replacement.
        return None
    if repair:
        is_held = not repair.is_open and not repair.is_ending and hold.is_marked(node, repair)
        return repair if is_held and not hold.is_uncordoned(node, repair) else None
    faulty = (each for each in reversed(case.repairs) if each.status.faults and case.is_this_machines(each))
    repair = next(faulty, None)
    return repair if repair and repair.status.reason in _DEAD_ENDS and not repair.is_ending else None


def take_back(node: Node, case: Case, context: Context) -> PutCondition | HandOver | None:
    """Return the next write that removes what no longer holds. It comes before any that puts the node in service."""
    if not node.handed_over and not node.given_up:
        return None
    if case.current and case.current.status.phase == Phase.PENDING:
        return None  # An alert is being looked at again. The marks stay still, since others count time from them.
    repair = given_up(case)
    if node.handed_over and (repair is None or not context.policy.hand_over.enabled):
        if node.handed_over.condition in node.condition_types:  # It goes first: only the record tells that it is ours.
            return PutCondition(node, node.handed_over.condition, None)
        return HandOver(node, None)
    return PutCondition(node, names.GIVEN_UP, None) if repair is None else None


def step(node: Node, case: Case, context: Context) -> NodeAction | None:
    """Return the next write for a node that has been given up on."""
    policy, repair = context.policy, given_up(case)
    if repair is None or policy.dry_run or policy.fence_only:
        return None
    told = Condition(True, repair.status.reason, f"No repair is left to try. See the GpuRepair {repair.name}.")
    if told != node.given_up:
        return PutCondition(node, names.GIVEN_UP, told)
    if node.handed_over:
        return _complete(node, told, context)
    if case.pods is None or not needs_pods(case, context):
        return None
    return _drain_or_hand_over(node, repair, case.pods, context)


def needs_pods(case: Case, context: Context) -> bool:
    """Return whether the node's turn has come, so that the next step depends on its pods."""
    if case.node is None or case.node.handed_over or not _is_due(case, context):
        return False
    entries = (entry for entry in context.fleet.ledger.hand_overs if entry.uid == case.node.uid)
    return any(entry.done or context.now < entry.time + _LEASE / 2 for entry in entries)


def admit(names_given_up: Iterable[str], case_of: Callable[[str], Case], context: Context) -> SetLedger | None:
    """Return the next change to the ledger's hand-overs, if any."""
    ledger = context.fleet.ledger
    entries = [kept for entry in ledger.hand_overs if (kept := _updated(entry, case_of(entry.node).node, context.now))]
    entered = {entry.uid for entry in entries}
    waiting = []
    for case in map(case_of, sorted(names_given_up)):
        node, repair = case.node, given_up(case)
        if node is None or node.uid in entered:
            continue
        if node.handed_over and node.handed_over.time and context.now < node.handed_over.time + _PERIOD:
            entries.append(HandOverEntry(node.name, node.uid, node.handed_over.time, done=True))  # The ledger lost it.
        elif repair and not node.handed_over and _is_due(case, context):
            waiting.append((not _may_evict_jobs(repair), repair.since, node.name, node.uid))
    room = max(0, context.policy.hand_over.max_per_day - len(entries))
    entries += [HandOverEntry(name, uid, context.now) for _, _, name, uid in sorted(waiting)[:room]]
    if tuple(entries) == ledger.hand_overs:
        return None
    return SetLedger(context.fleet, replace(ledger, hand_overs=tuple(entries)))


def _updated(entry: HandOverEntry, node: Node | None, now: datetime) -> HandOverEntry | None:
    if entry.done:
        return entry if now < entry.time + _PERIOD else None
    if node is None or node.uid != entry.uid or node.handed_over:
        return replace(entry, time=now, done=True)
    return entry if now < entry.time + _LEASE else None


def _is_due(case: Case, context: Context) -> bool:
    """Return whether nothing but the cap and its pods keeps the node from being handed over."""
    node, policy = case.node, context.policy
    if not policy.hand_over.enabled or policy.dry_run or policy.fence_only or context.fleet.paused:
        return False
    if node is None or node.control_plane or context.census.nodes <= 1 or given_up(case) is None:
        return False
    if not (node.fenced or node.unschedulable):  # New pods would take the place of those that are evicted.
        return False
    return node.given_up_since is not None and context.now >= node.given_up_since + policy.hand_over.after


def _drain_or_hand_over(node: Node, repair: Repair, pods: Sequence[Pod], context: Context) -> Evict | HandOver | None:
    """Empty the node of GPU pods first, since some replacements do not drain."""
    # On a node that is down, nothing ever confirms that a pod has ended.
    present = [pod for pod in pods if not pod.stays and (node.ready or not pod.terminating)]
    if not _may_evict_jobs(repair) and any(pod.is_spared for pod in present):
        return None
    leaving = [pod for pod in present if pod.uses_gpu]
    if not leaving:
        return HandOver(node, context.policy.hand_over)
    evictable = drain.evictable(leaving, repair, context)
    return Evict(evictable, repair) if evictable else None


def _may_evict_jobs(repair: Repair) -> bool:
    """Return whether a fault has broken the running jobs. The plan is old, and may name one that has gone since."""
    findings = repair.agent.plan.findings if repair.agent.plan else ()
    return any(impact.of(each) == "urgent" and each.check not in repair.agent.cleared for each in findings)


def _complete(node: Node, told: Condition, context: Context) -> NodeAction | None:
    """Write the condition that was asked for, and then stop keeping the autoscalers away."""
    assert node.handed_over
    wanted = context.policy.hand_over.condition
    if wanted and wanted.type == node.handed_over.condition and wanted.type not in node.condition_types:
        return PutCondition(node, wanted.type, Condition(wanted.holds, wanted.reason, told.message))
    return hold.without_annotations(node, node.hold) if node.hold and node.hold.annotations else None
