"""Removes every mark that the controller has left in a cluster, when there is no controller to do it.

It works on the raw objects and needs no GpuRepair, so it also serves after the CRD or the namespace has gone.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from remediator.cluster import handover_marks, names, nodes
from remediator.cluster.api import NODES, STRATEGIC, Api, ApiError, repairs_path
from remediator.cluster.codec import Json
from remediator.errors import RefusedError

_ALL_REPAIRS = f"/apis/{names.API_VERSION}/gpurepairs"
_ANNOTATIONS = (names.HOLD, names.TICKET, names.FENCE_TICKET, names.HANDED_OVER)
_PAGE = "200"
_TRIES = 5


@dataclass
class Removal:
    """What is to be removed from one Node: a merge patch, the types of conditions, and both in words."""

    patch: Json = field(default_factory=dict)
    conditions: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)


async def run(api: Api, say: Callable[[str], None], *, dry_run: bool = False, keep_cordons: bool = False) -> int:
    """Clean the Nodes, then let the GpuRepairs go. Return how many objects had marks."""
    await _refuse_beside_a_controller(api, dry_run=dry_run)
    count = 0
    async for item in _listed(api, NODES):
        if words := removal(item, keep_cordon=keep_cordons).words:
            if not dry_run:
                await _clean_node(api, item["metadata"]["name"], keep_cordon=keep_cordons)
            say(f"node/{item['metadata']['name']}: {', '.join(words)}")
            count += 1
    async for item in _listed(api, _ALL_REPAIRS):
        metadata = item["metadata"]
        if names.FINALIZER in metadata.get("finalizers", ()):
            if not dry_run:
                await _remove_finalizer(api, f"{repairs_path(metadata['namespace'])}/{metadata['name']}")
            say(f"gpurepair/{metadata['name']} in {metadata['namespace']}: the finalizer")
            count += 1
    return count


def removal(item: Json, *, keep_cordon: bool = False) -> Removal:
    """Return what takes our marks off a Node. A cordon, a label or an annotation that was there first stays."""
    node, metadata, found = nodes.parse_node(item), item["metadata"], Removal()
    labels: dict[str, str | None] = {}
    annotations: dict[str, str | None] = {key: None for key in _ANNOTATIONS if key in metadata.get("annotations", ())}
    spec: Json = {}

    taints = item.get("spec", {}).get("taints") or []
    others = [taint for taint in taints if taint["key"] != names.FENCE]
    if others != taints:
        spec["taints"] = others or None
        found.words.append("the taint")
    if node.hold and node.hold.cordon == "ours" and node.unschedulable and not keep_cordon:
        spec["unschedulable"] = None
        found.words.append(f"the cordon of {node.hold.repair}")
    elif node.hold and not node.hold.uid and node.unschedulable:
        found.words.append("an unreadable hold (the cordon stays, since it may not be ours)")

    for key, value in metadata.get("labels", {}).items():
        if key == names.PAUSE_LABEL:
            labels[key] = None
        elif key.startswith(nodes.OPERATOR_LABEL_PREFIX) and value.startswith(nodes.OUR_PAUSE):
            labels[key] = value.removeprefix(nodes.OUR_PAUSE).removeprefix("_") or "true"  # The Operator's own stays.
    if labels:
        found.words.append("the pause of its GPU clients")
    if node.hold:
        annotations |= dict.fromkeys(node.annotations.intersection(node.hold.annotations))

    types = [names.CONDITION, names.GIVEN_UP]
    if node.handed_over:
        labels |= handover_marks.restored(node.handed_over.labels, metadata.get("labels", {}))
        annotations |= handover_marks.restored(node.handed_over.annotations, metadata.get("annotations", {}))
        types.append(node.handed_over.condition)
        found.words.append("the hand-over")
    if annotations:
        found.words.append("annotations")
    found.conditions = [each for each in types if each in node.condition_types]
    found.words += [f"the condition {each}" for each in found.conditions]
    if labels or annotations or spec:
        found.patch = {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}
    return found


async def _refuse_beside_a_controller(api: Api, *, dry_run: bool) -> None:
    pods = await api.call("GET", "/api/v1/pods", query={"labelSelector": f"{names.CONTROLLER_LABEL}=true"})
    running = [pod["metadata"] for pod in pods["items"] if pod.get("status", {}).get("phase") == "Running"]
    if running and not dry_run:
        raise RefusedError(
            f"The controller {running[0]['namespace']}/{running[0]['name']} still runs, and would put its marks back. "
            "Nothing was changed. Uninstall the chart or set remediator.enabled=false, and wait for that pod to go."
        )


async def _listed(api: Api, path: str) -> AsyncIterator[Json]:
    """Yield a collection's objects, a page at a time. A resource that no longer exists has none."""
    query = {"limit": _PAGE}
    while True:
        try:
            page = await api.call("GET", path, query=query)
        except ApiError as error:
            if error.status == 404:
                return
            raise
        for item in page["items"]:
            yield item
        if not page["metadata"].get("continue"):
            return
        query["continue"] = page["metadata"]["continue"]


async def _clean_node(api: Api, name: str, *, keep_cordon: bool) -> None:
    """The conditions go first, since only the hand-over's annotation tells that one of them is ours."""
    path = f"{NODES}/{name}"
    item = await api.find(path)
    if item and (conditions := removal(item).conditions):
        await api.call("PATCH", f"{path}/status", handover_marks.without_conditions(conditions), kind=STRATEGIC)
    await _patch_latest(api, path, lambda item: removal(item, keep_cordon=keep_cordon).patch)


async def _remove_finalizer(api: Api, path: str) -> None:
    def patch(item: Json) -> Json:
        kept = [each for each in item["metadata"].get("finalizers", ()) if each != names.FINALIZER]
        return {"metadata": {"finalizers": kept}}

    await _patch_latest(api, path, patch)


async def _patch_latest(api: Api, path: str, patch: Callable[[Json], Json]) -> None:
    """Patch an object at the version that was read, since a list of taints or finalizers is replaced as a whole."""
    for tries_left in reversed(range(_TRIES)):
        item = await api.find(path)
        if item is None or not (body := patch(item)):
            return
        try:
            await api.patch(path, int(item["metadata"]["resourceVersion"]), body)
            return
        except ApiError as error:
            if error.status != 409 or not tries_left:
                raise
        await asyncio.sleep(0.1)
