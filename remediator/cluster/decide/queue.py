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

A slot whose repair has ended is dropped only when the Node shows the number after its ticket, which the patch that
lets it go records. (Tickets rise by two, so that number is nobody's.) It proves both that the cordon is gone and that
none can follow. A stale view can therefore keep a slot too long, but never drops one too soon.

The ledger also counts failures, once for each slot, so that stopping the fleet is ordered with the admissions. And it
holds the places under the fence's cap (`fence`), which are given out even while the fleet is paused.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from remediator.cluster.decide import fence, hold, impact
from remediator.cluster.decide.blockers import blocker
from remediator.cluster.decide.triage import triage
from remediator.cluster.decide.view import Case, Context, SetLedger
from remediator.cluster.fleet import Ledger, Slot
from remediator.cluster.gpurepair import (
    NODE_LOST,
    NOT_ALLOCATABLE,
    NOT_VERIFIED,
    QUARANTINED,
    TEST_FAILED,
    Attempt,
    Phase,
    Repair,
)
from remediator.cluster.nodes import Node


def admit(
    queued: Iterable[Repair],
    case_of: Callable[[str], Case],
    context: Context,
    faulty: Iterable[Repair] = (),
    occupying: Iterable[Repair] = (),
) -> SetLedger | None:
    """Return the next change to the ledger, if any.

    `faulty` are the repairs that have `status.faults`, and `occupying` those that count against the budget.
    """
    fleet = context.fleet
    ledger = fence.places(fleet.ledger, faulty, case_of, context)
    if ledger.stopped and not fleet.paused:  # A person has resumed the fleet.
        ledger = replace(ledger, stopped=False, failures=())
    ledger = _with_missing(_without_finished(ledger, case_of), occupying, case_of)
    if len(ledger.failures) >= context.policy.stop_after_failures and not ledger.stopped:
        reason = f"repairs failed on {len(ledger.failures)} nodes in a row ({', '.join(ledger.failures[:5])})"
        return SetLedger(fleet, replace(ledger, stopped=True), "" if fleet.paused else reason)
    if not fleet.paused:
        ledger = _with_admissions(ledger, queued, case_of, context)
    return SetLedger(fleet, ledger) if ledger != fleet.ledger else None


def rebuilt(cases: Iterable[Case], remains: Ledger | None = None) -> Ledger:
    """Build a ledger from the Nodes and their repairs, and from what `remains` of one that somebody has edited."""
    cases, ledger = list(cases), replace(remains or Ledger(), version=Ledger().version)
    slots, last_ticket = {slot.node: slot for slot in ledger.slots}, ledger.last_ticket
    for case in cases:
        tickets = [repair.status.ticket for repair in case.repairs]
        if case.node:
            tickets.append(case.node.ticket)
        last_ticket = max([last_ticket, *tickets])
        if slot := _slot_in_use(case):
            known = slots.get(case.name)
            counted = known.counted if known and known.ticket == slot.ticket else slot.counted
            slots[case.name] = replace(slot, counted=counted)
    return fence.mended(replace(ledger, last_ticket=last_ticket, slots=tuple(slots.values())), cases)


def _slot_in_use(case: Case) -> Slot | None:
    """Return the slot that a node's repair, or failing that its hold, shows that it must have."""
    node = case.node
    if repair := next((repair for repair in case.repairs if repair.occupies), None):
        attempt = repair.attempt
        if not attempt.disruptive and (repair.has_failed_disruptively or not repair.status.attempts):
            attempt = replace(attempt, disruption="drain")
        return replace(_slot(repair.status.ticket, repair, attempt, node), counted=not repair.is_open)
    if node and node.hold and node.hold.cordon:
        owner = case.repair(node.hold.uid)
        if owner is None or not owner.status.held:
            return Slot(
                node.ticket, node.hold.repair, node.hold.uid, node.name, 0, True, node.control_plane, bool(owner)
            )
    return None


def _with_missing(ledger: Ledger, occupying: Iterable[Repair], case_of: Callable[[str], Case]) -> Ledger:
    """Add a slot for each repair that is under way without one, as after an old copy of the ledger was put back."""
    placed = {slot.node for slot in ledger.slots}
    for repair in occupying:
        if repair.node in placed:
            continue
        case = case_of(repair.node)
        if repair.status.phase == Phase.DRAINING and not (case.node and hold.is_marked(case.node, repair)):
            continue  # It has done nothing yet, and goes back to the queue.
        if slot := _slot_in_use(case):
            placed.add(slot.node)
            ledger = replace(ledger, slots=(*ledger.slots, slot), last_ticket=max(ledger.last_ticket, slot.ticket))
    return ledger


def _without_finished(ledger: Ledger, case_of: Callable[[str], Case]) -> Ledger:
    """Count the outcome of each attempt that has ended, and drop the slots that are no longer needed."""
    kept, failures = [], ledger.failures
    for slot in ledger.slots:
        case = case_of(slot.node)
        repair = case.repair(slot.uid)
        if repair and repair.status.ticket != slot.ticket:
            may_still_begin = repair.is_open and repair.status.round <= slot.round
            if may_still_begin or repair.occupies or (case.node and case.node.ticket == slot.ticket):
                kept.append(slot)
            continue
        if repair and not slot.counted and not _is_under_way(repair):
            failures = _failures_after(repair, failures, case_of)
            slot = replace(slot, counted=True)
        if _keeps_its_slot(repair, case.node, slot):
            kept.append(slot)
    return replace(ledger, slots=tuple(kept), failures=failures)


def _is_under_way(repair: Repair) -> bool:
    return (repair.is_open and repair.status.held) or repair.attempt.outcome == "running"


def _keeps_its_slot(repair: Repair | None, node: Node | None, slot: Slot) -> bool:
    """Return whether a node still counts against the budget."""
    if repair and (repair.status.held or repair.occupies):
        return repair.occupies
    return not hold.is_let_go(node, slot)


def _failures_after(repair: Repair, failures: tuple[str, ...], case_of: Callable[[str], Case]) -> tuple[str, ...]:
    """Return the nodes that have failed in a row, now that this repair's attempt has ended.

    Only a repair that ran and failed counts. A blocked drain, a silent agent or a quarantine says nothing about
    whether repairs work, and so neither counts nor resets the list.

    A successful repair resets the list. If a failed repair left a node broken, only a successful disruptive repair
    removes that node from the list, because a new CDI spec is no proof that reboots are safe again.
    """
    attempt = repair.attempt
    not_back = repair.status.reason in (NODE_LOST, NOT_ALLOCATABLE, NOT_VERIFIED, TEST_FAILED)
    if not_back or attempt.outcome == "failed" or repair.has_failed_disruptively:
        return failures if repair.node in failures else (*failures, repair.node)
    if attempt.outcome != "succeeded" or attempt.quarantines:
        return failures
    if attempt.disruptive:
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
    """Give the free places to the queued repairs that may begin. A blocked one is passed over."""
    slots, last_ticket, room = list(ledger.slots), ledger.last_ticket, _room(ledger, context)
    admitted_nodes = {slot.node for slot in slots}
    for repair in sorted(queued, key=_turn) if room.may_fit("none") else ():
        plan = repair.report.plan
        if repair.node in admitted_nodes or plan is None or not room.may_fit(plan.disruption):
            continue
        case = case_of(repair.node)
        if case.node is None or case.current is not repair or repair.status.held:
            continue
        attempt = triage(repair, case, context)
        if not isinstance(attempt, Attempt) or blocker(attempt, repair, case.node, context):
            continue
        slot = _slot(max(last_ticket, case.node.ticket, repair.status.ticket) + 2, repair, attempt, case.node)
        if room.fits(slot):
            room.take(slot)
            slots.append(slot)
            last_ticket = slot.ticket
    return replace(ledger, slots=tuple(slots), last_ticket=last_ticket)


def _turn(repair: Repair) -> tuple[bool, bool, datetime, str]:
    """Urgent repairs go first, then those that would evict nothing, and among equals the oldest."""
    drain = repair.status.drain
    return not impact.is_urgent(repair.report.plan), bool(drain and drain.pods), repair.created, repair.name


def _slot(ticket: int, repair: Repair, attempt: Attempt, node: Node | None) -> Slot:
    control_plane = attempt.disruptive and node is not None and node.control_plane
    return Slot(ticket, repair.name, repair.uid, repair.node, repair.status.round, attempt.disruptive, control_plane)
