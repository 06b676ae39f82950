"""Decides which repairs get a place in the budget, when they give it back, and when failures stop the fleet.

The ledger is one ConfigMap that lists a slot for each place in use. Any controller may change it, but only at the
resourceVersion that it read, so all admissions happen in one order and two controllers cannot both take the last place.
Each slot carries a ticket, a number that only rises. The ticket then travels in three writes, and a controller can die
or fall behind between any two of them:

1. `admit` adds a slot that names the repair and its current round. The place is taken from this moment.
2. The repair copies the ticket into its status, and its attempt begins (`phases`). If it cannot use the place, it
   raises its round instead. That write makes every late attempt to begin fail, so the slot can then be dropped.
3. The Node records the ticket in the same patch that cordons it (`hold`). A Node accepts only a ticket higher than
   its last one, so a controller with an old view of the repair cannot cordon it a second time.

A slot whose repair has ended is dropped only when the Node shows its ticket and no hold. That proves both that the
cordon is gone and that none can follow. A stale view can therefore keep a slot too long, but never drops one too soon.
The ledger also counts failures, once for each slot, so that stopping the fleet is ordered with the admissions.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from remediator.cluster.decide import hold
from remediator.cluster.decide.blockers import blocker
from remediator.cluster.decide.triage import triage
from remediator.cluster.decide.view import Case, Context, SetLedger
from remediator.cluster.fleet import Ledger, Slot
from remediator.cluster.gpurepair import QUARANTINED, Attempt, Phase, Repair
from remediator.cluster.nodes import Node


def admit(queued: Iterable[Repair], case_of: Callable[[str], Case], context: Context) -> SetLedger | None:
    """Return the next change to the ledger, if any. The oldest repair goes first, and a blocked one is passed over."""
    fleet = context.fleet
    ledger = fleet.ledger
    if ledger.stopped and not fleet.paused:  # A person has resumed the fleet.
        ledger = replace(ledger, stopped=False, failures=())
    ledger = _without_finished(ledger, case_of)
    if len(ledger.failures) >= context.policy.stop_after_failures and not ledger.stopped:
        reason = f"repairs failed on {len(ledger.failures)} nodes in a row ({', '.join(ledger.failures[:5])})"
        return SetLedger(fleet, replace(ledger, stopped=True), "" if fleet.paused else reason)
    if not fleet.paused:
        ledger = _with_admissions(ledger, queued, case_of, context)
    return SetLedger(fleet, ledger) if ledger != fleet.ledger else None


def rebuilt(cases: Iterable[Case]) -> Ledger:
    """Build a ledger from the Nodes and their repairs, for a new fleet or after somebody has deleted it."""
    slots, last_ticket = [], 0
    for case in cases:
        tickets = [repair.status.ticket for repair in case.repairs]
        if case.node:
            tickets.append(case.node.ticket)
        last_ticket = max([last_ticket, *tickets])
        repair = case.current
        if repair and repair.occupies:
            slot = _slot(repair.status.ticket, repair, repair.attempt, case.node)
            slots.append(replace(slot, counted=not repair.is_open))
    return Ledger(last_ticket, tuple(slots))


def _without_finished(ledger: Ledger, case_of: Callable[[str], Case]) -> Ledger:
    """Count the outcome of each attempt that has ended, and drop the slots that are no longer needed."""
    kept, failures = [], ledger.failures
    for slot in ledger.slots:
        case = case_of(slot.node)
        repair = case.repair(slot.uid)
        if repair and repair.status.ticket != slot.ticket:
            may_still_begin = repair.is_open and repair.status.round <= slot.round
            if may_still_begin:
                kept.append(slot)
            continue
        if repair and not slot.counted and not _is_under_way(repair):
            failures = _failures_after(repair, failures, case_of)
            slot = replace(slot, counted=True)
        if _keeps_its_slot(repair, case.node, slot):
            kept.append(slot)
    return replace(ledger, slots=tuple(kept), failures=failures)


def _is_under_way(repair: Repair) -> bool:
    return repair.is_open and repair.status.held


def _keeps_its_slot(repair: Repair | None, node: Node | None, slot: Slot) -> bool:
    """Return whether a node still counts against the budget."""
    if repair and repair.status.held:
        return repair.occupies
    return not hold.is_let_go(node, slot)


def _failures_after(repair: Repair, failures: tuple[str, ...], case_of: Callable[[str], Case]) -> tuple[str, ...]:
    """Return the nodes that have failed in a row, now that this repair's attempt has ended.

    A successful repair resets the list. If a failed repair left a node broken, only a successful disruptive repair
    removes that node from the list, because a new CDI spec is no proof that reboots are safe again.
    """
    if repair.status.phase == Phase.FAILED or repair.attempt.outcome == "failed":
        return failures if repair.node in failures else (*failures, repair.node)
    if repair.attempt.outcome != "succeeded":
        return failures
    if repair.attempt.disruptive:
        return ()
    return tuple(node for node in failures if _is_left_broken(case_of(node)))


def _is_left_broken(case: Case) -> bool:
    repair = case.current
    return repair is not None and not repair.is_open and repair.status.reason != QUARANTINED


@dataclass
class _Room:
    """The places that are free during one pass over the queue."""

    disruptive: int
    in_place: int
    control_plane: bool  # whether a control-plane node may be disrupted

    def may_fit(self, disruption: str) -> bool:
        """Answer from the plan alone, which is cheap. A plan without disruption may still turn into a quarantine."""
        return self.disruptive > 0 or (self.in_place > 0 and disruption == "none")

    def fits(self, slot: Slot) -> bool:
        if slot.control_plane and not self.control_plane:
            return False
        free = self.disruptive if slot.disruptive else self.in_place
        return free > 0

    def take(self, slot: Slot) -> None:
        if slot.disruptive:
            self.disruptive -= 1
        else:
            self.in_place -= 1
        if slot.control_plane:
            self.control_plane = False


def _room(ledger: Ledger, context: Context) -> _Room:
    """Count the free places. A node that the GPU Operator has cordoned uses one too."""
    policy, census = context.policy, context.census
    disrupted = {slot.node for slot in ledger.slots if slot.disruptive} | census.upgrading
    in_place = [slot for slot in ledger.slots if not slot.disruptive]
    repairing_control_plane = any(slot.control_plane for slot in ledger.slots)
    upgrading_control_plane = any(name in census.control_plane for name in census.upgrading)
    return _Room(
        disruptive=policy.budget(census.gpu_nodes) - len(disrupted),
        in_place=policy.max_in_place - len(in_place),
        control_plane=not (repairing_control_plane or upgrading_control_plane),
    )


def _with_admissions(
    ledger: Ledger, queued: Iterable[Repair], case_of: Callable[[str], Case], context: Context
) -> Ledger:
    """Give the free places to the queued repairs that may begin."""
    slots, last_ticket, room = list(ledger.slots), ledger.last_ticket, _room(ledger, context)
    admitted_nodes = {slot.node for slot in slots}
    for repair in sorted(queued, key=lambda repair: (repair.created, repair.name)):
        plan = repair.report.plan
        if repair.node in admitted_nodes or plan is None or not room.may_fit(plan.disruption):
            continue
        case = case_of(repair.node)
        if case.node is None or case.current is not repair or repair.status.held:
            continue
        attempt = triage(repair, case, context)
        if not isinstance(attempt, Attempt) or blocker(attempt, repair, case.node, context):
            continue
        slot = _slot(max(last_ticket, case.node.ticket) + 1, repair, attempt, case.node)
        if room.fits(slot):
            room.take(slot)
            slots.append(slot)
            last_ticket = slot.ticket
    return replace(ledger, slots=tuple(slots), last_ticket=last_ticket)


def _slot(ticket: int, repair: Repair, attempt: Attempt, node: Node | None) -> Slot:
    control_plane = attempt.disruptive and node is not None and node.control_plane
    return Slot(ticket, repair.name, repair.uid, repair.node, repair.status.round, attempt.disruptive, control_plane)
