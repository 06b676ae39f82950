"""What the remediator expects of an API server, asked of the in-memory one and, in the lab, of the real one."""

import asyncio
import contextlib
import functools
from datetime import UTC, datetime

import pytest

from remediator.cluster import api, names
from remediator.cluster.api import MERGE, NODES, STRATEGIC, ApiError
from tests.cluster.bed import PODS, REPAIRS
from tests.cluster.memory.apiserver import ApiServer
from tests.cluster.memory.loop import VirtualLoop
from tests.cluster.memory.network import Connection

BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"


def repair(name, **metadata):
    spec = {"node": "a", "checks": ["cdi_stale"]}
    return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": name, **metadata}, "spec": spec}


def version(item):
    return int(item["metadata"]["resourceVersion"])


async def refusal(call):
    with pytest.raises(ApiError) as caught:
        await call
    return caught.value


async def watched(server, path, since, **query):
    async with server.watch(path, {"resourceVersion": str(since), **query}, 1) as events:
        return [event async for event in events if event["type"] != "BOOKMARK"]


async def conditional_writes(server):
    path, change = f"{REPAIRS}/one", {"spec": {"checks": ["gpu_missing"]}}
    first = await server.call("POST", REPAIRS, repair("one"))
    assert (await refusal(server.call("POST", REPAIRS, repair("one")))).status == 409
    second = await server.patch(path, version(first), change)
    assert version(second) > version(first)
    assert version(await server.patch(path, version(second), change)) == version(second)
    for part in ("", "/status"):
        assert (await refusal(server.patch(path + part, version(first), change))).status == 409
    stale = {"preconditions": {"resourceVersion": str(version(first))}}
    assert (await refusal(server.call("DELETE", path, stale))).status == 409
    assert await server.find(path) == second
    await server.call("DELETE", path, {"preconditions": {"uid": first["metadata"]["uid"]}})
    assert await server.find(path) is None
    assert (await refusal(server.patch(path, version(second), change))).status == 404


async def only_a_json_patch_ties_a_status_to_a_uid(server):
    path = f"{REPAIRS}/one/status"
    uid = (await server.call("POST", REPAIRS, repair("one")))["metadata"]["uid"]
    other = {"metadata": {"uid": "another"}, "status": {"agent": {"round": 1}}}
    assert (await server.call("PATCH", path, other, kind=MERGE))["status"]["agent"] == {"round": 1}

    report = {"confirmed": True, "plan": {"hash": None}}
    assert (await refusal(server.set_field(path, "another", "/status/agent", report))).status == 422
    written = await server.set_field(path, uid, "/status/agent", report)
    assert written["status"]["agent"] == {"confirmed": True, "plan": {}}


async def status_and_merge_patches(server):
    patch = functools.partial(server.call, "PATCH", kind=MERGE)
    path, defaults = f"{REPAIRS}/one", {"phase": "Pending", "round": 1}
    assert (await server.call("POST", REPAIRS, repair("one") | {"status": {"held": True}}))["status"] == defaults
    assert (await patch(path, {"status": {"held": True}}))["status"] == defaults

    started = "2031-03-03T12:00:00Z"
    status = {"held": True, "round": 2, "agent": {"round": 2}, "attempts": [{"started": started, "ended": None}]}
    written = await patch(f"{path}/status", {"spec": {"checks": ["x"]}, "status": status})
    assert written["spec"]["checks"] == ["cdi_stale"]
    assert written["status"]["attempts"] == [{"started": started}]
    status = {"held": None, "round": None, "attempts": [], "agent": {"confirmed": True, "plan": {"hash": None}}}
    written = await patch(f"{path}/status", {"status": status})
    assert written["status"] == defaults | {"attempts": [], "agent": {"round": 2, "confirmed": True, "plan": {}}}


async def node_conditions(server):
    async def conditions(kind):
        body = {"status": {"conditions": [{"type": names.CONDITION, "status": "True"}]}}
        node = await server.call("PATCH", f"{NODES}/a/status", body, kind=kind)
        return {each["type"] for each in node["status"]["conditions"]}

    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    await server.call("POST", NODES, {"metadata": {"name": "a", "labels": {"only": "one"}}, "status": ready})
    assert await conditions(STRATEGIC) == {"Ready", names.CONDITION}
    assert await conditions(MERGE) == {names.CONDITION}
    node = await server.call("PATCH", f"{NODES}/a", {"metadata": {"labels": {"only": None}}}, kind=MERGE)
    assert "labels" not in node["metadata"]


async def finalizers(server):
    path = f"{REPAIRS}/one"
    await server.call("POST", REPAIRS, repair("one", finalizers=[names.FINALIZER]))
    await server.call("DELETE", path)
    kept = await server.find(path)
    assert "deletionTimestamp" in kept["metadata"]
    answer = await server.patch(path, version(kept), {"metadata": {"finalizers": []}})
    assert (await server.find(path), version(answer)) == (None, version(kept))
    (event,) = await watched(server, REPAIRS, version(kept))
    assert (event["type"], event["object"]["metadata"]["finalizers"]) == ("DELETED", [names.FINALIZER])
    assert version(event["object"]) > version(kept)


async def lists_and_watches(server):
    since = version(await server.call("GET", REPAIRS))
    for name, node in (("r1", "a"), ("r2", "b"), ("r3", "a")):
        await server.call("POST", REPAIRS, repair(name, labels={"node": node}))
    first = await server.call("GET", REPAIRS, query={"limit": "2"})
    rest = await server.call("GET", REPAIRS, query={"limit": "2", "continue": first["metadata"]["continue"]})
    assert [[item["metadata"]["name"] for item in page["items"]] for page in (first, rest)] == [["r1", "r2"], ["r3"]]
    assert not rest["metadata"].get("continue")
    assert len((await server.call("GET", REPAIRS, query={"fieldSelector": "metadata.name=r2"}))["items"]) == 1

    for name, labels in (("r1", {"more": "x"}), ("r2", {"node": "a"}), ("r3", {"node": "b"})):
        await server.call("PATCH", f"{REPAIRS}/{name}", {"metadata": {"labels": labels}}, kind=MERGE)
    events = await watched(server, REPAIRS, since, labelSelector="node=a")
    seen = [f"{event['type']} {event['object']['metadata']['name']}" for event in events]
    assert seen == ["ADDED r1", "ADDED r3", "MODIFIED r1", "ADDED r2", "DELETED r3"]


async def versions_that_the_server_does_not_have(server):
    (event,) = await watched(server, REPAIRS, 1)
    assert (event["type"], event["object"]["code"]) == ("ERROR", 410)
    error = await refusal(server.call("GET", NODES, query={"resourceVersion": str(10**12)}))
    assert (error.status, error.causes) == (504, ("ResourceVersionTooLarge",))


async def evictions(server):
    def evict(name, uid):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return server.call("POST", f"{PODS}/{name}/eviction", body | {"deleteOptions": {"preconditions": {"uid": uid}}})

    uids, running = {}, {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for name in ("free", "kept"):
        spec = {"nodeName": "a", "containers": [{"name": "main", "image": "none"}]}
        pod = await server.call("POST", PODS, {"metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
        await server.call("PATCH", f"{PODS}/{name}/status", {"status": running}, kind=MERGE)
        uids[name] = pod["metadata"]["uid"]
    rule = {"minAvailable": 1, "selector": {"matchLabels": {"app": "kept"}}}
    await server.call("POST", BUDGETS, {"metadata": {"name": "contract"}, "spec": rule})
    for _ in range(100):  # The real budget counts its pods a moment later.
        error = await refusal(evict("kept", uids["kept"]))
        if "has 1 currently" in str(error):
            break
        await asyncio.sleep(0.1)
    assert (error.status, error.causes) == (429, ("DisruptionBudget",))
    assert str(error).endswith("The disruption budget contract needs 1 healthy pods and has 1 currently")
    await server.call("DELETE", f"{BUDGETS}/contract")

    assert (await refusal(evict("free", "another"))).status == 409
    await evict("free", uids["free"])
    assert "deletionTimestamp" in (await server.find(f"{PODS}/free"))["metadata"]
    await server.call("DELETE", f"{PODS}/free", {"gracePeriodSeconds": 0})
    assert (await refusal(evict("free", uids["free"]))).status == 404


CONTRACT = [
    conditional_writes,
    only_a_json_patch_ties_a_status_to_a_uid,
    status_and_merge_patches,
    node_conditions,
    finalizers,
    lists_and_watches,
    versions_that_the_server_does_not_have,
    evictions,
]


@pytest.mark.parametrize("clause", CONTRACT)
def test_the_in_memory_server(clause):
    with contextlib.closing(VirtualLoop()) as loop:
        loop.run_until_complete(clause(Connection(ApiServer(lambda: datetime.now(UTC))).api))


@pytest.mark.lab
@pytest.mark.parametrize("clause", CONTRACT)
def test_the_real_server(bed, clause):
    async def run():
        async with api.connect(bed.cluster.kubeconfig) as server:
            await clause(server)

    asyncio.run(run())
