"""The image on a real kubelet, in a cluster of one node. The agent enters that node from its pod."""

import base64
import contextlib
import io
import json
import shlex
import tarfile
import time
import uuid

import pytest

from exporter.host import history
from remediator.cluster import names
from remediator.cluster.gpurepair import OPEN
from tests.chart.helm import CHART, GPU, HOST
from tests.chart.test_kubelet import image
from tests.cluster.alerting import NOBODY, TOOLS, alerting, alertmanager, merged, release
from tests.cluster.bed import CONTROLLER, NAMESPACE
from tests.host.node import GPUS
from tests.lab import gpu_operator, images
from tests.lab.node import NAME, WITH_NVIDIA_HANDLER, WITHOUT_NVIDIA_HANDLER
from tests.lab.process import wait_for
from tests.lab.tools import tool

pytestmark = pytest.mark.lab

INSIDE = ("--namespace", NAMESPACE)
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_ROWS = "".join(f"GPU-{uuid.UUID(int=number)}, 0000{address}\n" for number, address in enumerate(GPUS, 1))
_NVIDIA_SMI = f"#!/bin/sh\ncat <<END\nuuid, pci.bus_id\n{_ROWS}END\n"
STAND_INS = {"/usr/local/sbin/modprobe": "#!/bin/sh\n", "/usr/local/bin/nvidia-smi": _NVIDIA_SMI}


def ready(node, name):
    def probe():
        (pod,) = node.cluster.get("pods", *INSIDE, f"--selector=app.kubernetes.io/name={name}") or [{"status": {}}]
        assert pod["status"].get("containerStatuses"), pod["status"]
        assert all(each["ready"] for each in pod["status"]["containerStatuses"]), pod["status"]
        return pod

    return wait_for(f"{name} to be ready", probe, timeout=120)


def reaches(node, name, phase):
    def probe():
        status = node.cluster.get("gpurepair", name, *INSIDE)["status"]
        if status["phase"] not in (*OPEN, phase):
            raise RuntimeError(f"{name} has ended without being {phase}: {status}")
        assert status["phase"] == phase, status
        return status

    return wait_for(f"{name} to be {phase}", probe, timeout=180)


@pytest.fixture(scope="module")
def node(lab_node):
    """A release without the remediator, which an upgrade then switches on."""
    cluster, host = lab_node.cluster, lab_node.host
    for name in TOOLS:
        tool(name)
    for path, script in STAND_INS.items():
        host.write(path, script, mode=0o755)
    cluster.kubectl("label", "node", NAME, f"{CONTROL_PLANE}=")
    cluster.namespace(NAMESPACE)
    values = {"image": image(images.EXPORTER), "runtimeClassName": "nvidia", "nodeSelector": {"no": "node"}}
    cluster.helm("install", GPU, CHART, *INSIDE, values=values)
    del values["nodeSelector"]
    values["remediator"] = {"enabled": True, "policy": {"rebootOnlyControlPlane": True}}
    values["host"] = {"hostNetwork": True}  # Prometheus scrapes only the node's loopback address.
    cluster.helm("upgrade", GPU, CHART, *INSIDE, values=values)
    try:
        yield lab_node
    finally:
        cluster.helm("uninstall", GPU, *INSIDE)
        cluster.kubectl("label", "node", NAME, f"{CONTROL_PLANE}-")
        cluster.kubectl("uncordon", NAME)
        host.run("rm", *STAND_INS)
        lab_node.configure_containerd(WITH_NVIDIA_HANDLER)


@pytest.fixture(autouse=True)
def alerts(node, tmp_path):
    """An Alertmanager that calls the webhook. Each test has its own, since a reboot moves the controller."""
    ready(node, HOST)
    webhook = f"{ready(node, CONTROLLER)['status']['podIP']}:9837"
    token = base64.b64decode(node.cluster.get("secret", CONTROLLER, *INSIDE)["data"]["token"]).decode()
    objects = release({"remediator.enabled": True, "remediator.alertmanagerConfig.webhookRoute": True})
    with (
        node.host.network(),
        alertmanager(tmp_path, merged(NOBODY, objects, webhook, token)) as server,
        alerting(tmp_path, NAME, 9836, server),
    ):
        yield server


@pytest.fixture(autouse=True)
def _logs(node):
    yield
    for source in (f"daemonset/{HOST}", f"deployment/{CONTROLLER}"):
        print(node.cluster.kubectl("logs", source, "--all-containers", "--tail=30", *INSIDE, check=False).stdout)


def given_back(node):
    wait_for("the node to be uncordoned", lambda: not node.cluster.get("node", NAME)["spec"].get("unschedulable"))


def test_a_wiped_handler_is_put_back_from_the_pod(node):
    node.configure_containerd(WITHOUT_NVIDIA_HANDLER)
    (attempt,) = reaches(node, f"{NAME}-1", "Succeeded")["attempts"]
    assert (attempt["repairs"], attempt["disruption"]) == (["containerd"], "runtime_restart")
    given_back(node)
    node.cluster.kubectl("delete", "pods", f"--selector=app.kubernetes.io/name={GPU}", *INSIDE)
    assert ready(node, GPU)["spec"]["runtimeClassName"] == "nvidia"


def test_a_cluster_of_one_node_completes_a_reboot(node):
    boot, controller, gpu_pod = node.host.boot_id, ready(node, CONTROLLER), ready(node, GPU)
    record = "4,9000,1000000,-;NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n"
    node.host.run("tee", "--append", "/dev/kmsg", input=record)  # A plain file, in a lab host.
    plan = reaches(node, f"{NAME}-2", "AwaitingApproval")["agent"]["plan"]
    node.cluster.kubectl("annotate", "gpurepair", f"{NAME}-2", f"{names.APPROVE}={plan['hash']}", *INSIDE)
    node.host.wait_for_boot(after=boot)
    rebooted = node.host.boot_id

    assert [each["repairs"] for each in reaches(node, f"{NAME}-2", "Succeeded")["attempts"]] == [["reboot"]]
    given_back(node)
    assert ready(node, CONTROLLER)["metadata"]["uid"] == controller["metadata"]["uid"], "it evicted itself"
    assert ready(node, GPU)["metadata"]["uid"] != gpu_pod["metadata"]["uid"], "the gpu pod was not paused"
    assert node.host.boot_id == rebooted


@pytest.fixture(scope="module")
def operated(node):
    """The same node, with its driver in the GPU Operator's container. The tests that use it come last."""
    with gpu_operator.installed(node):
        yield node


def incidents(node):
    return {repair["metadata"]["name"] for repair in node.cluster.get("gpurepairs", *INSIDE)}


def next_incident(node, before):
    (name,) = wait_for("a new GpuRepair", lambda: incidents(node) - before, timeout=120)
    return name


@contextlib.contextmanager
def paused(node):
    node.cluster.kubectl("annotate", "configmap", names.FLEET, f"{names.PAUSED}=for a test", *INSIDE)
    yield
    node.cluster.kubectl("annotate", "configmap", names.FLEET, f"{names.PAUSED}-", *INSIDE)


def log_xid_119(node):
    node.host.run("rm", "-f", f"{gpu_operator.STATE}/resets")
    microseconds = time.monotonic_ns() // 1000  # later than the mark that an earlier repair has left
    record = f"4,{microseconds // 1000},{microseconds},-;NVRM: Xid (PCI:0000:3b:00): 119, Timeout waiting for GSP!\n"
    node.host.run("tee", "--append", "/dev/kmsg", input=record)


def ends_in_a_verified_reset(node, name, pods):
    (attempt,) = reaches(node, name, "Succeeded")["attempts"]
    assert attempt["repairs"] == ["gpu_reset"]
    outcome, _, fetch = attempt["message"].partition(" To fetch the evidence from the node: ")
    assert outcome == "Repaired and verified: gpu_needs_reset."
    archive = node.cluster.kubectl(*shlex.split(fetch)[1:-2], text=False).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as bundle:
        assert b"Xid (PCI:0000:3b:00): 119" in bundle.extractfile("gpu-bundle/kernel.log").read()
    assert node.host.read(f"{gpu_operator.STATE}/resets") == f"--gpu-reset -i {GPUS[0]}\n"
    assert node.host.exists(f"{gpu_operator.STATE}/persistent")
    given_back(node)
    gpu_operator.offers(node, 2)
    replaced = {app for app, uid in gpu_operator.pods(node).items() if uid != pods[app]}
    assert replaced == {gpu_operator.PLUGIN_POD, "nvidia-mig-manager"}


def test_under_the_operator_xid_119_ends_in_a_verified_reset(operated):
    before, pods = incidents(operated), gpu_operator.pods(operated)
    log_xid_119(operated)
    ends_in_a_verified_reset(operated, next_incident(operated, before), pods)


def test_under_the_operator_a_failed_remap_ends_in_a_quarantine_that_outlasts_an_uncordon(operated, alerts):
    node, failed, before = operated, f"{gpu_operator.STATE}/remap-failed", incidents(operated)
    node.host.write(failed, "")
    alerts.fire({"alertname": "NvidiaGpuRowRemapFailure", "node": NAME, "namespace": NAMESPACE})  # as from the gpu pod
    name = next_incident(node, before)
    status = reaches(node, name, "Failed")
    assert (status["reason"], status["held"]) == ("Quarantined", True)
    assert "serial 1650000000001" in status["attempts"][0]["steps"][0]["detail"]

    node.cluster.kubectl("uncordon", NAME)  # as the Operator's driver manager does at each boot
    wait_for("a new cordon", lambda: node.cluster.get("node", NAME)["spec"].get("unschedulable"))
    node.host.run("rm", failed)
    alerts.silence(node=NAME)
    node.cluster.kubectl("annotate", "gpurepair", name, f"{names.RELEASE}=true", *INSIDE)
    given_back(node)
    wait_for("the node to forget it", lambda: not node.host.exists(history.PATH))


@pytest.mark.slow
def test_under_the_operator_nvidias_own_device_plugin_gets_its_gpu_back(operated):
    """First by a reset, for an Xid that the kernel has logged too. Then by a restart, when no check faults the GPU."""
    node, before = operated, incidents(operated)
    with paused(node):
        gpu_operator.use_real_plugin(node, xid=119)
        gpu_operator.offers(node, 1)
        pods = gpu_operator.pods(node)
        log_xid_119(node)
        name = next_incident(node, before)
        wait_for("its plan", lambda: "gpu_reset" in json.dumps(node.cluster.get("gpurepair", name, *INSIDE)["status"]))
    ends_in_a_verified_reset(node, name, pods)

    before = incidents(node)
    with paused(node):
        gpu_operator.use_real_plugin(node, xid=8)
        gpu_operator.offers(node, 1)
        node.host.run("cp", f"{gpu_operator.STATE}/healthy.yaml", f"{gpu_operator.STATE}/mock.yaml")
    (attempt,) = reaches(node, next_incident(node, before), "Succeeded")["attempts"]
    assert attempt["message"] == "Repaired and verified: device_plugin_unregistered."
    gpu_operator.offers(node, 2)
