"""The GpuRepair resource: one incident on one node. The chart's CRD describes each field for `kubectl explain`.

Intake writes `spec`, the controller `status`, the node's agent `status.agent`, and people the annotations.
"""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Literal

from exporter.checks.verdict import Disruption
from remediator.cluster import codec, names
from remediator.cluster.codec import Json, Stored

_LONGEST_LABEL = 63


class Phase(StrEnum):
    PENDING = "Pending"
    AWAITING_APPROVAL = "AwaitingApproval"
    QUEUED = "Queued"
    DRAINING = "Draining"
    REPAIRING = "Repairing"
    VERIFYING = "Verifying"
    SUCCEEDED = "Succeeded"
    NOT_NEEDED = "NotNeeded"
    REFUSED = "Refused"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


WAITING = frozenset({Phase.PENDING, Phase.AWAITING_APPROVAL, Phase.QUEUED})
WORKING = frozenset({Phase.DRAINING, Phase.REPAIRING, Phase.VERIFYING})
OPEN = WAITING | WORKING

# The reasons that code acts on. docs/remediator.md lists them all.
CANNOT_REPAIR = "CannotRepair"
DAMAGED = "Damaged"
DRAIN_BLOCKED = "DrainBlocked"
DRY_RUN = "DryRun"
OPTED_OUT = "OptedOut"
FENCE_ONLY = "FenceOnly"
JOBS = "Jobs"
NODE_DELETED = "NodeDeleted"
NODE_LOST = "NodeLost"
NOT_ALLOCATABLE = "NotAllocatable"
NOT_VERIFIED = "NotVerified"
QUARANTINED = "Quarantined"
REPAIR_FAILED = "RepairFailed"
RETRY = "Retry"
TEST_FAILED = "TestFailed"

# The values of `status.fence`
FENCED = "Fenced"
CORDONED = "Cordoned"
OVER_CAP = "OverCap"
ONLY_NODE = "OnlyNode"


@dataclass(frozen=True, slots=True)
class Finding(Stored):
    check: str = ""
    summary: str = ""
    evidence: tuple[str, ...] = ()
    impact: str = ""  # as in the catalogue; an agent of release 0.1.0 leaves it out


@dataclass(frozen=True, slots=True)
class PlanStatus(Stored):
    checks: tuple[str, ...] = ()  # what the agent was asked about
    findings: tuple[Finding, ...] = ()  # those of them that fail
    unknown: str = ""  # why some have no verdict
    refused: str = ""
    steps: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    repairs: tuple[str, ...] = ()
    disruption: Disruption = "none"
    hash: str = ""

    @property
    def reboots(self) -> bool:
        """Return whether the plan reboots in any way. A node is not trusted to call that a reboot."""
        return self.disruption == "reboot" or "reboot" in self.repairs

    @property
    def drains(self) -> bool:
        return self.disruption == "drain" or self.reboots


@dataclass(frozen=True, slots=True)
class StepStatus(Stored):
    summary: str = ""
    state: str = ""
    detail: str = ""


@dataclass(frozen=True, slots=True)
class RunStatus(Stored):
    """How far the agent's run is. `declined` means that nothing was done, since the plan had changed."""

    state: Literal["starting", "running", "rebooting", "succeeded", "failed", "cancelled", "declined"] = "starting"
    message: str = ""
    steps: tuple[StepStatus, ...] = ()
    gpu_test: str = ""  # required, passed, fault or unknown; "" if the run has no GPU test

    @property
    def is_open(self) -> bool:
        return self.state in ("starting", "running", "rebooting")


@dataclass(frozen=True, slots=True)
class AgentStatus(Stored):
    """What the agent reports in `status.agent`. It counts only in the round that it names."""

    round: int = 0
    plan: PlanStatus | None = None
    confirmed: bool = False  # the plan was made again after admission
    run: RunStatus | None = None
    acknowledged: bool = False  # a release has reached the node
    cleared: tuple[str, ...] = ()  # those of an ended repair's `faults` that have gone since; it counts in any round


@dataclass(frozen=True, slots=True)
class Attempt(Stored):
    """What was admitted, and what came of it. A `withdrawn` one never ran, and does not count towards the cap."""

    started: datetime
    plan_hash: str = ""
    checks: tuple[str, ...] = ()  # what the plan was made for
    faults: tuple[str, ...] = ()  # those of them that it counts against
    repairs: tuple[str, ...] = ()
    disruption: Disruption = "none"
    quarantine: str = ""  # if set, the plan is not run: the node is taken out of service, for this reason
    outcome: Literal["running", "succeeded", "failed", "cancelled", "withdrawn"] = "running"
    ended: datetime | None = None
    message: str = ""
    steps: tuple[StepStatus, ...] = ()
    urgent: bool = False  # it was admitted for a fault that has broken the running jobs
    gpu_test_seconds: int = 0  # the GPU test that must follow it; 0 for none

    @property
    def disruptive(self) -> bool:
        return self.disruption != "none" or self.quarantines

    @property
    def drains(self) -> bool:
        return self.disruption in ("drain", "reboot")

    @property
    def quarantines(self) -> bool:
        return "quarantine" in self.repairs

    @property
    def token(self) -> str:
        """Return the value that an approval must have."""
        return "quarantine" if self.quarantine else self.plan_hash

    @property
    def eviction_token(self) -> str:
        """Return the value of an approval that also lets it evict the jobs that it would otherwise wait for."""
        return f"{self.token}-evict"


@dataclass(frozen=True, slots=True)
class DrainPlan(Stored):
    """What a plan would cost the node's pods, when they were last listed. Each list is cut to 50."""

    plan_hash: str = ""
    pods: tuple[str, ...] = ()  # those that it would evict
    jobs: tuple[str, ...] = ()  # those that a deferrable repair waits for


@dataclass(frozen=True, slots=True)
class Eviction(Stored):
    pod: str = ""
    uid: str = ""
    owner: str = ""
    time: datetime | None = None


@dataclass(frozen=True, slots=True)
class Found(Stored):
    """Other people's marks on the node when it was admitted. They tell which marks are ours if the hold is lost."""

    cordoned: bool = False
    annotations: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Validation(Stored):
    """The user's pod that the node must pass after its repair."""

    pod: str = ""
    started: datetime | None = None
    pods: int = 0  # how many have been made, since the kubelet may refuse one
    result: str = ""  # passed, fault or unknown; "" unless it has ended by itself
    log: str = ""  # the end of a failed pod's log, or why there is no pod


@dataclass(frozen=True, slots=True)
class Status(Stored):
    phase: Phase = Phase.PENDING
    reason: str = ""
    message: str = ""
    since: datetime | None = None
    round: int = 1  # rises whenever a new diagnosis is wanted
    ticket: int = 0
    held: bool = False  # the node is ours: under repair, or kept out of service
    cancelling: bool = False
    released: bool = False
    node_uid: str = ""
    gpus: int = 0  # how many must be allocatable before the node goes back
    device_plugins: tuple[str, ...] = ()  # the UIDs of the pods that must be restarted by then
    attempts: tuple[Attempt, ...] = ()
    machine: str = ""  # outlasts the Node, which can be deleted and made again
    faults: tuple[str, ...] = ()  # the confirmed faults for which new work is kept off, also after the repair's end
    fence: str = ""  # what has come of that, for people
    approval: str = ""  # the value that is asked for, where one approval may cover many nodes
    drain: DrainPlan | None = None
    evicted: tuple[Eviction, ...] = ()
    found: Found | None = None
    restarts: tuple[str, ...] = ()  # the UIDs of the pods whose restart is the repair
    validation: Validation | None = None


@dataclass(frozen=True, slots=True)
class Spec(Stored):
    node: str
    checks: tuple[str, ...] = ()
    alerts: tuple[str, ...] = ()  # each as its name and a digest that repeats share


@dataclass(frozen=True, slots=True)
class Repair:
    name: str
    uid: str
    version: int
    created: datetime
    spec: Spec
    status: Status = field(default_factory=Status)
    agent: AgentStatus = field(default_factory=AgentStatus)
    approval: str = ""
    cancel: bool = False
    release: bool = False
    deleting: bool = False
    node_label: str = ""
    finalizers: tuple[str, ...] = ()
    namespace: str = ""
    plan_label: str = ""

    @property
    def node(self) -> str:
        return self.spec.node

    @property
    def is_open(self) -> bool:
        return self.status.phase in OPEN

    @property
    def is_ending(self) -> bool:
        """Return whether a person has asked for the repair to end."""
        return self.cancel or self.release or self.deleting

    @property
    def since(self) -> datetime:
        return self.status.since or self.created

    @property
    def report(self) -> AgentStatus:
        """Return what the agent has reported in the current round."""
        return self.agent if self.agent.round == self.status.round else _SILENCE

    @property
    def attempt(self) -> Attempt:
        """Return the latest attempt. There is one in every working phase, unless somebody has edited the status."""
        return self.status.attempts[-1] if self.status.attempts else Attempt(self.created, outcome="withdrawn")

    @property
    def has_failed_disruptively(self) -> bool:
        """Return whether a disruptive attempt has failed, and no repair has succeeded since."""
        for attempt in reversed(self.status.attempts):
            if attempt.outcome == "succeeded" and not attempt.quarantines:
                return False
            if attempt.outcome == "failed" and attempt.disruptive:
                return True
        return False

    def command(self, annotation: str, value: str) -> str:
        """Return the command with which a person sets one of its annotations."""
        return f"kubectl -n {self.namespace} annotate gpurepair {self.name} --overwrite {annotation}={value}"

    @property
    def is_confirmed(self) -> bool:
        """Return whether the agent has looked again since the admission, and made the same plan."""
        plan = self.report.plan
        return self.report.confirmed and plan is not None and bool(plan.steps) and plan.hash == self.attempt.plan_hash

    @property
    def occupies(self) -> bool:
        """Return whether the node counts against the budget. A lost node does; one known to be broken does not."""
        if self.attempt.outcome == "running":  # This holds even if somebody has edited the phase.
            return True
        return self.status.held and (self.is_open or self.status.reason == NODE_LOST)


_SILENCE = AgentStatus()


def parse(item: Json) -> Repair:
    """Read a GpuRepair. Raises ValueError if a field has the wrong form."""
    metadata, status = item["metadata"], item.get("status") or {}
    annotations, labels = metadata.get("annotations") or {}, metadata.get("labels") or {}
    return Repair(
        name=metadata["name"],
        uid=metadata["uid"],
        version=int(metadata["resourceVersion"]),
        created=datetime.fromisoformat(metadata["creationTimestamp"]),
        spec=codec.load(Spec, item["spec"]),
        status=codec.load(Status, status),
        agent=codec.load(AgentStatus, status.get("agent") or {}),
        approval=annotations.get(names.APPROVE, "").strip().lower(),
        cancel=switched_on(annotations.get(names.CANCEL)),
        release=switched_on(annotations.get(names.RELEASE)),
        deleting="deletionTimestamp" in metadata,
        node_label=labels.get(names.NODE_LABEL, ""),
        finalizers=tuple(metadata.get("finalizers") or ()),
        namespace=metadata.get("namespace", ""),
        plan_label=labels.get(names.PLAN_LABEL, ""),
    )


def switched_on(value: str | None) -> bool:
    return value is not None and value.strip().lower() not in ("false", "no", "off", "0")


def node_label(node: str) -> str:
    """Return a node's name, shortened if it is too long for a label's value."""
    if len(node) <= _LONGEST_LABEL:
        return node
    return f"{node[:50].rstrip('.-')}-{hashlib.sha256(node.encode()).hexdigest()[:12]}"
