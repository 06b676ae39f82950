"""Release 0.1.0, with a repair in each phase, is upgraded with `--reuse-values`.

Its chart, its controller and its agent come from git history. The nodes are fixture trees.
"""

import shutil

import pytest

from remediator.cluster import names
from tests.chart.helm import CHART, GPU, nested
from tests.cluster.alerting import add_operators_pod, alertmanager
from tests.cluster.bed import CONTROLLER, EIGHT_GPUS, NAMESPACE, NODES, PODS, REPAIRS, Bed, Cordons
from tests.cluster.notifications import alert
from tests.cluster.simulated_agent import STALL
from tests.host.node import healthy
from tests.lab.cache import PROJECT
from tests.lab.cluster import Cluster
from tests.lab.fixtures import add_operators_crds
from tests.lab.process import run, wait_for
from tests.repair import faults
from tests.repair.simulated import Simulated

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.timeout(900)]

RELEASE = "36dc1a0"
BUDGET = 3
VALUES = {
    "remediator.enabled": True,
    "remediator.policy.maxDisrupted": BUDGET,
    "remediator.policy.repairs.dev_char_links": "off",
    "prometheusRule.enabled": True,
    "nodeSelector": {"no": "node"},
}
RESET, REBOOT = (faults.gsp_timeout, "gpu_needs_reset"), (faults.off_the_bus, "gpu_needs_reboot")
# Each node is named for the phase that its repair is in at the upgrade. They are brought there in this order.
NODES_BY_PHASE = {
    "NotNeeded": (None, "cdi_stale"),
    "Refused": (faults.missing_links, "dev_char_links_missing"),
    "Cancelled": REBOOT,
    "Failed": (faults.failed_remap, "gpu_needs_replacement"),
    "Succeeded": (faults.stale_cdi, "cdi_stale"),
    "AwaitingApproval": REBOOT,
    "Verifying": RESET,
    "Repairing": RESET,
    "Draining": RESET,
    "Queued": RESET,
    "Pending": (faults.upgraded_driver, "driver_version_mismatch"),
}
ENDED = ("NotNeeded", "Refused", "Cancelled", "Failed", "Succeeded")
OPEN = [phase.lower() for phase in NODES_BY_PHASE if phase not in ENDED]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    archive = ("git", "-C", PROJECT, "archive", f"--output={directory}/all.tar", RELEASE)
    if not shutil.which("git") or run(*archive, check=False).returncode:
        pytest.skip(f"this checkout's history does not have commit {RELEASE}; `git fetch --unshallow` gets it")
    run("tar", "--extract", "--file=all.tar", cwd=directory)
    return directory


@pytest.fixture
def bed(release, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("upgrade")) as cluster:
        add_operators_crds(cluster)
        bed = Bed(cluster, nested(VALUES), source=release)
        try:
            yield bed
        finally:
            print(bed.kubectl("get", "gpurepairs", "--output=wide"), logs := bed.stop())
        assert "Traceback" not in logs
        assert "is forbidden" not in logs


def set_allocatable(bed, node, gpus):
    bed.call("PATCH", f"{NODES}/{node}/status", {"status": {"allocatable": EIGHT_GPUS | {"nvidia.com/gpu": gpus}}})


def fill_every_phase(bed, controller, trees):
    """Return the agents, by node. The pending repair's has not started."""
    agents = {name: bed.agent(name, trees[name].path) for name in trees if name != "pending"}
    trees["repairing"].write(STALL)
    bed.add_pod("training", "draining")
    set_allocatable(bed, "verifying", "0")
    for phase, (_, check) in NODES_BY_PHASE.items():
        name = phase.lower()
        controller.post(alert(name, check)).raise_for_status()
        if phase == "Cancelled":
            bed.wait("cancelled-1", "AwaitingApproval", timeout=180)
            bed.kubectl("annotate", "gpurepair", "cancelled-1", f"{names.CANCEL}=true")
        bed.wait(f"{name}-1", phase, timeout=180)
    bed.wait_for_eviction("training")
    wait_for("the reset to begin", lambda: resets(trees["repairing"]))
    return agents


def resets(tree):
    return sum("--gpu-reset" in line or "reboot" in line.split() for line in Simulated(tree).commands)


def phases(bed):
    return {repair["metadata"]["name"]: repair["status"]["phase"] for repair in bed.list(REPAIRS)}


@pytest.mark.parametrize("agents_too", [False, True], ids=["old agents", "new agents"])
def test_each_repair_is_finished_and_new_alerts_still_arrive(bed, tmp_path, agents_too):
    trees = {}
    for phase, (fault, _) in (NODES_BY_PHASE | {"later": RESET}).items():
        tree = trees[phase.lower()] = healthy(tmp_path / phase)
        Simulated(tree)
        if fault:
            fault(tree)
        bed.add_node(phase.lower())
    cordons, old = Cordons(bed), bed.controller().ready()
    agents = fill_every_phase(bed, old, trees)
    before = phases(bed)
    assert before == {f"{phase.lower()}-1": phase for phase in NODES_BY_PHASE}
    assert bed.kubectl("get", "alertmanagerconfigs", "--output=name")

    old.process.kill()
    bed.cluster.helm("upgrade", GPU, CHART, "--namespace", NAMESPACE, "--reuse-values")
    assert bed.kubectl("get", "alertmanagerconfigs", "--output=name") == "", "no route takes alerts from people"
    deployment = bed.get(f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{CONTROLLER}")
    arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    released, bed.source = bed.source, PROJECT
    bed.controller(*(flag for flag in arguments if flag.startswith("--alertmanager."))).ready()
    if agents_too:
        for name, agent in agents.items():
            agent.kill()
            bed.agent(name, trees[name].path)
    else:
        bed.source = released

    # Each is let go on from where it stood.
    bed.agent("pending", trees["pending"].path)
    trees["repairing"].remove(STALL)
    bed.end_pod("training")
    set_allocatable(bed, "verifying", "8")

    def finished(*nodes):
        for node in nodes:
            status = bed.repair(f"{node}-1")["status"]
            if status["phase"] == "AwaitingApproval":
                assert node == "awaitingapproval", status
                bed.kubectl(*status["message"].partition("kubectl ")[2].split())
            assert status["phase"] == "Succeeded", (node, status)
        return True

    wait_for("every open repair", lambda: finished(*OPEN), timeout=240)
    with alertmanager(tmp_path) as server:
        add_operators_pod(bed, "alertmanager-0", server)
        server.fire({"alertname": "NvidiaGpuXidCritical", "node": "later", "namespace": NAMESPACE})
        wait_for("a new alert's repair", lambda: finished("later"), timeout=120)

    ended = [f"{phase.lower()}-1" for phase in ENDED]
    assert [phases(bed)[name] for name in ended] == [before[name] for name in ended]
    assert len(phases(bed)) == len(trees)
    assert bed.get(f"{NODES}/failed")["spec"]["unschedulable"], "the quarantine holds"
    assert cordons.most == BUDGET + 1
    # A reset that was cut off with its agent is run again.
    expected = dict.fromkeys(("awaitingapproval", "verifying", "draining", "queued", "later"), 1)
    assert {name: resets(trees[name]) for name in expected} == expected
    assert resets(trees["repairing"]) <= 1 + agents_too
    for name in (*OPEN, "later"):
        assert not trees[name].noise().keys() & {"gpu_needs_reset", "gpu_needs_reboot", "driver_version_mismatch"}

    bed.kubectl("annotate", "gpurepair", "failed-1", f"{names.RELEASE}=true")
    bed.wait_until_given_back("failed", "later", *OPEN)
    wait_for("no taint", lambda: not any(bed.get(f"{NODES}/{name}")["spec"].get("taints") for name in OPEN))
    assert [pod["metadata"]["name"] for pod in bed.list(PODS)] == ["alertmanager-0"]
