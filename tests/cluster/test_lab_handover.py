"""A hand-over on a real API server, and the clean-up after the chart has been uninstalled."""

import subprocess
import sys

import pytest

from remediator.cluster import names
from tests.chart.helm import GPU
from tests.cluster.bed import NAMESPACE, NODES, Bed
from tests.cluster.notifications import alert
from tests.host.node import healthy
from tests.lab.cluster import Cluster
from tests.lab.process import wait_for
from tests.repair import faults

pytestmark = pytest.mark.lab

HEALTH, READY = "sagemaker.amazonaws.com/node-health-status", "AcceleratedHardwareReady"
CRD = f"gpurepairs.{names.GROUP}"
ASKED = {
    "enabled": True,
    "after": "0s",
    "labels": {HEALTH: "UnschedulablePendingReplacement"},
    "condition": {"type": READY, "status": False},
}


@pytest.fixture
def own_bed(tmp_path):
    """The test uninstalls the chart, so it cannot share a cluster."""
    (tmp_path / "cluster").mkdir()
    with Cluster(tmp_path / "cluster") as cluster:
        values = {"nodeSelector": {"no": "node"}, "remediator": {"enabled": True, "policy": {"handOver": ASKED}}}
        bed = Bed(cluster, values)
        yield bed
        logs = bed.stop()
        print(logs)


def marks(bed, name):
    node = bed.get(f"{NODES}/{name}")
    annotations = {key for key in node["metadata"].get("annotations", {}) if "alpha.kubernetes.io" not in key}
    conditions = {each["type"]: each["status"] for each in node["status"]["conditions"]}
    return node["metadata"]["labels"], annotations, node["spec"], conditions


def test_nodes_are_handed_over_and_taken_back_and_nothing_outlasts_the_clean_up(own_bed, tmp_path):
    bed, checks = own_bed, {"a": "gpu_needs_replacement", "b": "gpu_needs_replacement", "c": "gpu_needs_reboot"}
    for name, fault in {"a": faults.failed_remap, "b": faults.failed_remap, "c": faults.off_the_bus}.items():
        bed.add_node(name, {HEALTH: "Schedulable"})
        fault(tree := healthy(tmp_path / name))
        bed.agent(name, tree.path)
    before, controller = marks(bed, "a"), bed.controller().ready()
    assert controller.post(*(alert(name, check) for name, check in checks.items())).ok

    def is_handed_over(name):
        labels, annotations, spec, conditions = marks(bed, name)
        assert (conditions.get(names.GIVEN_UP), conditions.get(READY)) == ("True", "False")
        assert (labels[HEALTH], spec) == ("UnschedulablePendingReplacement", {"unschedulable": True})
        return "karpenter.sh/do-not-disrupt" not in annotations

    wait_for("both hand-overs", lambda: is_handed_over("a") and is_handed_over("b"), timeout=120)
    assert controller.metric("node_given_up", hand_over="done", reason="Quarantined") == 2
    bed.kubectl("annotate", "gpurepair", "a-1", f"{names.RELEASE}=true")
    wait_for("a's release", lambda: not marks(bed, "a")[2])
    labels, _, _, conditions = marks(bed, "a")
    assert (labels, set(conditions)) == ({HEALTH: "Schedulable"}, {"Ready", names.CONDITION})
    wait_for("c's fence", lambda: names.FENCE in str(marks(bed, "c")[2]))

    assert "is forbidden" not in bed.stop()
    bed.cluster.helm("uninstall", GPU, "--namespace", NAMESPACE)
    hung = bed.cluster.kubectl("delete", "crd", CRD, "--timeout=2s", check=False)
    assert hung.returncode, "b's finalizer should hold the deletion up"
    command = [sys.executable, "-m", "remediator", "cleanup", f"--kubeconfig={bed.cluster.kubeconfig}"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    print(said)
    assert "node/b: the cordon of b-1" in said
    assert [marks(bed, name) for name in checks] == [before] * 3
    wait_for("the CRD to go", lambda: CRD not in bed.kubectl("get", "crd"))
    assert (
        "none of the remediator's marks" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    )
