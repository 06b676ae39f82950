"""Deals with a GpuRepair whose status somebody has edited into a state that the controller never writes.

Nothing in such a status can be trusted to admit a repair. So the repair is called off: the agent is asked to stop, the
node keeps its cordon and its place in the budget until the agent has answered, and the next alert begins anew.
"""

from dataclasses import replace

from remediator.cluster.decide.view import Case, Context
from remediator.cluster.gpurepair import DAMAGED, WORKING, Attempt, Phase, Repair, Status

MESSAGE = "Somebody has edited its status, so it was called off."


def mended(repair: Repair, case: Case, context: Context) -> Status | None:
    """Return a status from which the repair can come to an orderly end, or None if its status is whole.

    An old view of a repair can look damaged beside a new view of its node. The write then fails, as it should.
    """
    status, node, slot = repair.status, case.node, case.slot(context.fleet)
    marked = node.ticket if node and node.hold and node.hold.uid == repair.uid else 0
    running = repair.attempt.outcome == "running"
    if not repair.is_open and not running:
        return replace(status, ticket=marked) if status.ticket < marked else None
    if _is_whole(repair) and status.ticket >= marked:
        return None

    ticket = marked or (slot.ticket if slot and slot.uid == repair.uid else status.ticket if running else 0)
    status = replace(status, reason=DAMAGED, message=MESSAGE, since=context.now)
    if not ticket:  # It was never admitted.
        attempts = tuple(each for each in status.attempts if each.outcome != "running")
        return replace(status, phase=Phase.FAILED, held=False, attempts=attempts)
    unknown = Attempt(context.now, disruption="drain" if slot is None or slot.disruptive else "none")
    return replace(
        status,
        phase=Phase.REPAIRING,
        held=True,
        cancelling=True,
        ticket=ticket,
        round=max(status.round, repair.agent.round),
        node_uid=status.node_uid or (node.uid if node else "unknown"),
        attempts=status.attempts if running else (*status.attempts, unknown),
    )


def _is_whole(repair: Repair) -> bool:
    status = repair.status
    if (repair.attempt.outcome == "running") != (status.phase in (Phase.DRAINING, Phase.REPAIRING)):
        return False
    if status.held:
        return bool(status.attempts and status.ticket and status.node_uid)
    return status.phase not in WORKING
