"""Carries out decisions. These, and intake's two, are all the writes that the controller makes."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from remediator.cluster import clock, codec, fleet, handover_writes, names, validation_pods
from remediator.cluster.api import NODES, STRATEGIC, Api, ApiError, repairs_path
from remediator.cluster.codec import Json
from remediator.cluster.decide.view import (
    Evict,
    HandOver,
    NodeAction,
    Prune,
    PutCondition,
    SetCondition,
    SetFence,
    SetHold,
    SetLedger,
    SetMetadata,
    SetStatus,
    StartValidation,
)
from remediator.cluster.fleet import Ledger
from remediator.cluster.gpurepair import OPEN, Eviction, Phase, Repair, Status
from remediator.cluster.nodes import Node, Pod
from remediator.cluster.state import State

_log = logging.getLogger(__name__)

_EVICTION_PAUSE = 5
_REFUSAL_MEMORY = 120
_MOST_EVICTIONS = 250  # on one GpuRepair
_TRIES = 5
_LONGEST_REFUSAL = 1000
_WARNINGS = {Phase.FAILED, Phase.REFUSED}
_NO_EVENT = {Phase.PENDING, Phase.QUEUED, Phase.VERIFYING}


class Writer:
    def __init__(self, api: Api, state: State) -> None:
        self.finished: Counter[Phase] = Counter()
        self._api, self._state = api, state
        self._repairs = repairs_path(state.namespace)
        self._refusals: dict[str, tuple[float, str]] = {}

    def refusal(self, pod: Pod) -> str:
        return self._refusals.get(pod.uid, (0, ""))[1]

    async def apply(self, action: NodeAction) -> None:
        """Make the write that a decision asks for. Raises ApiError, with 409 if the decision rested on an old view."""
        match action:
            case SetStatus(repair, status):
                await self._patch_repair(repair, {"status": codec.dump(status)}, "/status")
                await self._announce(repair, status)
                if _abandons_its_pod(repair.status, status):
                    await validation_pods.stop_if_running(self._api, repair)
            case StartValidation():
                await self._start_validation(action)
            case SetMetadata(repair, label, finalizers, plan):
                labels = {names.NODE_LABEL: label, names.PLAN_LABEL: plan or None}
                metadata = {"labels": labels, "finalizers": list(finalizers)}
                await self._patch_repair(repair, {"metadata": metadata})
            case Prune(repair):
                only_if = {"preconditions": {"uid": repair.uid, "resourceVersion": str(repair.version)}}
                await self._api.call("DELETE", f"{self._repairs}/{repair.name}", only_if)
            case SetHold():
                await self._set_hold(action)
            case SetFence(node):
                await self._patch_node(node, {"metadata": {"annotations": {}}}, action)
            case SetCondition():
                await self._set_condition(action)
            case PutCondition():
                self._state.nodes.put(await handover_writes.put_condition(self._api, action))
            case HandOver():
                self._state.nodes.put(await handover_writes.hand_over(self._api, action))
            case Evict(pods, owner):
                done = await asyncio.gather(*map(self._evict, pods))
                if owner and any(done):
                    await self._record(owner, [pod for pod, evicted in zip(pods, done, strict=True) if evicted])

    async def create_ledger(self, ledger: Ledger) -> None:
        body = {"metadata": {"name": names.FLEET}, "data": fleet.data(ledger)}
        self._state.fleets.put(await self._api.call("POST", self._state.config_maps_path, body))

    async def set_ledger(self, action: SetLedger) -> None:
        state = self._state
        body: Json = {"data": fleet.data(action.ledger)}
        if action.stop:
            body["metadata"] = {"annotations": {names.PAUSED: action.stop}}
        written = await self._api.patch(f"{state.config_maps_path}/{names.FLEET}", action.fleet.version, body)
        state.fleets.put(written)
        if action.stop:
            _log.error("stopped the fleet", extra={"reason": action.stop})
            about = {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "name": names.FLEET,
                "uid": written["metadata"]["uid"],
            }
            await self._event(about, "FleetStopped", action.stop, warning=True)

    async def _patch_repair(self, repair: Repair, body: Json, part: str = "") -> None:
        self._state.repairs.put(await self._api.patch(f"{self._repairs}/{repair.name}{part}", repair.version, body))

    async def _start_validation(self, action: StartValidation) -> None:
        """Create the pod. A refusal is recorded for whoever reads the GpuRepair, and raised to be tried again."""
        repair, record = action.repair, action.repair.status.validation
        try:
            await validation_pods.start(self._api, action)
        except ApiError as error:
            why = f"It cannot be created: {error}"[:_LONGEST_REFUSAL]
            if record and not record.log and error.status not in (0, 409):
                await self._patch_repair(repair, {"status": {"validation": {"log": why}}}, "/status")
            raise

    async def _set_hold(self, action: SetHold) -> None:
        node = action.node
        ours = {names.HOLD: action.hold and codec.dump_text(action.hold), names.TICKET: str(action.ticket)}
        body: Json = {"metadata": {"annotations": {**action.annotations, **ours}, "labels": dict(action.labels)}}
        if action.unschedulable != node.unschedulable:
            body["spec"] = {"unschedulable": action.unschedulable or None}
        await self._patch_node(node, body, action.fence)
        if action.unschedulable != node.unschedulable:
            _log.info("cordoned" if action.unschedulable else "uncordoned", extra={"node": node.name})

    async def _patch_node(self, node: Node, body: Json, fence: SetFence | None) -> None:
        if fence and fence.ticket != node.fence_ticket:
            body["metadata"]["annotations"][names.FENCE_TICKET] = str(fence.ticket)
        if fence and fence.fenced != node.fenced:
            ours = [{"key": names.FENCE, "effect": "NoSchedule"}] if fence.fenced else []
            body.setdefault("spec", {})["taints"] = [*node.other_taints, *ours] or None
        self._state.nodes.put(await self._api.patch(f"{NODES}/{node.name}", node.version, body))
        if fence and fence.fenced != node.fenced:
            _log.info("fenced" if fence.fenced else "lifted the fence", extra={"node": node.name})

    async def _set_condition(self, action: SetCondition) -> None:
        """Set our condition on a Node. The patch is strategic, since a plain merge would replace the kubelet's."""
        before, wanted = action.node.condition, action.condition
        condition = {"type": names.CONDITION, "status": str(wanted.holds), "reason": wanted.reason}
        condition |= {"message": wanted.message, "lastHeartbeatTime": _stamp()}
        if before is None or before.holds != wanted.holds:
            condition["lastTransitionTime"] = _stamp()
        body = {"status": {"conditions": [condition]}}
        self._state.nodes.put(await self._api.call("PATCH", f"{NODES}/{action.node.name}/status", body, kind=STRATEGIC))

    async def _evict(self, pod: Pod) -> bool:
        """Ask for a pod's eviction, and return whether the API server has agreed."""
        now = clock.monotonic()
        self._refusals = {uid: last for uid, last in self._refusals.items() if now < last[0] + _REFUSAL_MEMORY}
        if pod.uid in self._refusals and now < self._refusals[pod.uid][0] + _EVICTION_PAUSE:
            return False
        eviction: Json = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        eviction["deleteOptions"] = {"preconditions": {"uid": pod.uid}}
        try:
            await self._api.call("POST", f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction", eviction)
        except ApiError as error:
            self._refusals[pod.uid] = (now, str(error))
            return False
        _log.info("evicted", extra={"pod": str(pod), "owner": pod.owner})
        return True

    async def _record(self, repair: Repair, pods: Sequence[Pod]) -> None:
        """Record evictions where the pods' owners will look, and where whoever runs the cluster will."""
        message = (
            f"Evicted from {repair.node} for the repair of {', '.join(repair.attempt.faults or repair.status.faults)}. "
            f"See `kubectl -n {repair.namespace} describe gpurepair {repair.name}`."
        )
        about = (
            {"apiVersion": "v1", "kind": "Pod", "name": p.name, "uid": p.uid, "namespace": p.namespace} for p in pods
        )
        await asyncio.gather(*(self._event(each, "EvictedForGpuRepair", message, warning=True) for each in about))
        for tries_left in reversed(range(_TRIES)):
            latest = self._state.repairs.items.get(repair.name)
            if latest is None or latest.uid != repair.uid:
                return
            known = {each.uid for each in latest.status.evicted}
            news = [Eviction(str(pod), pod.uid, pod.owner, clock.now()) for pod in pods if pod.uid not in known]
            status = replace(latest.status, evicted=(*latest.status.evicted, *news)[-_MOST_EVICTIONS:])
            try:
                await self._patch_repair(latest, {"status": codec.dump(status)}, "/status")
                break
            except ApiError as error:
                if error.status != 409 or not tries_left:
                    raise
            await self._state.repairs.refresh(repair.name)

    async def _announce(self, repair: Repair, status: Status) -> None:
        before = repair.status
        message = status.message
        if status.reason:
            message = f"{status.reason}: {message}" if message else f"{status.reason}:"
        if status.released and not before.released:
            reason, message = "Released", "The node was given back."
        elif status.phase == before.phase:
            return
        elif status.phase == Phase.PENDING and status.attempts != before.attempts:
            reason, message = f"Attempt{status.attempts[-1].outcome.title()}", status.attempts[-1].message
        else:
            reason = status.phase
            if status.phase not in OPEN:
                self.finished[status.phase] += 1
        _log.info(reason, extra={"repair": repair.name, "node": repair.node, "detail": message})
        if reason not in _NO_EVENT:
            about = {"apiVersion": names.API_VERSION, "kind": names.KIND, "name": repair.name, "uid": repair.uid}
            await self._event(about, reason, message, warning=reason in (*_WARNINGS, "AttemptFailed"))

    async def _event(self, about: Json, reason: str, message: str, warning: bool) -> None:
        namespace = about.get("namespace", self._state.namespace)
        event = {
            "metadata": {"name": f"{about['name'][:200].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": about | {"namespace": namespace},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": "nvidia-gpu-remediator"},
            "firstTimestamp": _stamp(),
            "lastTimestamp": _stamp(),
            "count": 1,
        }
        try:
            await self._api.call("POST", f"/api/v1/namespaces/{namespace}/events", event)
        except ApiError as error:
            _log.warning("cannot record an event", extra={"error": str(error)})


def _abandons_its_pod(before: Status, after: Status) -> bool:
    """Return whether the repair ends while its validation pod may still hold the GPUs."""
    is_leaving = before.phase == Phase.VERIFYING and after.phase != Phase.VERIFYING
    return is_leaving and after.validation is not None and not after.validation.result


def _stamp() -> str:
    return f"{clock.now():%Y-%m-%dT%H:%M:%SZ}"
