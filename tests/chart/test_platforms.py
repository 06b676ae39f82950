"""The files in deploy/values on a real kubelet, whose node has each platform's labels, taints and runtime."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.chart.helm import CHART, GPU, HOST, one, render
from tests.chart.test_kubelet import Release, image
from tests.lab import gpu_node, images, runtime
from tests.lab.cache import PROJECT
from tests.lab.node import NAME, WITH_NVIDIA_HANDLER
from tests.lab.process import wait_for

pytestmark = pytest.mark.lab

FILES = PROJECT / "deploy/values"
DEPLOY = "nvidia.com/gpu.deploy."
LABELS = {
    "nvidia.com/gpu.present": "true",
    **{DEPLOY + name: "true" for name in ("client", "dcgm-exporter", "device-plugin")},
    "kubernetes.azure.com/accelerator": "nvidia",
    "cloud.google.com/gke-accelerator": "nvidia-l4",
}
TAINT = "nvidia.com/gpu=present:NoSchedule"
IMAGES = {"image": image(images.EXPORTER), "test": {"image": image(images.BUSYBOX)}}
ALONE = {"host": {"enabled": False}}
BY_DEFAULT_RUNTIME = ("eks", "eks-bottlerocket", "aks")
OTHERS = ("gpu-operator", "k3s", "gpu-operator-nri", "gke")


def label(node, labels):
    words = [f"{key}-" if value is None else f"{key}={value}" for key, value in labels.items()]
    node.cluster.kubectl("label", "node", NAME, "--overwrite", *words)


@pytest.fixture
def node(lab_node):
    label(lab_node, LABELS)
    lab_node.cluster.kubectl("taint", "node", NAME, TAINT)
    yield lab_node
    lab_node.cluster.kubectl("taint", "node", NAME, f"{TAINT}-")
    label(lab_node, dict.fromkeys(LABELS))


@contextlib.contextmanager
def installed(node, platforms):
    """Install each of {platform: further values}, in a namespace of its own."""

    def install(name):
        release = Release(node, f"platform-{name}")
        release.helm("install", GPU, CHART, f"--values={FILES / name}.yaml", values=IMAGES | platforms[name])
        return release

    with ThreadPoolExecutor(2) as pool:
        releases = list(pool.map(install, platforms))
        try:
            yield releases
        finally:
            list(pool.map(lambda release: release.helm("uninstall", GPU), releases))


def reads_gpus(release):
    return release.scrape(GPU)["nvidia_smi_last_collect_success"] == [({}, 1)]


def running(release):
    """The uid of each pod, by its DaemonSet."""
    pods = release.node.cluster.get("pods", *release.inside)
    return {pod["metadata"]["labels"]["app.kubernetes.io/name"]: pod["metadata"]["uid"] for pod in pods}


def test_every_file_is_tested_here_and_says_what_has_run():
    assert {path.stem for path in FILES.iterdir()} == {*BY_DEFAULT_RUNTIME, *OTHERS}
    for path in FILES.iterdir():
        assert render(yaml.safe_load(path.read_text())) != render()
        assert "# What has run: " in path.read_text()
        assert path.name in (PROJECT / "docs/install.md").read_text()


def test_the_gpu_pod_makes_way_for_the_operator_and_the_host_pod_stays(node):
    """K3s's file does not select the client label, and so stands for any release under an Operator before 26.7."""
    with installed(node, {"gpu-operator": {}, "k3s": ALONE}) as (current, older):
        assert reads_gpus(current) and reads_gpus(older)
        assert current.pod(GPU)["spec"]["nodeSelector"][DEPLOY + "client"] == "true"  # the Operator waits for these
        assert DEPLOY + "client" not in current.pod(HOST)["spec"]["nodeSelector"]
        host_pod = {HOST: running(current)[HOST]}

        def pause(labels):
            label(node, {DEPLOY + name: value for name, value in labels.items()})
            wait_for(f"the gpu pods to leave for {labels}", lambda: not running(older) and running(current) == host_pod)
            label(node, {DEPLOY + name: "true" for name in labels})
            assert reads_gpus(current) and reads_gpus(older)

        pause({"dcgm-exporter": "paused-for-driver-upgrade", "client": "paused-for-gpu-repair"})
        pause({"client": "paused-for-mig-change"})


def test_a_deploy_label_in_the_users_affinity_does_not_pause_the_host_pod_either():
    def affinity(*values):
        terms = [{"matchExpressions": [{"key": DEPLOY + "dcgm", "operator": "In", "values": list(values)}]}]
        return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}

    host = one(render({"affinity": affinity("true")}), "DaemonSet", HOST)["spec"]["template"]["spec"]
    assert host["affinity"] == affinity(
        "true", "paused-for-driver-upgrade", "paused-for-mig-change", "paused-for-gpu-repair"
    )


@pytest.mark.slow
def test_platforms_whose_default_runtime_is_nvidias(node):
    node.configure_containerd(WITH_NVIDIA_HANDLER.replace("/usr/bin/lab-runc", "/usr/bin/nvidia-container-runtime"))
    try:
        with installed(node, dict.fromkeys(BY_DEFAULT_RUNTIME, ALONE)) as releases:
            assert [reads_gpus(release) for release in releases] == [True] * 3
            lines = releases[1].execute(GPU, "cat", "/proc/1/status").splitlines()
            status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
            sys_admin = 1 << 21
            assert (int(status["CapBnd"], 16), int(status["CapEff"], 16)) == (sys_admin, 0)
    finally:
        node.configure_containerd(WITH_NVIDIA_HANDLER)


@pytest.mark.slow
def test_a_pod_that_starts_before_its_gpus_are_there_starts_again(node):
    libraries = "/home/kubernetes/bin/nvidia/lib64"
    with installed(node, {"gke": ALONE, "gpu-operator-nri": ALONE}) as (gke, nri):
        for release in (gke, nri):
            wait_for("the hook to fail", lambda r=release: "FailedPostStartHook" in r.kubectl("get", "events"))
        annotation = f"nvidia.cdi.k8s.io/container.{nri.pod(GPU)['spec']['containers'][0]['name']}"
        assert nri.pod(GPU)["metadata"]["annotations"][annotation] == "management.nvidia.com/gpu=all"

        node.host.run("install", "-D", f"--target-directory={libraries}", runtime.STAND_IN)
        node.host.run("mount", "--bind", "/dev/null", "/dev/nvidiactl")  # A privileged pod is given real devices only.
        try:
            assert wait_for("GPUs", lambda: reads_gpus(gke))
            assert gke.pod(GPU)["status"]["containerStatuses"][0]["restartCount"] > 0
        finally:
            node.host.run("umount", "/dev/nvidiactl")
            node.host.run("rm", "--recursive", "/home/kubernetes")


@pytest.mark.parametrize(
    ("name", "bus", "phase", "words"),
    [
        ("not-given", {"hostPath": {"path": f"{gpu_node.KERNEL_VIEW}/sys/bus/pci"}}, "Failed", "was given no GPU"),
        ("no-gpus", {"emptyDir": {}}, "Succeeded", "is on a node that has no NVIDIA GPU"),
    ],
)
def test_helm_test_tells_a_pod_without_gpus_from_a_node_without(lab_node, tmp_path, name, bus, phase, words):
    """A pod's own /sys is this machine's, so a volume gives it the lab node's bus, or an empty one."""
    release = Release(lab_node, name)
    volumes = {"volumes": [{"name": "bus"} | bus], "volumeMounts": [{"name": "bus", "mountPath": "/sys/bus/pci"}]}
    release.helm("install", GPU, CHART, values=IMAGES | ALONE | volumes)
    try:
        address = release.ready(GPU)["status"]["podIP"]
        records = {f"{service}.{name}.svc.cluster.local": address for service in (GPU, f"{GPU}-test")}
        with lab_node.dns(records, tmp_path / "dns.log"):
            said = release.helm("test", GPU, "--logs", "--timeout=60s", check=False)
        assert phase in said and f"the gpu pod at {address} {words}" in said
    finally:
        release.helm("uninstall", GPU)
        release.kubectl("delete", "pod", f"{GPU}-test", "--ignore-not-found")
