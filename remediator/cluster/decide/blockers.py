"""Why a repair that the policy allows may not begin just now."""

from dataclasses import dataclass

from remediator.cluster.decide import operator
from remediator.cluster.decide.view import Context
from remediator.cluster.gpurepair import RETRY, Attempt, Repair
from remediator.cluster.nodes import Node


@dataclass(frozen=True)
class Blocker:
    reason: str
    message: str


def blocker(attempt: Attempt, repair: Repair, node: Node, context: Context) -> Blocker | None:
    """Return what keeps the attempt from beginning, or None.

    A message names no time and no place in the queue, because each change to it is a write for every waiting repair.
    """
    if context.fleet.paused:
        return Blocker("Paused", f"The fleet is paused: {context.fleet.paused}")
    if node.upgrade and not attempt.quarantines:  # A GPU that must be replaced may be why an upgrade never ends.
        return Blocker("GpuOperator", f"The GPU Operator is at work on this node ({node.upgrade}).")
    if node.name in context.census.kured:
        return Blocker("Kured", "kured is rebooting this node.")
    if _too_soon(attempt, repair, context):
        return Blocker(RETRY, "The last attempt failed. The next comes after remediator.policy.retryAfter.")
    if not attempt.disruptive:
        return None
    expiries = [expiry for lock in context.kured for expiry in lock.expiries]
    if context.census.kured or any(expiry is None or expiry > context.now for expiry in expiries):
        return Blocker("Kured", "kured is rebooting a node, or its lock is held.")
    may_begin_any_time = attempt.quarantines or operator.needs_no_window(attempt)
    if not may_begin_any_time and not context.policy.in_window(context.now):
        return Blocker("Window", "Waiting for a maintenance window.")
    if node.control_plane:
        down = [name for name, ready in context.census.control_plane.items() if not ready and name != node.name]
        if down:
            return Blocker("ControlPlane", f"Another control-plane node, {min(down)}, is not ready.")
    return None


def _too_soon(attempt: Attempt, repair: Repair, context: Context) -> bool:
    """Return whether the same plan failed too recently. A different plan, such as an escalation, need not wait."""
    return any(
        each.outcome == "failed"
        and each.token == attempt.token
        and context.now < (each.ended or each.started) + context.policy.retry_after
        for each in repair.status.attempts
    )
