"""The guard's timer on a Kubernetes node whose runtime is dead, so that no pod could repair it."""

import pytest

from tests.cluster.test_lab_kubelet import STAND_INS
from tests.lab import images
from tests.lab.node import CONTAINERD_CONFIG, NAME, WITH_NVIDIA_HANDLER, WITHOUT_NVIDIA_HANDLER
from tests.lab.process import wait_for
from tests.unattended import lab

pytestmark = pytest.mark.lab

NAMESPACE = "guarded"
INSIDE = ("--namespace", NAMESPACE)
# The default runtime has lost its table, as when a package's upgrade puts back part of a config.
KILLS_CRI = f"""{WITHOUT_NVIDIA_HANDLER}
[plugins."io.containerd.grpc.v1.cri".containerd]
  default_runtime_name = "nvidia"
"""
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "training", "namespace": NAMESPACE},
    "spec": {
        "nodeName": NAME,
        "runtimeClassName": "nvidia",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
        "containers": [
            {"name": "main", "image": images.BUSYBOX, "imagePullPolicy": "Never", "command": ["sleep", "3600"]}
        ],
    },
}


@pytest.fixture
def node(lab_node):
    host = lab_node.host
    for path, script in STAND_INS.items():
        host.write(path, script, mode=0o755)
    lab.hurry(host)
    lab_node.cluster.namespace(NAMESPACE)
    try:
        yield lab_node
    finally:
        print(lab.journal(host)[-3000:])
        host.run("systemctl", "stop", "nvidia-gpu-guard.timer", "nvidia-gpu-guard.service", check=False)
        host.run("nvidia-gpu-remediator", "setup", "--remove")
        host.run("rm", "-r", *STAND_INS, "/etc/default/nvidia-gpu-guard", "/var/lib/nvidia-gpu-remediator")
        lab_node.configure_containerd(WITH_NVIDIA_HANDLER)
        lab_node.cluster.kubectl("delete", "pods", "--all", *INSIDE)


def running(node, restarts):
    def probe():
        status = node.cluster.get("pod", "training", *INSIDE)["status"]
        (container,) = status.get("containerStatuses") or [{}]
        assert container.get("ready") and container["restartCount"] >= restarts, status
        return True

    wait_for("the pod to run", probe, timeout=120)


def test_a_config_that_kills_cri_is_repaired_by_the_timer_and_the_pods_return(node):
    host = node.host
    node.cluster.create([POD])
    running(node, restarts=0)
    host.write(CONTAINERD_CONFIG, KILLS_CRI)
    host.reboot()
    assert host.run("ctr", "--namespace=k8s.io", "tasks", "list", "--quiet").stdout == ""
    assert lab.one_round(host, "--dry-run")["checks"] == ["containerd_runtime_missing", "containerd_down"]

    host.run("nvidia-gpu-remediator", "setup", "--only=guard")
    lab.says(host, "Repaired and verified: containerd_runtime_missing, containerd_down.")
    running(node, restarts=1)
    assert 'default_runtime_name = "nvidia"' in host.read(CONTAINERD_CONFIG)

    host.run("systemctl", "stop", "containerd")
    lab.says(host, "containerd.service was stopped on purpose")
    assert host.run("systemctl", "is-active", "containerd", check=False).stdout == "inactive\n"
