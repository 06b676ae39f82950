"""The fence and the wait for jobs, with Kubernetes' own scheduler placing the pods."""

import asyncio
import contextlib
import json
import threading
from datetime import UTC, datetime, timedelta

import pytest
import requests

from exporter.host.gather import Settings
from remediator.cluster import api, names
from remediator.cluster.agent import Agent, Waits
from tests.cluster import simulated_agent
from tests.cluster.bed import FLEET, NAMESPACE, NODES, PODS, REPAIRS
from tests.cluster.notifications import alert
from tests.host.node import GPUS
from tests.lab.process import wait_for
from tests.repair import faults
from tests.repair.simulated import Simulated

pytestmark = pytest.mark.lab

HOSTNAME = "kubernetes.io/hostname"
RESET, MISMATCH = "gpu_needs_reset", "driver_version_mismatch"


def submit(bed, name, gpus, node=None):
    """Hand the scheduler a job's pod. With `node`, no other will do for it."""
    container = {"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
    owner = {"apiVersion": "lab.example/v1", "kind": "Job", "name": name, "uid": "0", "controller": True}
    spec = {"containers": [container], "restartPolicy": "Never", "nodeSelector": node and {HOSTNAME: node}}
    bed.call("POST", PODS, {"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec})


def placed(bed):
    return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in bed.list(PODS)}


def finish(bed, pod):
    bed.call("PATCH", f"{PODS}/{pod}/status", {"status": {"phase": "Succeeded"}})


def is_fenced(node):
    return any(taint["key"] == names.FENCE for taint in node["spec"].get("taints") or ())


def test_no_gpu_pod_lands_on_a_fenced_node_in_any_waiting_state(bed, join):
    tree = join("a", lambda tree: Simulated(tree).set(gpus={GPUS[0]: {"remap_pending": True}}), {HOSTNAME: "a"})
    bed.add_node("b")
    submit(bed, "job", 1, "a")
    wait_for("the scheduler", lambda: placed(bed)["job"])
    bed.agent("a", tree.path)
    probes, controllers = [], []

    def policy(**keys):
        for controller in controllers:
            controller.process.kill()
        controllers[:] = [bed.controller(repairs={"gpu_reset": "approve"}, **keys).ready()]

    def stays_off(repair, phase, reason=None):
        """Submit one more pod. The earlier ones are still there, to take any gap between two states."""
        bed.wait(repair, phase, reason)
        wait_for("the taint", lambda: is_fenced(bed.get(f"{NODES}/a")))
        probes.append(f"probe-{len(probes)}")
        submit(bed, probes[-1], 1, "a")
        conditions = wait_for("the scheduler", lambda: bed.get(f"{PODS}/{probes[-1]}")["status"].get("conditions"))
        assert conditions[0]["status"] == "False"
        assert not any(placed(bed)[probe] for probe in probes)

    policy()
    assert controllers[0].post(alert("a", RESET)).ok
    stays_off("a-1", "AwaitingApproval")
    assert bed.repair("a-1")["status"]["drain"]["pods"] == ["default/job"]
    plan = bed.repair("a-1")["metadata"]["labels"][names.PLAN_LABEL]
    bed.kubectl("annotate", "gpurepairs", "-l", f"{names.PLAN_LABEL}={plan}", f"{names.APPROVE}={plan}")
    stays_off("a-1", "Queued", "Jobs")

    later = datetime.now(UTC) + timedelta(hours=6)
    policy(drain={"waitForJobs": "0s"}, windows=[{"start": f"{later:%H}:00", "end": f"{later:%H}:30"}])
    stays_off("a-1", "AwaitingApproval", "Jobs")
    finish(bed, "job")
    stays_off("a-1", "Queued", "Window")
    bed.kubectl("annotate", "configmap", names.FLEET, f"{names.PAUSED}=for a test")
    stays_off("a-1", "Queued", "Paused")

    upgrade = "nvidia.com/gpu-driver-upgrade-state"
    bed.call("PATCH", f"{NODES}/b", {"metadata": {"labels": {upgrade: "drain"}}, "spec": {"unschedulable": True}})
    bed.add_pod("stuck", "a", volumes=[{"name": "scratch", "emptyDir": {}}])
    policy(timeouts={"drain": "3s"})
    bed.kubectl("annotate", "configmap", names.FLEET, f"{names.PAUSED}-")
    stays_off("a-1", "Queued", "Budget")
    bed.call("PATCH", f"{NODES}/b", {"metadata": {"labels": {upgrade: None}}, "spec": {"unschedulable": None}})
    stays_off("a-1", "Failed", "DrainBlocked")

    policy(fenceOnly=True)
    assert controllers[0].post(alert("a", RESET, starts="again")).ok
    stays_off("a-2", "Refused", "FenceOnly")
    assert controllers[0].metric("fenced_nodes") == 1

    bed.end_pod("stuck")
    Simulated(tree).set(gpus={})  # A person has reset the GPU.
    wait_for("the pods to land", lambda: all(placed(bed)[probe] for probe in probes))
    bed.wait_until_given_back("a")
    assert [line for line in Simulated(tree).commands if " show " not in line] == []


@contextlib.contextmanager
def agents(bed, trees):
    """Run the real agent and engine for many nodes on one thread, since a process for each would take gigabytes."""
    configs = {name: bed.kubeconfig(bed.agent_token(name)) for name in trees}

    async def serve(name):
        engine = simulated_agent.engine(Settings(trees[name].path), unattended=True)
        async with api.connect(configs[name]) as server:
            await Agent(server, NAMESPACE, name, engine, Waits(diagnosis=60, holders=120)).run()

    async def serve_all():
        tasks = [asyncio.create_task(serve(name)) for name in trees]
        while not stop.is_set():
            await asyncio.sleep(0.1)
        for task in tasks:
            task.cancel()

    stop = threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(serve_all()))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def record(bed, path):
    """Return a list that receives every later version of the objects under `path`."""
    since, seen = bed.call("GET", f"{path}?limit=1")["metadata"]["resourceVersion"], []

    def follow():
        with contextlib.suppress(requests.RequestException):
            for event in bed.watch(path, since):
                seen.append(event["object"])

    threading.Thread(target=follow, daemon=True).start()
    return seen


@pytest.mark.timeout(900)
def test_a_mismatch_on_30_of_100_busy_nodes_evicts_no_job_and_is_repaired_as_the_jobs_end(bed, join):
    nodes = [f"gpu-{number:02}" for number in range(100)]
    trees = {name: join(name, faults.upgraded_driver) for name in nodes[:30]}
    for name in nodes[30:]:
        bed.add_node(name)
    for number in range(100):
        submit(bed, f"job-{number}", 8)
    wait_for("the scheduler", lambda: all(placed(bed).values()), 120)
    job_on = {node: pod for pod, node in placed(bed).items()}
    node_versions, pod_versions = record(bed, NODES), record(bed, PODS)

    def phases():
        return {each["spec"]["node"]: each["status"]["phase"] for each in bed.list(REPAIRS)}

    def finish_jobs(some):
        for name in some:
            finish(bed, job_on[name])
        wait_for("the repairs", lambda: all(phases()[name] == "Succeeded" for name in some), 300)

    with agents(bed, trees):
        controller = bed.controller(maxDisrupted="5%").ready()
        wait_for("the webhook", lambda: controller.post(*(alert(name, MISMATCH) for name in trees)).ok)
        gauges = ("repairs_waiting_for_jobs", "fenced_nodes", "unfenced_nodes", "disrupted_nodes")
        wait_for("all to wait", lambda: [controller.metric(name) for name in gauges] == [30, 20, 10, 0], 300)

        fenced = [node["metadata"]["name"] for node in bed.list(NODES) if is_fenced(node)]
        for number in range(10):
            submit(bed, f"next-{number}", 8)
        finish_jobs(fenced[:10])
        assert sorted(phases().values()) == 20 * ["Queued"] + 10 * ["Succeeded"]
        wait_for("the next jobs to start", lambda: all(placed(bed).values()))
        wait_for("the other ten to be fenced", lambda: [controller.metric(name) for name in gauges] == [20, 20, 0, 0])
        finish_jobs([name for name in trees if name not in fenced[:10]])
        bed.wait_until_given_back(*trees)
        wait_for("the ledger", lambda: json.loads(bed.get(FLEET)["data"]["ledger.json"])["fences"] == {})

    def version(item):
        return int(item["metadata"]["resourceVersion"])

    assert not any("deletionTimestamp" in pod["metadata"] for pod in pod_versions), "a job was evicted"
    tainted, most, last_closed = set(), 0, {}
    for node in list(node_versions):
        name = node["metadata"]["name"]
        (tainted.add if is_fenced(node) else tainted.discard)(name)
        most = max(most, len(tainted))
        if is_fenced(node) or names.HOLD in node["metadata"].get("annotations", {}):
            last_closed[name] = version(node)
    assert most == 20
    for pod in pod_versions:
        if pod["metadata"]["name"].startswith("next-") and pod["spec"].get("nodeName"):
            assert version(pod) > last_closed[pod["spec"]["nodeName"]], "a pod landed before its node was repaired"
    assert {simulated_agent.engine(Settings(tree.path)).report()[MISMATCH].status for tree in trees.values()} == {
        "pass"
    }
