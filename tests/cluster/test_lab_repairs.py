"""Real controllers and agents on a real API server. The nodes are fixture trees, with the real engine on them."""

import json
import time

import pytest

from remediator.cluster import names
from tests.cluster.bed import EIGHT_GPUS, FLEET, NAMESPACE, NODES, PODS, REPAIRS, Cordons
from tests.cluster.notifications import alert
from tests.cluster.simulated_agent import STALL, STALLED
from tests.lab.process import wait_for
from tests.repair import faults, simulated
from tests.repair.simulated import Simulated

pytestmark = pytest.mark.lab

XID = {"alertname": "NvidiaGpuXidCritical"}


def ran(tree, word):
    return sum(word in line.split() for line in Simulated(tree).commands)


def files(tree):
    found = (path for path in tree.path.rglob("*") if "simulated" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in found}


def version(bed, node):
    return bed.get(f"{NODES}/{node}")["metadata"]["resourceVersion"]


def test_a_reset_from_the_alert_to_what_an_operator_sees(bed, join):
    plugin = "nvidia.com/gpu.deploy.device-plugin"
    tree = join("a", faults.gsp_timeout, {plugin: "true"})
    tree.write(STALL)
    bed.add_pod("training", "a")
    bed.add_pod("web", "a", gpus=0)
    socket = {"volumes": [{"name": "socket", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}]}
    bed.add_pod("nvidia-plugin", "a", gpus=0, owner="DaemonSet", **socket)
    bed.agent("a", tree.path)
    controller = bed.controller().ready()
    assert controller.post(alert("a", **XID)).ok

    bed.wait_for_eviction("training")
    assert not ran(tree, "--gpu-reset")
    bed.end_pod("training")
    wait_for("the reset", lambda: ran(tree, "--gpu-reset"))
    node = bed.get(f"{NODES}/a")
    assert node["spec"]["unschedulable"]
    assert node["metadata"]["labels"] == {plugin: "paused-for-gpu-repair", names.PAUSE_LABEL: "true"}
    assert node["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"
    assert controller.metric("disrupted_nodes") == 1
    conditions = {"Ready": "True", "GpuRepair": "True"}
    assert {each["type"]: each["status"] for each in node["status"]["conditions"]} == conditions

    tree.remove(STALL)
    bed.wait_for_eviction("nvidia-plugin")
    bed.end_pod("nvidia-plugin")
    assert bed.wait("a-1", "Verifying")["held"]
    bed.add_pod("nvidia-plugin", "a", gpus=0, owner="DaemonSet", **socket)
    bed.wait("a-1", "Succeeded")
    bed.wait_until_given_back("a")
    assert bed.get(f"{NODES}/a")["metadata"]["labels"] == {plugin: "true"}
    assert "deletionTimestamp" not in bed.get(f"{PODS}/web")["metadata"]

    header, row = (line.split() for line in bed.kubectl("get", "gpurepairs").splitlines())
    assert header == ["NAME", "NODE", "CHECKS", "PHASE", "REASON", "FENCE", "AGE"]
    assert row[:4] == ["a-1", "a", '["gpu_needs_reboot","gpu_needs_reset"]', "Succeeded"]
    described = bed.kubectl("describe", "gpurepair", "a-1")
    print(described)
    plan, _, events = described.partition("Events:")
    assert all(text in plan for text in ("Evidence:", "Xid 119", "Steps:", " done", "Evicted:", "default/training"))
    assert (
        "EvictedForGpuRepair"
        in bed.cluster.kubectl("get", "events", "--field-selector=involvedObject.name=training").stdout
    )
    assert [line.split()[1] for line in events.splitlines()[3:]] == ["Draining", "Repairing", "Succeeded"]
    assert controller.metric("repairs_finished_total", phase="Succeeded") == 1


def lost_gpu_on_an_immutable_host(tree):
    faults.off_the_bus(tree)
    tree.os("bottlerocket")


def test_nothing_is_touched_without_a_fault_that_is_ours_to_mend(bed, join):
    trees = {
        "healthy": join("healthy"),
        "application": join("application", lambda tree: faults.xid(tree, 13)),
        "immutable": join("immutable", lost_gpu_on_an_immutable_host),
    }
    before = {name: (files(tree), version(bed, name)) for name, tree in trees.items()}
    for name, tree in trees.items():
        bed.agent(name, tree.path)
    controller = bed.controller(automatic=True).ready()
    forged = [
        alert("healthy", check) for check in ("gpu_needs_reboot", "driver_files_missing", "gpu_needs_replacement")
    ]
    stale = alert("healthy", starts="2020-01-01T00:00:00Z", alertname="NvidiaGpuLost")
    others = [
        alert("application", **XID),
        alert("immutable", **XID),
    ]
    assert controller.post(*forged, stale, *others).ok

    bed.wait("healthy-1", "NotNeeded")
    bed.wait("application-1", "NotNeeded")
    assert "Bottlerocket" in bed.wait("immutable-1", "Refused")["message"]
    wait_for("the fence", lambda: bed.repair("immutable-1")["status"].get("fence") == "Fenced")
    assert [files(tree) == before[name][0] for name, tree in trees.items()] == [True, True, True]
    assert [version(bed, name) == before[name][1] for name in trees] == [True, True, False]
    assert [line for tree in trees.values() for line in Simulated(tree).commands if " show " not in line] == []


def test_an_agent_can_report_on_its_own_node_and_do_nothing_else(bed, join):
    for name in "ab":
        join(name)
    assert bed.controller().ready().post(alert("a", **XID), alert("b", **XID)).ok
    token, report = bed.agent_token("a"), {"status": {"agent": {"round": 1}}}

    def answer(method, path, body=None, token=token):
        return bed.call(method, path, body, token, check=False).get("code", 200)

    wait_for("the admission policy", lambda: answer("PATCH", f"{REPAIRS}/b-1/status?dryRun=All", report) == 403)
    assert answer("PATCH", f"{REPAIRS}/a-1/status", report) == 200
    assert answer("PATCH", f"{REPAIRS}/a-1/status", report, bed.service_token("nvidia-gpu-exporter-agent")) == 403
    approval = {"metadata": {"annotations": {names.APPROVE: "hash"}}}
    for method, path, body in [
        ("PATCH", f"{REPAIRS}/a-1", approval),
        ("PATCH", f"{REPAIRS}/a-1/status", {"status": {"phase": "Repairing"}}),
        ("PATCH", f"{REPAIRS}/a-1/status", {"status": {"held": True}}),
        ("PATCH", f"{REPAIRS}/b-1/status", report | {"spec": {"node": "a"}}),
        ("POST", REPAIRS, {"metadata": {"name": "mine"}}),
        ("DELETE", f"{REPAIRS}/a-1", None),
        ("PATCH", f"{NODES}/a", {"spec": {"unschedulable": True}}),
        ("PATCH", FLEET, {"data": None}),
        ("GET", f"/api/v1/namespaces/{NAMESPACE}/secrets", None),
        ("GET", PODS, None),
    ]:
        assert answer(method, path, body) == 403, (method, path, body)

    bed.call("PATCH", f"{REPAIRS}/a-1/status", {"status": {"reason": "Set"}})
    assert answer("PATCH", f"{REPAIRS}/a-1/status", {"status": {"agent": {"plan": {"refused": "x" * 1001}}}}) == 422
    answer("PATCH", f"{REPAIRS}/a-1/status", approval | {"spec": {"checks": ["cdi_stale"]}})
    repair = bed.repair("a-1")
    assert ("annotations" in repair["metadata"], repair["spec"]["checks"][0]) == (False, "gpu_needs_reboot")


@pytest.mark.parametrize("victim", ["controller", "agent", "api"])
def test_a_failure_in_every_phase_costs_no_budget_reboot_or_cordon(bed, join, victim):
    """Two nodes need a reboot. The first is stopped in each phase, where the victim dies and comes back."""
    trees = {name: join(name, faults.off_the_bus) for name in "ab"}
    trees["a"].write(STALL)
    bed.add_pod("training", "a")
    bed.call("PATCH", f"{NODES}/a/status", {"status": {"allocatable": {"nvidia.com/gpu": "7"}}})
    cordons = Cordons(bed)
    with bed.link() as link:
        controllers = [bed.controller(link=link) for _ in range(1 if victim == "controller" else 2)]
        bed.agent("b", trees["b"].path, link)
        assert all(controller.ready().post(alert("a", **XID), alert("b", **XID)).ok for controller in controllers)
        agents = []

        def fail_in(phase, then):
            """`then` lets the repair move on, and happens while the victim is away."""
            bed.wait("a-1", phase)
            if victim == "api":
                with link.cut():
                    then()
                    time.sleep(0.5)
                return
            doomed = [controllers[0].process] if victim == "controller" else list(agents)
            for process in doomed:
                process.kill()
            then()
            for process in doomed:
                process.start()

        def pause_and_approve():
            bed.kubectl("annotate", "configmap", names.FLEET, f"{names.PAUSED}=for a test")
            bed.approve("a-1")

        def finish_the_drain():
            bed.approve("b-1")
            bed.end_pod("training")

        fail_in("Pending", lambda: agents.append(bed.agent("a", trees["a"].path, link)))
        bed.wait("b-1", "AwaitingApproval")
        fail_in("AwaitingApproval", pause_and_approve)
        fail_in("Queued", lambda: bed.kubectl("annotate", "configmap", names.FLEET, f"{names.PAUSED}-"))
        bed.wait_for_eviction("training")
        fail_in("Draining", finish_the_drain)
        wait_for("the reboot", trees["a"].at(STALLED).exists)
        fail_in("Repairing", lambda: trees["a"].remove(STALL))
        bed.wait("b-1", "Queued", "Budget")
        fail_in("Verifying", lambda: bed.call("PATCH", f"{NODES}/a/status", {"status": {"allocatable": EIGHT_GPUS}}))
        for name in trees:
            bed.wait(f"{name}-1", "Succeeded")
        bed.wait_until_given_back(*trees)
    assert (cordons.most, [ran(tree, "reboot") for tree in trees.values()]) == (1, [1, 1])
    assert len(bed.list(REPAIRS)) == 2


def test_a_repair_runs_to_its_end_while_the_api_server_is_away(bed, join):
    tree = join("a", faults.gsp_timeout)
    tree.write(STALL)
    with bed.link() as link:
        agent = bed.agent("a", tree.path, link)
        assert bed.controller().ready().post(alert("a", **XID)).ok
        wait_for("the reset", tree.at(STALLED).exists)
        with link.cut():
            agent.kill()
            tree.remove(STALL)
            agent.start()
            wait_for("the journal", lambda: simulated.engine(tree).runs()[-1].state == "succeeded")
            bed.wait("a-1", "Repairing")
        bed.wait("a-1", "Succeeded")


def test_a_disruption_budget_is_respected_and_named(bed, join):
    tree = join("a", faults.gsp_timeout)
    bed.call("PATCH", f"{NODES}/a", {"spec": {"unschedulable": True}})
    bed.add_pod("inference", "a")
    bed.cluster.kubectl("create", "poddisruptionbudget", "keep-one", "--selector=app=inference", "--min-available=1")
    wait_for("the budget", lambda: bed.cluster.get("pdb", "keep-one")["status"]["currentHealthy"])
    bed.agent("a", tree.path)
    assert bed.controller(timeouts={"drain": "4s"}).ready().post(alert("a", **XID)).ok
    bed.approve("a-1")  # since somebody has cordoned the node

    message = bed.wait("a-1", "Failed", "DrainBlocked")["message"]
    assert all(name in message for name in ("default/inference", "keep-one"))
    wait_for("our marks to go", lambda: names.HOLD not in bed.get(f"{NODES}/a")["metadata"]["annotations"])
    assert bed.get(f"{NODES}/a")["spec"]["unschedulable"], "it was somebody else's cordon"
    assert (ran(tree, "--gpu-reset"), "deletionTimestamp" in bed.get(f"{PODS}/inference")["metadata"]) == (0, False)


def test_failures_stop_the_fleet_and_a_quarantine_holds_until_a_person_acts(bed, join):
    trees = {"a": join("a", faults.gsp_timeout), "b": join("b", faults.stale_cdi)}
    Simulated(trees["a"]).set(fails={"nvidia-smi --gpu-reset": [1, "the reset failed"]})
    Simulated(trees["b"]).set(fails={"nvidia-ctk": [1, "no space left on device"]})
    for name, tree in trees.items():
        bed.agent(name, tree.path)
    controller = bed.controller(retryAfter="0s", attempts=1).ready()

    assert controller.post(alert("a", **XID)).ok
    status = bed.wait("a-1", "Failed", "Quarantined")
    assert [attempt["outcome"] for attempt in status["attempts"]] == ["failed", "succeeded"]
    assert bed.get(f"{NODES}/a")["spec"]["unschedulable"]
    assert simulated.engine(trees["a"]).report()["gpu_needs_replacement"].status == "fail"

    assert controller.post(alert("b", "cdi_stale")).ok
    assert "no space left" in bed.wait("b-1", "Failed", "RepairFailed")["message"]
    wait_for("the fleet to stop", lambda: controller.metric("fleet_stopped"))
    bed.kubectl("delete", "gpurepair", "b-1")
    assert controller.post(alert("b", "cdi_stale")).ok
    assert "(a, b)" in bed.wait("b-1", "Queued", "Paused")["message"]
    assert controller.metric("repair_phase_start_timestamp_seconds", node="a", reason="Quarantined", held="true")

    Simulated(trees["b"]).set(fails={})
    bed.kubectl("annotate", "configmap", names.FLEET, f"{names.PAUSED}-")
    bed.kubectl(*status["message"].partition("kubectl ")[2].split())
    bed.wait("b-1", "Succeeded")
    bed.wait_until_given_back("a", "b")
    wait_for(
        "the node to hear", lambda: simulated.engine(trees["a"]).report()["gpu_needs_replacement"].status != "fail"
    )


def test_it_waits_for_kured_and_a_lost_node_keeps_its_place_until_its_repair_is_deleted(bed, join):
    trees = {name: join(name, faults.off_the_bus) for name in "ab"}
    trees["a"].write(STALL)
    template = {
        "metadata": {"labels": {"a": "k"}},
        "spec": {"nodeName": "none", "containers": [{"name": "k", "image": "none"}]},
    }
    lock = {"weave.works/kured-node-lock": json.dumps({"nodeID": "elsewhere"})}
    kured = {
        "metadata": {"name": "kured", "annotations": lock},
        "spec": {"selector": {"matchLabels": {"a": "k"}}, "template": template},
    }
    daemon_sets = "/apis/apps/v1/namespaces/kube-system/daemonsets"
    bed.call("POST", daemon_sets, kured)
    agents = {name: bed.agent(name, tree.path) for name, tree in trees.items()}
    bed.controller(automatic=True, timeouts={"repair": "5s"}).ready()
    for name in trees:  # by hand, with no alert
        spec = {"node": name, "checks": ["gpu_needs_reboot"]}
        bed.call(
            "POST",
            REPAIRS,
            {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": name}, "spec": spec},
        )
    for name in trees:
        bed.wait(name, "Queued", "Kured")
    bed.call("DELETE", f"{daemon_sets}/kured")

    wait_for("the reboot", lambda: ran(trees["a"], "reboot"))
    agents["a"].kill()
    assert bed.wait("a", "Failed", "NodeLost")["held"]
    bed.call("DELETE", FLEET)
    wait_for("a new ledger", lambda: '"node":"a"' in bed.get(FLEET)["data"]["ledger.json"])
    bed.wait("b", "Queued", "Budget")
    bed.kubectl("delete", "gpurepair", "a")
    bed.wait("b", "Succeeded")
    bed.wait_until_given_back("a", "b")


@pytest.mark.parametrize(("fault", "command"), [(faults.gsp_timeout, "--gpu-reset"), (faults.off_the_bus, "reboot")])
def test_a_cancelled_repair_keeps_its_cordon_until_the_node_has_stopped(bed, join, fault, command):
    tree = join("a", fault)
    tree.write(STALL)
    bed.agent("a", tree.path)
    assert bed.controller(automatic=True).ready().post(alert("a", **XID)).ok
    wait_for(command, lambda: ran(tree, command))
    bed.kubectl("annotate", "gpurepair", "a-1", f"{names.CANCEL}=true")
    wait_for("the agent to be told", lambda: bed.wait("a-1", "Repairing").get("cancelling"))
    time.sleep(1.5)
    assert bed.get(f"{NODES}/a")["spec"]["unschedulable"]
    tree.remove(STALL)
    bed.wait_until_given_back("a")
    status = bed.repair("a-1")["status"]
    counted_as = ("succeeded", "cancelled") if command == "reboot" else ("cancelled",)  # Its last steps may come first.
    assert (status["phase"], status["attempts"][0]["outcome"] in counted_as) == ("Cancelled", True)
    assert Simulated(tree).is_active(simulated.PERSISTENCED) == (command != "reboot"), "what was stopped runs again"
