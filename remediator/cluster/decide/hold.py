"""Our marks on a node: the cordon, the autoscalers' annotations and the labels that pause GPU clients.

They follow from the repair's status, and only what we set is undone. The hold annotation says which those are.

A held node shows its repair's ticket, and one that has been let go the number after it. So a node that shows the ticket
and no hold has been edited by hand, and its hold is written anew.
"""

from dataclasses import replace

from remediator.cluster import names
from remediator.cluster.decide import drain, operator
from remediator.cluster.decide.view import Case, Context, SetCondition, SetHold
from remediator.cluster.fleet import Slot
from remediator.cluster.gpurepair import Found, Phase, Repair
from remediator.cluster.nodes import AUTOSCALER_ANNOTATIONS, OUR_PAUSE, Condition, Hold, Node


def marks(node: Node, case: Case, context: Context) -> SetHold | None:
    """Return the patch that brings the node's marks into line with its repair, or None if they are."""
    repair, slot = case.current, case.slot(context.fleet)
    if owner := next((each for each in case.repairs if _has_lost_its_hold(each, node, slot)), None):
        return _restore(node, owner)
    # The Operator's driver manager adds to the value that it finds, and may write it back after we have let go.
    if (node.paused or OUR_PAUSE in node.operator_labels.values()) and not (node.hold and node.hold.paused):
        return _changed(node, node.hold, node.ticket)
    if node.hold:
        owner = case.repair(node.hold.uid)
        return _keep_or_undo(node, node.hold, owner) if owner else _abandoned(node, node.hold, slot, context)
    if repair and _wants(repair, node, slot, context):
        return _take(node, repair)
    if slot and node.ticket <= slot.ticket and _is_done_with(case.repair(slot.uid), slot.ticket):
        # The attempt ended before the node was marked. Use its ticket up, so that no late controller can mark it now.
        return _let_go(node, slot.ticket)
    return None


def found(node: Node) -> Found:
    """Return the marks on the node that look like ours and are not."""
    ours = node.hold.annotations if node.hold else ()
    return Found(node.cordoned_by_others, tuple(sorted(node.annotations.difference(ours))))


def is_marked(node: Node, repair: Repair) -> bool:
    return node.hold is not None and node.hold.uid == repair.uid and node.ticket == repair.status.ticket


def is_uncordoned(node: Node, repair: Repair) -> bool:
    """Return whether somebody has uncordoned the node during the repair."""
    return is_marked(node, repair) and node.hold is not None and node.hold.cordon == "lifted"


def is_let_go(node: Node | None, slot: Slot) -> bool:
    """Return whether the node bears no mark for this slot, and can no longer be given one."""
    if node is None or (node.hold and node.hold.uid != slot.uid):
        return True
    return node.ticket > slot.ticket


def pause_clients(node: Node, hold: Hold) -> SetHold:
    """Pause the DaemonSets that use the GPUs, since a drain leaves them running."""
    return _changed(node, replace(hold, paused=True), node.ticket)


def pause_dra_driver(node: Node) -> SetHold:
    return replace(_changed(node, node.hold, node.ticket), labels={operator.DRA_DRIVER: OUR_PAUSE})


def without_annotations(node: Node, hold: Hold) -> SetHold:
    """Let the autoscalers have the node, and keep its cordon."""
    return _changed(node, replace(hold, annotations=()), node.ticket)


def condition(node: Node, case: Case) -> SetCondition | None:
    """Return the change to the Node's condition, if any. A false alert sets none, and so leaves no trace."""
    repair = case.current
    faulty = next((each for each in reversed(case.repairs) if each.status.faults), None)
    if repair is None and faulty and node.fenced:
        wanted: Condition | None = Condition(True, "Fenced", f"See the GpuRepair {faulty.name}.")
    elif repair is None:
        wanted = Condition(False, "NoRepair", "No GPU repair is open.") if node.condition else None
    elif repair.status.phase == Phase.PENDING:
        return None
    else:
        wanted = Condition(True, _condition_reason(repair), f"See the GpuRepair {repair.name}.")
    return SetCondition(node, wanted) if wanted and wanted != node.condition else None


def _condition_reason(repair: Repair) -> str:
    if not repair.is_open:
        return "Held"
    return "Repairing" if repair.status.held else "Waiting"


def _wants(repair: Repair, node: Node, slot: Slot | None, context: Context) -> bool:
    """Return whether the repair should mark this node now."""
    status = repair.status
    if not status.held or status.ticket <= node.ticket or status.node_uid != node.uid:
        return False
    if status.phase != Phase.DRAINING:
        return True
    if slot is None or slot.uid != repair.uid:
        return False
    # Marks are written before phases, so a cordon that is always refused must give way to a cancel or the deadline.
    return repair.is_confirmed and not repair.is_ending and not drain.is_overdue(repair, context)


def _is_done_with(repair: Repair | None, ticket: int) -> bool:
    """Return whether the repair is done with this ticket. A view from before the ticket was taken does not count."""
    if repair is None:
        return True
    return repair.status.ticket == ticket and not repair.status.held


def _take(node: Node, repair: Repair) -> SetHold:
    """Mark the node. After the drain, this is a Node that was made again, or whose marks were all removed."""
    status, attempt = repair.status, repair.attempt
    before = status.found if status.found and status.phase != Phase.DRAINING else found(node)
    hold = Hold(repair.name, repair.uid, annotations=_our_annotations(before))
    if attempt.disruptive or repair.has_failed_disruptively:
        hold = replace(hold, cordon="theirs" if before.cordoned and node.unschedulable else "ours")
    paused = status.phase == Phase.REPAIRING and attempt.drains and not attempt.quarantines
    return _changed(node, replace(hold, paused=paused), status.ticket)


def _our_annotations(before: Found) -> tuple[str, ...]:
    return tuple(sorted({*AUTOSCALER_ANNOTATIONS}.difference(before.annotations)))


def _has_lost_its_hold(repair: Repair, node: Node, slot: Slot | None) -> bool:
    """Return whether the repair has marked the node, and somebody has removed or spoilt the record of that."""
    status = repair.status
    in_charge = status.held or names.FINALIZER in repair.finalizers or (slot is not None and slot.uid == repair.uid)
    if not in_charge or not status.ticket or status.node_uid != node.uid:
        return False
    if node.hold and node.hold.uid == repair.uid:
        return False
    if node.ticket >= status.ticket:
        return node.ticket == status.ticket
    # The ticket may have been removed too. Then only the marks themselves tell.
    ours = _our_annotations(status.found) if status.found else ()
    return node.hold is None and bool(ours) and node.annotations.issuperset(ours)


def _restore(node: Node, repair: Repair) -> SetHold:
    """Write the hold anew, and change nothing else."""
    before, ticket = repair.status.found or Found(), repair.status.ticket
    hold = Hold(repair.name, repair.uid, annotations=_our_annotations(before), paused=node.paused, ticket=ticket)
    if (
        repair.attempt.disruptive
        or repair.has_failed_disruptively
        or (node.unschedulable and not repair.status.attempts)
    ):
        hold = replace(hold, cordon="theirs" if before.cordoned else "ours")
    return SetHold(node, hold, ticket, node.unschedulable, {}, {})


def _abandoned(node: Node, hold: Hold, slot: Slot | None, context: Context) -> SetHold | None:
    """Deal with a hold whose GpuRepair was deleted by force.

    Nobody can report the end of a run that it had ordered. So the node keeps its cordon, and with that its place in the
    budget, for as long as a repair may take, or until a person uncordons it.
    """
    under_way = hold.paused or (slot is not None and slot.uid == hold.uid and not slot.counted)
    if not (under_way and node.unschedulable and hold.cordon in ("ours", "theirs")):
        return _let_go(node, node.ticket)
    if hold.abandoned is None:
        return _changed(node, replace(hold, abandoned=context.now), node.ticket)
    return _let_go(node, node.ticket) if context.now >= hold.abandoned + context.policy.timeouts.repair else None


def _let_go(node: Node, ticket: int) -> SetHold:
    return _changed(node, None, ticket + 1)


def _keep_or_undo(node: Node, hold: Hold, owner: Repair) -> SetHold | None:
    if owner.status.held and owner.status.ticket > node.ticket and not hold.ticket:
        return _changed(node, hold, owner.status.ticket)  # Release 0.1.0 kept the ticket only beside the hold.
    if _is_done_with(owner, node.ticket) or owner.status.ticket > node.ticket:
        return _let_go(node, node.ticket)
    if hold.cordon in ("ours", "theirs") and not node.unschedulable:
        if operator.may_have_uncordoned(node, owner):
            return replace(_changed(node, replace(hold, cordon="ours"), node.ticket), unschedulable=True)
        return _changed(node, replace(hold, cordon="lifted"), node.ticket)
    if hold.paused and is_marked(node, owner) and owner.status.phase not in (Phase.DRAINING, Phase.REPAIRING):
        return _changed(node, replace(hold, paused=False), node.ticket)
    return None


def _changed(node: Node, hold: Hold | None, ticket: int) -> SetHold:
    """Return the one patch that takes the node from its present hold to this one."""
    before, after = node.hold or Hold(), hold or Hold()
    unschedulable = node.unschedulable
    if after.cordon == "ours" and not before.cordon:
        unschedulable = True
    elif before.cordon == "ours" and hold is None:
        unschedulable = False

    annotations: dict[str, str | None] = {}
    for key in AUTOSCALER_ANNOTATIONS:
        if (key in after.annotations) != (key in before.annotations):
            annotations[key] = "true" if key in after.annotations else None

    labels: dict[str, str | None] = {}
    if not after.paused:
        labels = {key: "true" for key, value in node.operator_labels.items() if value == OUR_PAUSE}
    elif not before.paused:
        labels = {key: OUR_PAUSE for key in operator.GPU_CLIENTS if node.operator_labels.get(key) == "true"}
    if after.paused != node.paused:
        labels[names.PAUSE_LABEL] = "true" if after.paused else None
    return SetHold(node, hold and replace(hold, ticket=ticket), ticket, unschedulable, labels, annotations)
