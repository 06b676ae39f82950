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
    # The Operator's driver manager adds to the value that it finds, and may write it back after we have let go.
    if OUR_PAUSE in node.operator_labels.values() and not (node.hold and node.hold.paused):
        return _changed(node, node.hold, node.ticket)
    if node.hold:
        return _keep_or_undo(node, node.hold, case.repair(node.hold.uid))
    repair, slot = case.current, case.slot(context.fleet)
    if repair and _wants(repair, node, context):
        return _take(node, repair)
    if slot and node.ticket < slot.ticket and _over(case.repair(slot.uid), slot.ticket, exactly=True):
        return _changed(node, None, slot.ticket)  # It ended before the node was marked. No late controller may now.
    return None


def is_marked(node: Node, repair: Repair) -> bool:
    return node.hold is not None and node.hold.uid == repair.uid and node.ticket == repair.status.ticket


def is_uncordoned(node: Node, repair: Repair) -> bool:
    """Somebody has put the node back in service behind the repair."""
    return is_marked(node, repair) and node.hold is not None and node.hold.cordon == "lifted"


def is_let_go(node: Node | None, slot: Slot) -> bool:
    if node is None or (node.hold and node.hold.uid != slot.uid):
        return True
    return node.ticket > slot.ticket or (node.ticket == slot.ticket and not node.hold)


def pause_clients(node: Node, hold: Hold) -> SetHold:
    """A drain leaves DaemonSets, which keep the GPU open."""
    return _changed(node, replace(hold, paused=True), node.ticket)


def condition(node: Node, case: Case) -> SetCondition | None:
    """A node gets none until a fault is confirmed, so that a false alert leaves no trace on it."""
    repair = case.current
    if repair is None:
        wanted = Condition(False, "NoRepair", "No GPU repair is open.") if node.condition else None
    elif repair.status.phase == Phase.PENDING:
        return None
    else:
        reason = "Held" if not repair.is_open else "Repairing" if repair.status.held else "Waiting"
        wanted = Condition(True, reason, f"See the GpuRepair {repair.name}.")
    return SetCondition(node, wanted) if wanted and wanted != node.condition else None


def _wants(repair: Repair, node: Node, context: Context) -> bool:
    """Return whether the repair should mark this node now."""
    status = repair.status
    if not status.held or status.ticket <= node.ticket or status.node_uid != node.uid:
        return False
    if status.phase != Phase.DRAINING:
        return True
    # Marks are written before phases, so a cordon that is always refused must give way to a cancel or the deadline.
    return repair.is_confirmed and not repair.is_ending and not drain.is_overdue(repair, context)


def _over(repair: Repair | None, ticket: int, exactly: bool = False) -> bool:
    """Whether the repair is done with this ticket. A view of it from before the ticket says nothing."""
    if repair is None:
        return True
    return not repair.status.held if repair.status.ticket == ticket else repair.status.ticket > ticket and not exactly


def _take(node: Node, repair: Repair) -> SetHold:
    hold = Hold(repair.name, repair.uid, annotations=tuple(sorted({*AUTOSCALER_ANNOTATIONS} - node.annotations)))
    if repair.attempt.disruptive:
        hold = replace(hold, cordon="theirs" if node.unschedulable else "ours")
    return _changed(node, hold, repair.status.ticket)


def _keep_or_undo(node: Node, hold: Hold, owner: Repair | None) -> SetHold | None:
    if owner is None or _over(owner, node.ticket):
        return _changed(node, None, node.ticket)
    if hold.cordon in ("ours", "theirs") and not node.unschedulable:
        return _changed(node, replace(hold, cordon="lifted"), node.ticket)
    if hold.paused and is_marked(node, owner) and owner.status.phase not in (Phase.DRAINING, Phase.REPAIRING):
        return _changed(node, replace(hold, paused=False), node.ticket)
    return None


def _changed(node: Node, hold: Hold | None, ticket: int) -> SetHold:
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
