"""Keeps new work off a node that has a confirmed fault, with a taint that evicts nothing.

A GpuRepair lists such faults in `status.faults`, also after it has ended, until the agent finds them gone. The taint
follows from that list in three steps, which keep the cap however many controllers decide on whatever views:

1. `places` enters the node in the ledger with a ticket, if the cap leaves room.
2. `taint` fences the node while its ticket is higher than the last one that the node has given back.
3. When the faults have gone, one patch lifts the taint and records the ticket on the node. No late controller can
   taint it after that, so `places` can give the place to another node.

DaemonSets tolerate a cordon, but not this taint. So while a repair has the node cordoned, the taint is off. The node
keeps its place meanwhile, and gets the taint back in the patch that uncordons it if the fault is still there.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from exporter.checks.catalogue import BY_NAME
from remediator.cluster.decide import impact
from remediator.cluster.decide.view import Case, Context, SetFence
from remediator.cluster.fleet import Ledger
from remediator.cluster.gpurepair import (
    CORDONED,
    FENCED,
    ONLY_NODE,
    OVER_CAP,
    WAITING,
    Finding,
    Phase,
    Repair,
    Status,
)
from remediator.cluster.nodes import Hold, Node


def noted(repair: Repair, status: Status, case: Case, context: Context) -> Status:
    """Return the repair's next status with its faults brought up to date, and a word on what has come of them."""
    faults = _faults(repair, status, case, context)
    word = _word(status, case, context) if faults else ""
    return status if (faults, word) == (status.faults, status.fence) else replace(status, faults=faults, fence=word)


def taint(node: Node, hold: Hold | None, case: Case, context: Context) -> SetFence | None:
    """Return the change to the fence of a node that has, or is about to have, this hold."""
    place = context.fleet.ledger.fences.get(node.name, 0)
    if place > node.fence_ticket and _needs_a_place(case, context):
        upgrading = bool(node.upgrade) and node.cordoned_by_others  # The GPU Operator needs its DaemonSets back too.
        wanted = SetFence(node, not (_is_cordoned(node, hold) or upgrading), node.fence_ticket)
    else:
        wanted = SetFence(node, False, max(place, node.fence_ticket))
    return wanted if (wanted.fenced, wanted.ticket) != (node.fenced, node.fence_ticket) else None


def places(ledger: Ledger, faulty: Iterable[Repair], case_of: Callable[[str], Case], context: Context) -> Ledger:
    """Take back the places that nodes have given up, and give the free ones out: urgent faults first, then by age."""
    fences = {name: ticket for name, ticket in ledger.fences.items() if _keeps(case_of(name).node, ticket)}
    cap, last_ticket = context.policy.fence.cap(context.census.gpu_nodes), ledger.last_ticket
    waiting = [repair for repair in faulty if repair.node not in fences] if len(fences) < cap else []
    for repair in sorted(waiting, key=lambda each: (not impact.is_urgent(each.agent.plan), each.created, each.name)):
        if len(fences) >= cap:
            break
        case = case_of(repair.node)
        if case.node and repair.node not in fences and _needs_a_place(case, context):
            last_ticket = fences[repair.node] = max(last_ticket, case.node.fence_ticket) + 1
    return replace(ledger, fences=fences, last_ticket=last_ticket)


def mended(ledger: Ledger, cases: Iterable[Case]) -> Ledger:
    """Return the ledger with a place for every node that is fenced."""
    fences, last_ticket = dict(ledger.fences), ledger.last_ticket
    for case in cases:
        if case.node and case.node.fenced and fences.get(case.name, 0) <= case.node.fence_ticket:
            last_ticket = fences[case.name] = max(last_ticket, case.node.fence_ticket) + 1
    return replace(ledger, fences=fences, last_ticket=last_ticket)


def _keeps(node: Node | None, ticket: int) -> bool:
    return node is not None and (node.fenced or node.fence_ticket < ticket)


def _is_cordoned(node: Node, hold: Hold | None) -> bool:
    """Return whether a repair's cordon stands in for the taint."""
    if hold is None or hold.cordon not in ("ours", "theirs"):
        return False
    return node.unschedulable or node.hold is None  # Without a hold so far, the same patch cordons it.


def _is_parked(case: Case) -> bool:
    """Return whether the node is cordoned until a person releases it. That can take weeks, so it needs no place."""
    node, repair = case.node, case.current
    return node is not None and repair is not None and not repair.is_open and _is_cordoned(node, node.hold)


def _needs_a_place(case: Case, context: Context) -> bool:
    policy, node = context.policy, case.node
    if node is None or node.opted_out or policy.dry_run or not policy.fence.enabled or context.census.nodes <= 1:
        return False
    return any(repair.status.faults and case.is_this_machines(repair) for repair in case.repairs) and not _is_parked(
        case
    )


def _faults(repair: Repair, status: Status, case: Case, context: Context) -> tuple[str, ...]:
    plan = repair.report.plan
    if not status.faults and not repair.is_open:
        return ()
    if context.policy.dry_run or repair.release or repair.deleting or not case.is_this_machines(repair):
        return ()
    if case.node and case.node.opted_out:
        return ()
    faults = set(status.faults)
    if plan and (repair.status.phase in WAITING or repair.status.phase == Phase.DRAINING):
        if not plan.unknown and (plan.findings or not plan.refused):  # What has no verdict has not passed.
            faults -= set(plan.checks)
        faults |= {finding.check for finding in plan.findings}
    if status.phase == Phase.VERIFYING:  # The agent has seen the checks pass that it repaired.
        faults -= {check for check in repair.attempt.checks if check in BY_NAME and BY_NAME[check].repairs}
    if not repair.is_open:
        faults &= _still_watched(repair, case)
    findings = {each.check: each for each in repair.agent.plan.findings} if repair.agent.plan else {}
    covers = context.policy.fence.covers
    return tuple(sorted(check for check in faults if covers(check, impact.of(findings.get(check, Finding(check))))))


def _still_watched(repair: Repair, case: Case) -> set[str]:
    """Return the faults that an ended repair still answers for. A later repair takes over those that it has too."""
    findings = repair.agent.plan.findings if repair.agent.plan else ()
    if findings and not any(finding.impact for finding in findings):
        return set()  # An agent of release 0.1.0 looks no more once a repair has ended, so the fence would never go.
    later = case.after(repair)
    return set(repair.status.faults).difference(repair.agent.cleared, *(each.status.faults for each in later))


def _word(status: Status, case: Case, context: Context) -> str:
    node, fences = case.node, context.fleet.ledger.fences
    if node is None:
        return ""
    if node.fenced:
        return FENCED
    if node.unschedulable:
        return CORDONED
    if context.census.nodes <= 1:
        return ONLY_NODE
    if node.name not in fences and len(fences) >= context.policy.fence.cap(context.census.gpu_nodes):
        return OVER_CAP
    return OVER_CAP if status.fence == OVER_CAP and node.name not in fences else ""
