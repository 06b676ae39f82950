"""Our marks on a node: the cordon, the autoscalers' annotations and the labels that pause GPU clients.

They follow from the repair's status, and only what we set is undone.
"""

from dataclasses import replace

from remediator.cluster import names
from remediator.cluster.decide import drain
from remediator.cluster.decide.view import Case, Context, SetCondition, SetHold
from remediator.cluster.fleet import Slot
from remediator.cluster.gpurepair import Phase, Repair
from remediator.cluster.nodes import AUTOSCALER_ANNOTATIONS, OPERATOR_LABEL_PREFIX, OUR_PAUSE, Condition, Hold, Node

_GPU_CLIENTS = tuple(
    OPERATOR_LABEL_PREFIX + name
    for name in ("device-plugin", "gpu-feature-discovery", "dcgm", "dcgm-exporter", "nvsm", "client")
)


def marks(node: Node, case: Case, context: Context) -> SetHold | None:
    """Return the patch that brings the node's marks into line with its repair, or None if they are."""
    # The Operator's driver manager adds to the value that it finds, and may write it back after we have let go.
    if OUR_PAUSE in node.operator_labels.values() and not (node.hold and node.hold.paused):
        return _changed(node, node.hold, node.ticket)
    if node.hold:
        return _keep_or_undo(node, node.hold, case.repair(node.hold.uid))
    repair, slot = case.current, case.slot(context.fleet)
    if repair and _wants(repair, node, context):
        return _take(node, repair)
    if slot and node.ticket < slot.ticket and _is_done_with(case.repair(slot.uid), slot.ticket):
        # The attempt ended before the node was marked. Record its ticket, so that no late controller can mark it now.
        return _changed(node, None, slot.ticket)
    return None


def is_marked(node: Node, repair: Repair) -> bool:
    return node.hold is not None and node.hold.uid == repair.uid and node.ticket == repair.status.ticket


def is_uncordoned(node: Node, repair: Repair) -> bool:
    """Return whether somebody has uncordoned the node during the repair."""
    return is_marked(node, repair) and node.hold is not None and node.hold.cordon == "lifted"


def is_let_go(node: Node | None, slot: Slot) -> bool:
    """Return whether the node bears no mark for this slot, and can no longer be given one."""
    if node is None or (node.hold and node.hold.uid != slot.uid):
        return True
    return node.ticket > slot.ticket or (node.ticket == slot.ticket and not node.hold)


def pause_clients(node: Node, hold: Hold) -> SetHold:
    """Pause the DaemonSets that use the GPUs, since a drain leaves them running."""
    return _changed(node, replace(hold, paused=True), node.ticket)


def condition(node: Node, case: Case) -> SetCondition | None:
    """Return the change to the Node's condition, if any. A false alert sets none, and so leaves no trace."""
    repair = case.current
    if repair is None:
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


def _wants(repair: Repair, node: Node, context: Context) -> bool:
    """Return whether the repair should mark this node now."""
    status = repair.status
    if not status.held or status.ticket <= node.ticket or status.node_uid != node.uid:
        return False
    if status.phase != Phase.DRAINING:
        return True
    # Marks are written before phases, so a cordon that is always refused must give way to a cancel or the deadline.
    return repair.is_confirmed and not repair.is_ending and not drain.is_overdue(repair, context)


def _is_done_with(repair: Repair | None, ticket: int) -> bool:
    """Return whether the repair is done with this ticket. A view from before the ticket was taken does not count."""
    if repair is None:
        return True
    return repair.status.ticket == ticket and not repair.status.held


def _take(node: Node, repair: Repair) -> SetHold:
    hold = Hold(repair.name, repair.uid, annotations=tuple(sorted({*AUTOSCALER_ANNOTATIONS} - node.annotations)))
    if repair.attempt.disruptive:
        hold = replace(hold, cordon="theirs" if node.unschedulable else "ours")
    return _changed(node, hold, repair.status.ticket)


def _keep_or_undo(node: Node, hold: Hold, owner: Repair | None) -> SetHold | None:
    if owner is None or _is_done_with(owner, node.ticket) or owner.status.ticket > node.ticket:
        return _changed(node, None, node.ticket)
    if hold.cordon in ("ours", "theirs") and not node.unschedulable:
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
        labels = {key: OUR_PAUSE for key in _GPU_CLIENTS if node.operator_labels.get(key) == "true"}
    if after.paused != before.paused:
        labels[names.PAUSE_LABEL] = "true" if after.paused else None
    return SetHold(node, hold, ticket, unschedulable, labels, annotations)
