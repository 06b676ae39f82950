"""The validation pod on a real kubelet, and the admission policy that ties the controller to its template."""

import copy
import json

import pytest

from exporter.host import gpu_history
from remediator.cluster import names
from tests.chart.helm import CHART, GPU, HOST, refusal
from tests.chart.test_kubelet import image
from tests.cluster.bed import CONTROLLER, NAMESPACE
from tests.cluster.test_lab_kubelet import given_back, log_xid_119
from tests.lab import gpu_operator, images
from tests.lab.node import NAME
from tests.lab.process import wait_for

pytestmark = pytest.mark.lab

OWN = f"{NAMESPACE}-validation"
INSIDE = ("--namespace", OWN)
SPEC = {
    "hostNetwork": False,
    "terminationGracePeriodSeconds": 1,
    "containers": [
        {
            "name": "test",
            "image": images.BUSYBOX,
            "imagePullPolicy": "Never",
            "command": ["sh", "-c", 'echo "on $NODE: 3 wrong sums"; exit $(cat /verdict/status)'],
            "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            "securityContext": {"allowPrivilegeEscalation": False, "runAsUser": 65535},
            "resources": {"requests": {"cpu": "0.01"}},
            "volumeMounts": [{"name": "verdict", "mountPath": "/verdict"}, {"name": "shm", "mountPath": "/dev/shm"}],
        }
    ],
    "volumes": [
        {"name": "verdict", "hostPath": {"path": "/var/verdict"}},
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1024Ki"}},
    ],
}


def values(spec, **more):
    return {"remediator": {"enabled": True, "policy": {"validation": {"pod": {"spec": spec}}}}, **more}


def repaired(node, name, exit_status):
    """Cause a fault, open its GpuRepair, and return the status with which that ends."""
    node.host.write("/var/verdict/status", str(exit_status))
    log_xid_119(node)
    spec = {"node": NAME, "checks": ["gpu_needs_reset"]}
    repair = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": name}, "spec": spec}
    node.cluster.create([repair], *INSIDE)

    def ended():
        status = node.cluster.get("gpurepair", name, *INSIDE)["status"]
        assert status["phase"] in ("Succeeded", "Failed", "Refused", "NotNeeded"), status
        return status

    return wait_for(f"{name} to end", ended, timeout=300)


@pytest.fixture
def node(lab_node):
    cluster = lab_node.cluster
    cluster.namespace(OWN)
    # Helm keeps the CRD of a release that another test has removed.
    cluster.kubectl("delete", "crd", f"gpurepairs.{names.GROUP}", "--ignore-not-found", "--timeout=60s")
    lab_node.host.run("mkdir", "-p", "/var/verdict")
    lab_node.host.run("rm", "-f", gpu_history.PATH)  # With another test's resets, the GPU would be a repeat offender.
    given = values(SPEC, image=image(images.EXPORTER))
    cluster.helm("install", GPU, CHART, *INSIDE, values=given)
    try:
        with gpu_operator.installed(lab_node):
            yield lab_node
    finally:
        for source in (f"daemonset/{HOST}", f"deployment/{CONTROLLER}"):
            print(cluster.kubectl("logs", source, "--all-containers", "--tail=30", *INSIDE, check=False).stdout)
        cluster.kubectl("delete", "gpurepairs", "--all", "--timeout=60s", *INSIDE, check=False)
        cluster.helm("uninstall", GPU, *INSIDE)
        cluster.kubectl("delete", "crd", f"gpurepairs.{names.GROUP}", "--timeout=60s", check=False)
        cluster.kubectl("uncordon", NAME)
        lab_node.host.run("rm", "-rf", "/var/verdict", gpu_history.PATH)


def test_a_failing_pod_holds_the_node_and_a_passing_one_releases_it(node):
    cluster, boot = node.cluster, node.host.boot_id
    status = repaired(node, "fails", exit_status=1)
    assert (status["phase"], status.get("reason"), status.get("held")) == ("Failed", "TestFailed", True), status
    assert f"Its log ends: on {NAME}: 3 wrong sums" in status["message"]
    assert cluster.get("node", NAME)["spec"]["unschedulable"]
    pod = cluster.get("pod", status["validation"]["pod"], *INSIDE)
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    assert "3 wrong sums" in cluster.kubectl("logs", pod["metadata"]["name"], *INSIDE).stdout

    cluster.kubectl("annotate", "gpurepair", "fails", f"{names.RELEASE}=true", *INSIDE)
    given_back(node)
    wait_for("the release", lambda: cluster.get("gpurepair", "fails", *INSIDE)["status"]["agent"].get("acknowledged"))
    status = repaired(node, "passes", exit_status=0)
    assert (status["phase"], status["validation"]["result"]) == ("Succeeded", "passed"), status
    given_back(node)
    assert node.host.boot_id == boot


def test_the_controller_can_create_no_other_pod(control_plane):
    cluster = control_plane
    cluster.namespace(OWN)
    rendered = cluster.helm(
        "template", GPU, CHART, *INSIDE, "-s", "templates/remediator/validation.yaml", values=values(SPEC)
    )
    cluster.kubectl("create", "--filename=-", input=rendered.stdout)
    cluster.kubectl("create", "serviceaccount", "stronger", *INSIDE)
    (template,) = cluster.get("podtemplates", *INSIDE)

    def refused(change, namespace=OWN):
        spec = copy.deepcopy(template["template"]["spec"]) | {"nodeName": "a", "activeDeadlineSeconds": 5}
        change(spec, spec["containers"][0])
        pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec})
        flags = ("--namespace", namespace, "--dry-run=server", f"--as=system:serviceaccount:{OWN}:{CONTROLLER}")
        return cluster.kubectl("create", "--filename=-", *flags, input=pod, check=False).stderr

    changes = {
        "command": lambda spec, main: main.update(command=["id"]),
        "image": lambda spec, main: main.update(image="another"),
        "arguments": lambda spec, main: main.update(args=["more"]),
        "user": lambda spec, main: main["securityContext"].update(runAsUser=0),
        "escalation": lambda spec, main: main["securityContext"].pop("allowPrivilegeEscalation"),
        "host PID": lambda spec, main: spec.update(hostPID=True),
        "host network": lambda spec, main: spec.update(hostNetwork=True),
        "path": lambda spec, main: spec["volumes"][0]["hostPath"].update(path="/"),
        "account": lambda spec, main: spec.update(serviceAccountName="stronger", serviceAccount="stronger"),
        "token": lambda spec, main: spec.update(automountServiceAccountToken=True),
        "container": lambda spec, main: spec.update(initContainers=[{"name": "more", "image": "another"}]),
    }
    try:
        wait_for("the policy", lambda: "only a copy" in refused(changes["command"]))
        assert refused(lambda spec, main: main["resources"].update(limits={"nvidia.com/gpu": 8})) == ""
        assert [name for name, change in changes.items() if "ValidatingAdmissionPolicy" not in refused(change)] == []
        assert "cannot create resource" in refused(lambda spec, main: None, "default")
    finally:
        cluster.kubectl("delete", "--filename=-", input=rendered.stdout)


@pytest.mark.parametrize(
    "more", [{"nodeName": "a"}, {"serviceAccountName": CONTROLLER}, {"automountServiceAccountToken": True}]
)
def test_the_chart_refuses_a_pod_that_it_cannot_vouch_for(more):
    assert "remediator.policy.validation.pod.spec may" in refusal(values(SPEC | more, fullnameOverride=GPU))
