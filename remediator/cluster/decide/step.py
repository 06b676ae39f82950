"""The one next write for a node. `queue.admit` gives the one for the fleet."""

import re
from dataclasses import replace

from remediator.cluster import names
from remediator.cluster.decide import damage, fence, handover, hold, phases
from remediator.cluster.decide.view import (
    Case,
    Context,
    HandOver,
    NodeAction,
    Prune,
    PutCondition,
    SetFence,
    SetHold,
    SetMetadata,
    SetStatus,
)
from remediator.cluster.gpurepair import Phase, Repair, Status, node_label
from remediator.cluster.nodes import Node
from remediator.cluster.policy import ATTEMPT_PERIOD

_MOST_KEPT = 20
_LABEL_VALUE = re.compile(r"[a-z0-9]([a-z0-9_-]{0,61}[a-z0-9])?")


def step(case: Case, context: Context, *, fencing: bool = True) -> NodeAction | None:
    """Return the next write for a node, or None if there is nothing to do, as on every node of an idle fleet.

    Without `fencing`, the taint is left as it is.
    """
    node, marks = case.node, _marks if fencing else hold.marks
    return (
        _mend(case, context)
        or _metadata(case, context)
        or (node and handover.take_back(node, case, context))
        or (node and marks(node, case, context))
        or _phase(case, context)
        or (node and hold.condition(node, case))
        or (node and handover.step(node, case, context))
        or _prune(case, context)
    )


def rests_on_other_objects(action: NodeAction) -> bool:
    """Return whether this write to a Node is only right if the view of its repairs and of the ledger is new.

    The Node's own version cannot guard against an old view of those. It would lift a fence that is needed, or cordon a
    node whose ticket has been removed by hand.
    """
    if isinstance(action, SetHold) and action.node.hold and not action.node.hold.uid:
        return True  # The hold is unreadable, and may be that of a repair which the view lacks.
    takes_the_node = isinstance(action, SetHold) and action.hold is not None and action.node.hold is None
    takes_back = isinstance(action, HandOver) and action.policy is None
    return takes_the_node or takes_back or isinstance(action, PutCondition) or changes_the_fence(action)


def changes_the_fence(action: NodeAction) -> bool:
    return isinstance(action, SetFence) or (isinstance(action, SetHold) and action.fence is not None)


def _mend(case: Case, context: Context) -> SetStatus | None:
    for repair in case.repairs:
        if status := damage.mended(repair, case, context):
            return SetStatus(repair, status)
    return None


def _marks(node: Node, case: Case, context: Context) -> SetHold | SetFence | None:
    if patch := hold.marks(node, case, context):
        return replace(patch, fence=fence.taint(node, patch.hold, case, context))
    return fence.taint(node, node.hold, case, context)


def _metadata(case: Case, context: Context) -> SetMetadata | None:
    """Keep the labels by which the agent and people find repairs, and the finalizer that makes a deletion wait."""
    label = node_label(case.name)
    for repair in case.repairs:
        has = names.FINALIZER in repair.finalizers
        wants = _needs_finalizer(repair, case, context)
        plan = repair.status.approval if _LABEL_VALUE.fullmatch(repair.status.approval) else ""
        if wants != has or repair.node_label != label or repair.plan_label != plan:
            others = tuple(name for name in repair.finalizers if name != names.FINALIZER)
            return SetMetadata(repair, label, (*others, names.FINALIZER) if wants else others, plan)
    return None


def _needs_finalizer(repair: Repair, case: Case, context: Context) -> bool:
    """Return whether the finalizer is due. It comes with the repair's slot, and goes when the node is given back."""
    node, status = case.node, repair.status
    if names.FINALIZER in repair.finalizers:
        marked = node is not None and node.uid == status.node_uid and node.ticket == status.ticket
        return repair.is_open or status.held or marked
    slot = case.slot(context.fleet)
    has_slot = slot is not None and slot.uid == repair.uid
    return (status.held or (has_slot and repair.is_open)) and not repair.deleting


def _phase(case: Case, context: Context) -> NodeAction | None:
    current = case.current
    for repair in case.repairs:
        if repair is not current:
            status = phases.in_line(repair, context) if repair.is_open else phases.ended(repair, case)
            if write := _set_status(repair, status, case, context):
                return write
    if current is None:
        return None
    action = phases.advance(current, case, context)
    if action is None or isinstance(action, Status):
        return _set_status(current, action or current.status, case, context)
    return action


def _set_status(repair: Repair, status: Status, case: Case, context: Context) -> SetStatus | None:
    status = fence.noted(repair, status, case, context)
    return SetStatus(repair, status) if status is not repair.status and status != repair.status else None


def _prune(case: Case, context: Context) -> Prune | None:
    """Pick a finished repair to delete. One that fences the node, or that the attempt cap still counts, is kept."""
    slot = case.slot(context.fleet)

    def kept(repair: Repair) -> bool:
        recent = bool(repair.status.attempts) and context.now < repair.since + ATTEMPT_PERIOD
        in_use = repair.is_open or repair.status.held or (slot is not None and slot.uid == repair.uid)
        return recent or in_use or repair.deleting or bool(repair.status.faults and case.node)

    spare = [repair for repair in case.repairs if not kept(repair)]
    if expired := [repair for repair in spare if context.now >= repair.since + context.policy.retention]:
        return Prune(expired[0])
    # The newest stands as the answer to its alert. Of the others, false alerts go first, as they record nothing.
    spare = [repair for repair in spare if repair is not case.repairs[-1]]
    if spare and len(case.repairs) > _MOST_KEPT:
        return Prune(
            min(spare, key=lambda repair: (bool(repair.status.attempts), repair.status.phase != Phase.NOT_NEEDED))
        )
    return None
