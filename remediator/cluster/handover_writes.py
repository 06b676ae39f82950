"""Carries out the decisions of `decide/handover.py`. Each returns the Node as it is afterwards."""

import logging

from remediator.cluster import clock, codec, handover_marks, names
from remediator.cluster.api import NODES, STRATEGIC, Api
from remediator.cluster.codec import Json
from remediator.cluster.decide.view import HandOver, PutCondition
from remediator.cluster.handover_marks import HandedOver
from remediator.cluster.handover_policy import HandOverPolicy

_log = logging.getLogger(__name__)


async def put_condition(api: Api, action: PutCondition) -> Json:
    node, wanted = action.node, action.condition
    body = handover_marks.without_conditions([action.type])
    if wanted:
        now = f"{clock.now():%Y-%m-%dT%H:%M:%SZ}"
        condition = {"type": action.type, "status": str(wanted.holds), "reason": wanted.reason}
        condition |= {"message": wanted.message, "lastHeartbeatTime": now}
        if action.type != names.GIVEN_UP or node.given_up_since is None:
            condition["lastTransitionTime"] = now
        body = {"status": {"conditions": [condition]}}
    body["metadata"] = {"resourceVersion": str(node.version)}
    return await api.call("PATCH", f"{NODES}/{node.name}/status", body, kind=STRATEGIC)


async def hand_over(api: Api, action: HandOver) -> Json:
    """Write the marks or take them back. The Node is read first, as the controller keeps few labels of each."""
    node, path = action.node, f"{NODES}/{action.node.name}"
    item = await api.call("GET", path)
    labels, annotations = item["metadata"].get("labels", {}), item["metadata"].get("annotations", {})
    if action.policy:
        record = HandedOver(
            time=clock.now(),
            labels=handover_marks.written(action.policy.labels, labels),
            annotations=handover_marks.written(action.policy.annotations, annotations),
            condition=_free_condition(action.policy, item),
        )
        ours = {names.HANDED_OVER: codec.dump_text(record)}
        metadata: Json = {"labels": dict(action.policy.labels), "annotations": {**action.policy.annotations, **ours}}
    else:
        record = node.handed_over or HandedOver()
        metadata = {
            "labels": handover_marks.restored(record.labels, labels),
            "annotations": handover_marks.restored(record.annotations, annotations) | {names.HANDED_OVER: None},
        }
    written = await api.patch(path, node.version, {"metadata": metadata})
    _log.info("handed over" if action.policy else "took the hand-over back", extra={"node": node.name})
    return written


def _free_condition(policy: HandOverPolicy, item: Json) -> str:
    """Return the type of the condition to write, or "" if another program keeps one of that type on the Node."""
    wanted = policy.condition
    if wanted is None:
        return ""
    for each in item.get("status", {}).get("conditions", ()):
        if each["type"] == wanted.type and each.get("reason") != wanted.reason:
            about = {"node": item["metadata"]["name"], "condition": wanted.type}
            _log.warning("another program owns this condition, so it is left alone", extra=about)
            return ""
    return wanted.type
