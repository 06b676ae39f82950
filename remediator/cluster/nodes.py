"""The little that the controller keeps of Nodes and Pods, so that a large fleet fits in a small process."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from remediator.cluster import codec, handover_marks, names
from remediator.cluster.codec import Json, Stored
from remediator.cluster.gpurepair import switched_on
from remediator.cluster.handover_marks import HandedOver

AUTOSCALER_ANNOTATIONS = ("karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled")
OPERATOR_LABEL_PREFIX = "nvidia.com/gpu.deploy."
OUR_PAUSE = "paused-for-gpu-repair"

_CONTROL_PLANE_LABELS = {
    *(f"node-role.kubernetes.io/{role}" for role in ("control-plane", "master", "etcd")),
    "node.kubernetes.io/microk8s-controlplane",
}
_UPGRADE_LABEL = "nvidia.com/gpu-driver-upgrade-state"
_OPERATOR_APPS = {"nvidia-operator-validator": "validator", "nvidia-container-toolkit-daemonset": "toolkit"}
_KURED_REBOOTING = "weave.works/kured-reboot-in-progress"
_KURED_LOCK = "weave.works/kured-node-lock"
_DO_NOT_DISRUPT = (names.DO_NOT_DISRUPT, "karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict")
_LONGEST_LOG = 4096
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


@dataclass(frozen=True, slots=True)
class Hold(Stored):
    """What a repair has changed on a node. It is written in the same patch as the changes, so none is forgotten."""

    repair: str = ""
    uid: str = ""
    cordon: Literal["", "ours", "theirs", "lifted"] = ""  # lifted: somebody has uncordoned the node since
    annotations: tuple[str, ...] = ()
    paused: bool = False
    version: int = 1
    ticket: int = 0
    abandoned: datetime | None = None  # since when its GpuRepair is gone without having let go


@dataclass(frozen=True, slots=True)
class Condition:
    holds: bool
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str
    version: int = field(compare=False)  # a heartbeat changes nothing else
    ready: bool = True
    unschedulable: bool = False
    taints: frozenset[str] = frozenset()
    control_plane: bool = False
    has_gpus: bool = True
    gpu_capacity: int = 0
    gpu_allocatable: int = 0
    opted_out: bool = False
    upgrade: str = ""  # the GPU Operator's state, unless it is idle
    kured: bool = False
    operator_labels: Mapping[str, str] = field(default_factory=dict)
    annotations: frozenset[str] = frozenset()  # which of AUTOSCALER_ANNOTATIONS it has
    hold: Hold | None = None
    ticket: int = 0
    condition: Condition | None = None
    machine: str = ""  # the kubelet's system UUID or machine ID
    paused: bool = False  # it has our label that pauses GPU clients
    fenced: bool = False
    fence_ticket: int = 0  # that of the last place under the fence's cap that it gave back
    other_taints: tuple[Json, ...] = field(default=(), compare=False)  # whole, since a patch replaces the list
    given_up: Condition | None = None
    given_up_since: datetime | None = None
    handed_over: HandedOver | None = None
    condition_types: frozenset[str] = frozenset()

    @property
    def cordoned_by_others(self) -> bool:
        return self.unschedulable and not (self.hold and self.hold.cordon == "ours")


@dataclass(frozen=True, slots=True)
class PodEnd:
    """How a validation pod has ended."""

    succeeded: bool = False
    refused: bool = False  # the kubelet did not admit it
    cause: str = ""  # Kubernetes' word for it, which is Error if a program exited with `code`
    code: int = 0
    container: str = ""
    log: str = ""


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    uses_gpu: bool = False
    stays: bool = False  # a drain leaves it: finished, mirrored, a DaemonSet's, or the controller itself
    device_plugin: bool = False
    job: bool = False
    bare: bool = False
    local_data: bool = False
    ready: bool = True
    terminating: bool = False
    refusal: str = ""  # what the API server last said to its eviction
    do_not_disrupt: bool = False
    owner: str = ""  # its controller's kind and name
    has_claims: bool = False
    deploy_labels: frozenset[str] = frozenset()  # the GPU Operator's node labels that it selects
    component: str = ""  # "validator", "toolkit" or "driver", if it is that pod of the GPU Operator
    end: PodEnd | None = None  # only of a validation pod
    waiting: str = ""  # why a validation pod has not started

    @property
    def is_spared(self) -> bool:
        """Return whether a deferrable repair waits for it: it would not be restarted, or has asked not to be."""
        return (self.job or self.bare or self.do_not_disrupt) and not self.terminating

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class KuredLock:
    version: int = field(compare=False)
    expiries: tuple[datetime | None, ...] = ()  # one for each holder; None is never


def parse_node(item: Json) -> Node:
    metadata, spec, status = item["metadata"], item.get("spec") or {}, item.get("status") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    given_up = conditions.get(names.GIVEN_UP)
    capacity = status.get("capacity") or {}
    operator = {key: value for key, value in labels.items() if key.startswith(OPERATOR_LABEL_PREFIX)}
    upgrade = labels.get(_UPGRADE_LABEL, "")
    paused = [value for value in operator.values() if value.startswith("paused-") and value != OUR_PAUSE]
    if upgrade in ("", "upgrade-done"):
        upgrade = min(paused, default="")
    hold = _hold(annotations[names.HOLD]) if names.HOLD in annotations else None
    taints = spec.get("taints") or ()
    other_taints = tuple(taint for taint in taints if not _is_fence(taint))
    identity = status.get("nodeInfo") or {}
    return Node(
        name=metadata["name"],
        uid=metadata["uid"],
        version=int(metadata["resourceVersion"]),
        ready=conditions.get("Ready", {}).get("status") == "True",
        unschedulable=spec.get("unschedulable", False),
        taints=frozenset(
            f"{taint['key']}={taint.get('value', '')}"
            for taint in other_taints
            if taint["effect"] != "PreferNoSchedule" and not taint["key"].startswith("node.kubernetes.io/")
        ),
        control_plane=not _CONTROL_PLANE_LABELS.isdisjoint(labels),
        has_gpus=any(map(_is_gpu, capacity)) or labels.get("nvidia.com/gpu.present") == "true",
        gpu_capacity=_gpus(capacity),
        gpu_allocatable=_gpus(status.get("allocatable") or {}),
        opted_out=not switched_on(labels.get(names.REMEDIATE_LABEL, "true")),
        upgrade=upgrade,
        kured=_KURED_REBOOTING in annotations,
        operator_labels=operator,
        annotations=frozenset(key for key in AUTOSCALER_ANNOTATIONS if key in annotations),
        hold=hold,
        ticket=hold.ticket if hold and hold.ticket else _ticket(annotations.get(names.TICKET, "")),
        condition=_condition(conditions.get(names.CONDITION)),
        given_up=_condition(given_up),
        given_up_since=_true_since(given_up),
        handed_over=handover_marks.parse(annotations[names.HANDED_OVER]) if names.HANDED_OVER in annotations else None,
        condition_types=_shared(frozenset(conditions)),
        machine=identity.get("systemUUID") or identity.get("machineID", ""),
        paused=names.PAUSE_LABEL in labels,
        fenced=len(other_taints) < len(taints),
        fence_ticket=_ticket(annotations.get(names.FENCE_TICKET, "")),
        other_taints=other_taints,
    )


def parse_pod(item: Json) -> Pod:
    metadata, spec, status = item["metadata"], item["spec"], item.get("status") or {}
    containers = [*spec["containers"], *spec.get("initContainers", ())]
    volumes = spec.get("volumes") or ()
    controller = next((each for each in metadata.get("ownerReferences", ()) if each.get("controller")), None)
    owner = controller["kind"] if controller else ""
    validates = names.VALIDATES_LABEL in metadata.get("labels", ())
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        uses_gpu=any(_gpus(container.get("resources", {}).get("limits", {})) for container in containers)
        or bool(spec.get("resourceClaims"))
        or spec.get("runtimeClassName", "").startswith("nvidia"),
        stays=owner == "DaemonSet"
        or status.get("phase") in ("Succeeded", "Failed")
        or "kubernetes.io/config.mirror" in metadata.get("annotations", ())
        or names.CONTROLLER_LABEL in metadata.get("labels", ()),
        device_plugin=owner == "DaemonSet" and _is_gpu_plugin(metadata["name"], containers, volumes),
        job=spec.get("restartPolicy", "Always") != "Always",
        bare=not owner,
        local_data=any("emptyDir" in volume and volume["emptyDir"].get("medium") != "Memory" for volume in volumes),
        ready=any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions") or ()),
        terminating="deletionTimestamp" in metadata,
        has_claims=bool(spec.get("resourceClaims")),
        deploy_labels=frozenset(key for key in spec.get("nodeSelector") or () if key.startswith(OPERATOR_LABEL_PREFIX)),
        component=_component(metadata.get("labels") or {}) if owner == "DaemonSet" else "",
        do_not_disrupt=_asks_not_to_be_disrupted(metadata.get("annotations") or {}),
        owner=f"{owner}/{controller.get('name', '')}" if controller else "",
        end=_end(status) if validates and "deletionTimestamp" not in metadata else None,
        waiting=_waiting(status) if validates else "",
    )


def parse_kured(item: Json) -> KuredLock:
    """Read kured's lock from its DaemonSet. It has one holder or a list, and counts as held if it is unreadable."""
    version = int(item["metadata"]["resourceVersion"])
    text = (item["metadata"].get("annotations") or {}).get(_KURED_LOCK)
    if not text:
        return KuredLock(version)
    try:
        lock = json.loads(text)
        holders = lock.get("locks") or () if "maxOwners" in lock else [lock]
        return KuredLock(version, tuple(_expiry(holder) for holder in holders))
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return KuredLock(version, (None,))


def _end(status: Json) -> PodEnd | None:
    """Return how a pod has ended by itself. A program may exit with 0 when it is told to stop, which proves nothing."""
    if status.get("phase") not in ("Succeeded", "Failed"):
        return None
    if cause := status.get("reason"):  # The kubelet has ended it, or never began it.
        refused = cause not in ("DeadlineExceeded", "Evicted", "Terminated")
        return PodEnd(refused=refused, cause=cause, log=status.get("message", "")[-_LONGEST_LOG:])
    for name, state in _container_states(status, "terminated"):
        if state.get("exitCode"):
            log = state.get("message", "")[-_LONGEST_LOG:]
            return PodEnd(cause=state.get("reason", "Error"), code=state["exitCode"], container=name, log=log)
    return PodEnd(succeeded=status["phase"] == "Succeeded", cause=status["phase"])


def _waiting(status: Json) -> str:
    causes = (f"{each.get('reason', '')} {each.get('message', '')}" for _, each in _container_states(status, "waiting"))
    return next(causes, "").strip()[:_LONGEST_LOG]


def _container_states(status: Json, kind: str) -> list[tuple[str, Json]]:
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    return [(each["name"], each["state"][kind]) for each in containers if kind in each.get("state", ())]


def _is_fence(taint: Json) -> bool:
    return bool(taint["key"] == names.FENCE and taint["effect"] == "NoSchedule")


def _ticket(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 16 else 0


def _asks_not_to_be_disrupted(annotations: Mapping[str, str]) -> bool:
    unsafe = not switched_on(annotations.get(_SAFE_TO_EVICT, "true"))
    return unsafe or any(switched_on(annotations.get(key)) for key in _DO_NOT_DISRUPT)


def _condition(stored: Json | None) -> Condition | None:
    if stored is None:
        return None
    return Condition(stored["status"] == "True", stored.get("reason", ""), stored.get("message", ""))


def _true_since(stored: Json | None) -> datetime | None:
    if stored is None or stored["status"] != "True" or not stored.get("lastTransitionTime"):
        return None
    return datetime.fromisoformat(stored["lastTransitionTime"])


@functools.lru_cache(maxsize=64)
def _shared(types: frozenset[str]) -> frozenset[str]:
    """Return one copy of a set that nearly every node has."""
    return types


def _component(labels: Mapping[str, str]) -> str:
    app = labels.get("app", "")
    if labels.get("app.kubernetes.io/component") == "nvidia-driver" or app.startswith("nvidia-driver-daemonset"):
        return "driver"
    return _OPERATOR_APPS.get(app, "")


def _is_gpu_plugin(name: str, containers: list[Json], volumes: Sequence[Json]) -> bool:
    """Recognise the GPU device plugin by its use of the kubelet's socket, leaving out NVIDIA's network plugins."""
    paths = (volume.get("hostPath", {}).get("path", "").rstrip("/") for volume in volumes)
    words = " ".join([name, *(container.get("image", "") for container in containers)])
    ours = "nvidia" in words and not any(network in words for network in ("rdma", "sriov", "mellanox"))
    return ours and any(path.endswith("/device-plugins") for path in paths)


def _expiry(holder: Json) -> datetime | None:
    if not holder.get("TTL"):
        return None
    return datetime.fromisoformat(holder["created"]).astimezone() + timedelta(microseconds=holder["TTL"] / 1000)


def _hold(text: str) -> Hold:
    """Read the hold annotation. An unreadable one claims nothing, and is written anew from its GpuRepair."""
    try:
        return codec.load(Hold, json.loads(text))
    except (ValueError, RecursionError):
        return Hold()


def _is_gpu(resource: str) -> bool:
    return resource.startswith("nvidia.com/")


def _gpus(resources: Mapping[str, str]) -> int:
    """Count the GPUs among some resources. A count that is not a plain number, such as `1k`, is taken as one."""
    return sum(int(count) if count.isdecimal() else 1 for name, count in resources.items() if _is_gpu(name))
