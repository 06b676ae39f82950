"""What a decision sees, and what it may ask for.

An object in a view may be out of date. One that is absent must really be gone: the caller asks the API server first.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from remediator.cluster.fleet import Fleet, Ledger, Slot
from remediator.cluster.gpurepair import Repair, Status
from remediator.cluster.handover_policy import HandOverPolicy
from remediator.cluster.nodes import Condition, Hold, KuredLock, Node, Pod
from remediator.cluster.policy import Policy

_TIME_TO_RECONNECT = timedelta(minutes=3)


@dataclass(frozen=True)
class Census:
    """What the other nodes mean for one."""

    gpu_nodes: int = 0
    control_plane: Mapping[str, bool] = field(default_factory=dict)  # whether each is ready
    upgrading: frozenset[str] = frozenset()  # cordoned for the GPU Operator
    kured: frozenset[str] = frozenset()  # cordoned by kured
    room: Mapping[frozenset[str], Sequence[str]] = field(default_factory=dict)  # nodes that take pods, by their taints
    nodes: int = 0

    @classmethod
    def of(cls, nodes: Iterable[Node]) -> "Census":
        nodes = list(nodes)
        room = defaultdict(list)
        for node in nodes:
            if node.ready and not node.unschedulable and not node.fenced:
                room[node.taints].append(node.name)
        cordoned = [node for node in nodes if node.cordoned_by_others]
        return cls(
            gpu_nodes=sum(node.has_gpus for node in nodes),
            control_plane={node.name: node.ready for node in nodes if node.control_plane},
            upgrading=frozenset(node.name for node in cordoned if node.upgrade not in ("", "upgrade-failed")),
            kured=frozenset(node.name for node in cordoned if node.kured),
            room=room,
            nodes=len(nodes),
        )

    def has_room_for(self, node: Node) -> bool:
        """Return whether another node would take this node's pods, which tolerate its taints."""
        return any(taints <= node.taints and others != [node.name] for taints, others in self.room.items())


@dataclass(frozen=True)
class Context:
    policy: Policy
    fleet: Fleet
    census: Census
    now: datetime
    listening_since: datetime  # when the controller last got through to the API server after a gap
    kured: Sequence[KuredLock] = ()

    def overdue(self, since: datetime, limit: timedelta) -> bool:
        """Return whether a deadline has passed. After an outage, agents first get time to report what they did."""
        return self.now >= since + limit and self.now >= self.listening_since + min(limit, _TIME_TO_RECONNECT)


def listening_since(before: datetime | None, lost: datetime, now: datetime) -> datetime:
    """Return `Context.listening_since` after an outage that began at `lost`.

    If the agents' time to report was still running, a short outage only interrupts it. Were it to begin again each
    time, an outage every few minutes would keep every deadline from passing.
    """
    outage = now - lost
    if before is None or outage >= _TIME_TO_RECONNECT or lost >= before + _TIME_TO_RECONNECT:
        return now
    return before + outage


@dataclass(frozen=True)
class Case:
    """A node with its repairs, the oldest first. `pods` is None unless they have just been listed."""

    name: str
    node: Node | None
    repairs: Sequence[Repair]
    pods: Sequence[Pod] | None = None

    @property
    def current(self) -> Repair | None:
        """Return the repair whose turn it is. Others are open only if somebody made them by hand."""
        held = (repair for repair in self.repairs if repair.status.held)
        return next(held, None) or next((repair for repair in self.repairs if repair.is_open), None)

    def repair(self, uid: str) -> Repair | None:
        return next((repair for repair in self.repairs if repair.uid == uid), None)

    def after(self, repair: Repair) -> Sequence[Repair]:
        """Return the repairs that came after this one."""
        return self.repairs[[each.uid for each in self.repairs].index(repair.uid) + 1 :]

    def is_this_machines(self, repair: Repair) -> bool:
        """Return False if the repair is known to be that of another machine, which had this node's name before."""
        machine = self.node.machine if self.node else ""
        return not machine or repair.status.machine in ("", machine)

    def slot(self, fleet: Fleet) -> Slot | None:
        return fleet.slots_by_node.get(self.name)


@dataclass(frozen=True)
class SetStatus:
    repair: Repair
    status: Status


@dataclass(frozen=True)
class SetMetadata:
    repair: Repair
    node_label: str
    finalizers: tuple[str, ...]
    plan_label: str = ""


@dataclass(frozen=True)
class Prune:
    repair: Repair


@dataclass(frozen=True)
class SetFence:
    node: Node
    fenced: bool
    ticket: int  # that of the last place given back


@dataclass(frozen=True)
class SetHold:
    """One patch. In `labels` and `annotations`, None removes."""

    node: Node
    hold: Hold | None
    ticket: int
    unschedulable: bool
    labels: Mapping[str, str | None]
    annotations: Mapping[str, str | None]
    fence: SetFence | None = None  # in the same patch, so that the node is never open between a taint and a cordon


@dataclass(frozen=True)
class SetCondition:
    node: Node
    condition: Condition


@dataclass(frozen=True)
class PutCondition:
    """A condition of a hand-over. None removes it."""

    node: Node
    type: str
    condition: Condition | None


@dataclass(frozen=True)
class HandOver:
    """Write the marks that this policy asks for. None takes the node's marks back."""

    node: Node
    policy: HandOverPolicy | None


@dataclass(frozen=True)
class Evict:
    pods: tuple[Pod, ...]
    repair: Repair | None = None  # on which the evictions are recorded


@dataclass(frozen=True)
class StartValidation:
    """Create the pod that the repair's status names, from this PodTemplate. It may run for `seconds`."""

    repair: Repair
    template: str
    seconds: int


@dataclass(frozen=True)
class SetLedger:
    fleet: Fleet
    ledger: Ledger
    stop: str = ""  # pause the fleet too, for this reason


NodeAction = (
    SetStatus
    | SetMetadata
    | Prune
    | SetHold
    | SetFence
    | SetCondition
    | PutCondition
    | HandOver
    | Evict
    | StartValidation
)
