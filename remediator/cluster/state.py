"""The controller's view of the cluster, which four informers keep and which is indexed by node."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from remediator.cluster import fleet, gpurepair, names, nodes
from remediator.cluster.api import NODES, Api, repairs_path
from remediator.cluster.decide.incident import number
from remediator.cluster.decide.view import Case, Census
from remediator.cluster.fleet import Fleet, Slot
from remediator.cluster.gpurepair import JOBS, RETRY, WORKING, Phase, Repair
from remediator.cluster.informer import Informer
from remediator.cluster.nodes import KuredLock, Node

_WATCH_SECONDS = 60
_LONGEST_PAUSE = 3


class _Doubt(NamedTuple):
    """An object that may be gone, or may only be missing from our copy or late in it."""

    kind: str  # "node", "repair" or "fleet"
    name: str
    repair_uid: str  # the repair for which it matters


class State:
    """The watched objects. It calls `touched(node)` for each node that may need a new decision."""

    def __init__(self, api: Api, namespace: str, kured: str, touched: Callable[[str], None]) -> None:
        self.namespace = namespace
        self.config_maps_path = f"/api/v1/namespaces/{namespace}/configmaps"
        self.nodes = Informer(api, NODES, nodes.parse_node, self._node_changed)
        self.repairs = Informer(api, repairs_path(namespace), gpurepair.parse, self._repair_changed)
        self.fleets = Informer(api, self.config_maps_path, fleet.parse, self._fleet_changed, _named(names.FLEET))
        self.kured = Informer(
            api, "/apis/apps/v1/daemonsets", nodes.parse_kured, self._kured_changed, _named(kured), "uid"
        )
        self.queued: dict[str, Repair] = {}
        self.faulty: dict[str, Repair] = {}  # the repairs that keep new work off their nodes
        self.occupying: dict[str, Repair] = {}  # those that count against the budget
        self.timed: dict[str, Repair] = {}  # those that may need a look although no watch has reported anything
        self.given_up: set[str] = set()  # the nodes that have the condition
        self.queue_changed = asyncio.Event()
        self._informers: list[Informer[Any]] = [self.nodes, self.repairs, self.fleets]
        if kured:
            self._informers.append(self.kured)
        self._by_node: dict[str, dict[str, Repair]] = defaultdict(dict)
        self._touched = touched
        self._census, self._census_is_old = Census(), True

    async def follow(self) -> None:
        await asyncio.gather(*(informer.follow(_WATCH_SECONDS, _LONGEST_PAUSE) for informer in self._informers))

    @property
    def connected(self) -> bool:
        return all(informer.connected for informer in self._informers)

    @property
    def fleet(self) -> Fleet | None:
        return self.fleets.items.get(names.FLEET)

    @property
    def slots(self) -> Sequence[Slot]:
        return self.fleet.ledger.slots if self.fleet else ()

    @property
    def fences(self) -> Mapping[str, int]:
        return self.fleet.ledger.fences if self.fleet else {}

    @property
    def census(self) -> Census:
        return self._census

    def take_census(self) -> None:
        """Count the nodes again if one has changed. This visits every node, so it is not done at each change."""
        if self._census_is_old:
            self._census, self._census_is_old = Census.of(self.nodes.items.values()), False

    def involved(self) -> set[str]:
        """Return the nodes about which there may be anything to decide."""
        marked = (node.name for node in self.nodes.items.values() if _is_marked(node))
        return {*self._by_node, *marked, *(slot.node for slot in self.slots), *self.fences}

    def case(self, name: str) -> Case:
        repairs = sorted(self._by_node.get(name, {}).values(), key=lambda repair: (repair.created, number(repair)))
        return Case(name, self.nodes.items.get(name), repairs)

    async def confirm_absences(self, node_names: Callable[[], Iterable[str]]) -> None:
        """Ask the API server about each object that another one names and that our copy lacks.

        One informer may lag behind another, so a missing object may only be late. This does not wait after its last
        check, so the caller can decide on the copy at once.
        """
        asked: set[_Doubt] = set()
        while doubts := self._doubts(set(node_names())) - asked:
            await asyncio.gather(*map(self._resolve, sorted(doubts)))
            asked |= doubts

    def in_the_ledger(self) -> list[str]:
        """Return the nodes whose place in the ledger may hang on an object that our copy lacks."""
        gone = (name for name in self.fences if name not in self.nodes.items)
        return [*(slot.node for slot in self.slots), *(repair.node for repair in self.occupying.values()), *gone]

    async def catch_up(self, name: str) -> None:
        """Read the ledger and a node's live repairs afresh, and look for a repair that our copy does not have yet."""
        repairs = self.case(name).repairs
        live = [repair.name for repair in repairs if repair.is_open or repair.status.held or repair.status.faults]
        await asyncio.gather(self.fleets.refresh(names.FLEET), *map(self.repairs.refresh, live))
        while self.case(name).current is None:
            following = f"{gpurepair.node_label(name)}-{max(map(number, self.case(name).repairs), default=0) + 1}"
            await self.repairs.refresh(following)
            if following not in self._by_node.get(name, {}):
                break

    async def _resolve(self, doubt: _Doubt) -> None:
        informers: dict[str, Informer[Any]] = {"node": self.nodes, "repair": self.repairs, "fleet": self.fleets}
        await informers[doubt.kind].refresh(doubt.name)

    def _doubts(self, node_names: set[str]) -> set[_Doubt]:
        """Return the objects that these nodes' slots, holds and repairs name, and that our copy lacks."""
        doubts = set()
        slots = self.fleet.slots_by_node if self.fleet else {}
        claims = [(name, slots[name].repair, slots[name].uid) for name in node_names if name in slots]
        placed = {uid for _, _, uid in claims}
        for name in node_names:
            node = self.nodes.items.get(name)
            if node is None and name in self.fences:
                doubts.add(_Doubt("node", name, ""))
            if node and node.hold and node.hold.repair:
                claims.append((name, node.hold.repair, node.hold.uid))
            for repair in self._by_node.get(name, {}).values():
                replaced = node and repair.status.held and repair.status.node_uid != node.uid
                replaced = replaced or (node and repair.is_open and repair.status.machine not in ("", node.machine))
                missing = node is None and (repair.is_open or repair.status.held)
                if replaced or missing:
                    doubts.add(_Doubt("node", name, repair.uid))
                if repair.occupies and repair.uid not in placed:
                    doubts |= {_Doubt("repair", repair.name, repair.uid), _Doubt("fleet", names.FLEET, repair.uid)}
        for name, repair_name, uid in claims:
            known = self.repairs.items.get(repair_name)
            if known is None or known.uid != uid:
                doubts.add(_Doubt("repair", repair_name, uid))
            if name not in self.nodes.items:
                doubts.add(_Doubt("node", name, uid))
        return doubts

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node
        if new and new.given_up:
            self.given_up.add(node.name)
        else:
            self.given_up.discard(node.name)
        self._census_is_old = True
        self.queue_changed.set()
        if node.name in self._by_node or node.name in self.fences or _is_marked(node):
            self._touched(node.name)

    def _repair_changed(self, old: Repair | None, new: Repair | None) -> None:
        if old:
            for index in (self.queued, self.faulty, self.occupying, self.timed):
                index.pop(old.name, None)
            del self._by_node[old.node][old.name]
            if not self._by_node[old.node]:
                del self._by_node[old.node]
            self._touched(old.node)
        if new:
            self._by_node[new.node][new.name] = new
            if new.status.phase == Phase.QUEUED and new.status.reason != JOBS:
                self.queued[new.name] = new
            if new.status.faults:
                self.faulty[new.name] = new
            if new.occupies:
                self.occupying[new.name] = new
            if _is_timed(new):
                self.timed[new.name] = new
            self._touched(new.node)
        if old is None or new is None or old.status != new.status or new.status.phase == Phase.QUEUED:
            self.queue_changed.set()

    def _fleet_changed(self, old: Fleet | None, new: Fleet | None) -> None:
        self.queue_changed.set()
        before = set(old.ledger.slots if old else ())
        after = set(new.ledger.slots if new else ())
        fences = (old.ledger.fences if old else {}).items() ^ (new.ledger.fences if new else {}).items()
        entries = set(old.ledger.hand_overs if old else ()) ^ set(new.ledger.hand_overs if new else ())
        changed = {slot.node for slot in before ^ after} | {entry.node for entry in entries}
        for name in sorted({*changed, *(name for name, _ in fences)}):
            self._touched(name)

    def _kured_changed(self, _old: KuredLock | None, _new: KuredLock | None) -> None:
        self.queue_changed.set()


def _is_timed(repair: Repair) -> bool:
    """Return False for the repairs that a large fleet has by the thousand: those that are queued, or have ended."""
    status = repair.status
    waits_for_the_fence = bool(status.faults) and not status.fence
    return status.phase in (Phase.PENDING, *WORKING) or status.reason in (JOBS, RETRY) or waits_for_the_fence


def _is_marked(node: Node) -> bool:
    return bool(node.hold or node.condition or node.fenced or node.paused or node.given_up or node.handed_over)


def _named(name: str) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={name}"}
