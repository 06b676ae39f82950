"""The one next write for a node. `queue.admit` gives the one for the fleet."""

from remediator.cluster import names
from remediator.cluster.decide import hold, phases
from remediator.cluster.decide.view import Case, Context, NodeAction, Prune, SetMetadata, SetStatus
from remediator.cluster.gpurepair import Repair, Status, node_label
from remediator.cluster.policy import ATTEMPT_PERIOD

_MOST_KEPT = 20


def step(case: Case, context: Context) -> NodeAction | None:
    """Return the next write for a node, or None if there is nothing to do, as on every node of an idle fleet."""
    node = case.node
    return (
        _metadata(case, context)
        or (node and hold.marks(node, case, context))
        or _phase(case, context)
        or (node and hold.condition(node, case))
        or _prune(case, context)
    )


def _metadata(case: Case, context: Context) -> SetMetadata | None:
    """Keep the label by which an agent finds its repairs, and the finalizer that makes a deletion wait for one."""
    label = node_label(case.name)
    for repair in case.repairs:
        has = names.FINALIZER in repair.finalizers
        wants = _needs_finalizer(repair, case, context)
        if wants != has or repair.node_label != label:
            others = tuple(name for name in repair.finalizers if name != names.FINALIZER)
            return SetMetadata(repair, label, (*others, names.FINALIZER) if wants else others)
    return None


def _needs_finalizer(repair: Repair, case: Case, context: Context) -> bool:
    """Return whether the finalizer is due. It comes with the repair's slot, and goes when the node is given back."""
    if names.FINALIZER in repair.finalizers:
        marked = case.node is not None and hold.is_marked(case.node, repair)
        return repair.is_open or repair.status.held or marked
    slot = case.slot(context.fleet)
    has_slot = slot is not None and slot.uid == repair.uid
    return has_slot and repair.is_open and not repair.deleting


def _phase(case: Case, context: Context) -> NodeAction | None:
    current = case.current
    for repair in case.repairs:
        if repair is not current and repair.is_open and (status := phases.in_line(repair, context)) != repair.status:
            return SetStatus(repair, status)
    if current is None:
        return None
    action = phases.advance(current, case, context)
    if isinstance(action, Status):
        return SetStatus(current, action) if action != current.status else None
    return action


def _prune(case: Case, context: Context) -> Prune | None:
    """Pick a finished repair to delete. One that the attempt cap still counts is kept."""
    slot = case.slot(context.fleet)

    def kept(repair: Repair) -> bool:
        recent = bool(repair.status.attempts) and context.now < repair.since + ATTEMPT_PERIOD
        in_use = repair.is_open or repair.status.held or (slot is not None and slot.uid == repair.uid)
        return recent or in_use or repair.deleting

    surplus = len(case.repairs) - _MOST_KEPT
    for index, repair in enumerate(case.repairs):
        if not kept(repair) and (index < surplus or context.now >= repair.since + context.policy.retention):
            return Prune(repair)
    return None
