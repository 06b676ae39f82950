"""Makes and stops the pod that validates a node. The chart's admission policy lets it be only the template's copy."""

import copy
import logging

from remediator.cluster import names
from remediator.cluster.api import NODES, Api, ApiError
from remediator.cluster.codec import Json
from remediator.cluster.decide.view import StartValidation
from remediator.cluster.gpurepair import Repair, node_label

_log = logging.getLogger(__name__)

_GPU = "nvidia.com/"


async def start(api: Api, action: StartValidation) -> None:
    """Create the pod. Raises ApiError, with 409 if another controller was first."""
    repair = action.repair
    assert repair.status.validation
    base = f"/api/v1/namespaces/{repair.namespace}"
    template = (await api.call("GET", f"{base}/podtemplates/{action.template}"))["template"]
    offered = (await api.call("GET", f"{NODES}/{repair.node}"))["status"].get("allocatable") or {}
    spec = copy.deepcopy(template["spec"])
    _ask_for_the_gpus(spec, offered)
    # With a node's name, the pod passes the scheduler by, and with it the cordon. The kubelet keeps its deadline.
    spec |= {"nodeName": repair.node, "activeDeadlineSeconds": action.seconds}
    given = template.get("metadata") or {}
    owner = {"apiVersion": names.API_VERSION, "kind": names.KIND, "name": repair.name, "uid": repair.uid}
    metadata = {
        "name": repair.status.validation.pod,
        "labels": (given.get("labels") or {}) | {names.VALIDATES_LABEL: node_label(repair.node)},
        "annotations": given.get("annotations") or {},
        "ownerReferences": [owner | {"controller": True}],  # So the pod and its log go with the GpuRepair.
    }
    await api.call("POST", f"{base}/pods", {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    _log.info("started a validation pod", extra={"node": repair.node, "pod": metadata["name"]})


async def stop_if_running(api: Api, repair: Repair) -> None:
    """Evict the pod of a repair that has ended without its result. If that fails, the pod's own deadline ends it."""
    assert repair.status.validation
    name = repair.status.validation.pod
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    try:
        await api.call("POST", f"/api/v1/namespaces/{repair.namespace}/pods/{name}/eviction", eviction)
    except ApiError as error:
        if error.status != 404:
            _log.warning("cannot stop the validation pod", extra={"pod": name, "error": str(error)})


def _ask_for_the_gpus(spec: Json, offered: dict[str, str]) -> None:
    """Give the first container all of the node's GPUs, unless the template asks for some itself."""
    containers = [*spec["containers"], *spec.get("initContainers", ())]
    if any(name.startswith(_GPU) for each in containers for name in each.get("resources", {}).get("limits", ())):
        return
    gpus = {name: count for name, count in offered.items() if name.startswith(_GPU) and count != "0"}
    if not gpus:  # A pod without a GPU might pass, and would prove nothing.
        raise ApiError(422, f"the node offers no {_GPU}* resource")
    resources = containers[0].setdefault("resources", {})
    resources["limits"] = resources.get("limits", {}) | gpus
