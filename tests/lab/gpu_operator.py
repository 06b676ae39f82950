"""Lays the lab node out as the GPU Operator does: DaemonSets with its names, labels, mounts and files.

The host is left with no driver library, nvidia-smi or toolkit of its own. The pods are stand-ins. With
`use_real_plugin`, the device plugin is NVIDIA's own, on its mock NVML, from the folder that REAL_NVIDIA names:

    bin/nvidia-device-plugin
    mock/libnvidia-ml.so
"""

import contextlib
import json
import tempfile
from pathlib import Path

from tests.host.node import DRIVER, DRIVER_ROOT, GPUS, LIB, VALIDATIONS
from tests.lab import images, real_toolkit
from tests.lab.cache import unavailable
from tests.lab.node import NAME
from tests.lab.process import run, wait_for

NAMESPACE = "gpu-operator"
INSIDE = ("--namespace", NAMESPACE)
STATE = "/run/nvidia/lab"  # what the stand-in nvidia-smi goes by
DRIVER_POD, PLUGIN_POD = "nvidia-driver-daemonset", "nvidia-device-plugin-daemonset"

_TESTS = Path(__file__).parents[1]
_SCRIPTS = {
    "driver.sh": _TESTS / "lab/operator_pods/driver.sh",
    "nvidia-smi": _TESTS / "lab/operator_pods/nvidia-smi",
    "device_plugin.py": _TESTS / "pods/device_plugin.py",
    "wire.py": _TESTS / "pods/wire.py",
}
_HOSTS_OWN = f"{LIB}/libcuda.so.* {LIB}/libnvidia-ml.so.* /usr/bin/nvidia-ctk /usr/local/bin/nvidia-smi"
_PUT_ASIDE = "/root/own-driver.tar"
_REAL = "/opt/real-plugin"
_IDLE = "trap exit TERM; sleep 86400 & wait"
_HOLD_A_GPU = "exec 3</dev/nvidia0"
_VALIDATE = f"""
mkdir -p {VALIDATIONS}
until [ -e {DRIVER_ROOT}/usr/bin/nvidia-smi ]; do sleep 0.2; done
echo IS_HOST_DRIVER=false >{VALIDATIONS}/driver-ready
for stage in toolkit cuda plugin; do touch {VALIDATIONS}/$stage-ready; done
echo "all validations are successful"; {_IDLE}
"""
_TOOLKIT = f'mkdir -p /run/nvidia/toolkit; echo $$ >/run/nvidia/toolkit/toolkit.pid; echo "Waiting for signal"; {_IDLE}'
_STAND_IN_PLUGIN = f"""
mkdir -p /tmp/tests/pods; cp /lab/*.py /tmp/tests/pods; cd /tmp
{_HOLD_A_GPU}; exec python3 -m tests.pods.device_plugin GPU-0 GPU-1
"""
_REAL_PLUGIN = f"""
export LD_LIBRARY_PATH={_REAL} LD_PRELOAD={_REAL}/no-shutdown.so MOCK_NVML_CONFIG={STATE}/mock.yaml
{_HOLD_A_GPU}; exec {_REAL}/nvidia-device-plugin --device-discovery-strategy=nvml
"""
# Each DaemonSet's name, with the label that places it, its container's name, and what that runs.
_PODS = {
    DRIVER_POD: ("driver", "nvidia-driver-ctr", "exec sh /lab/driver.sh"),
    "nvidia-container-toolkit-daemonset": ("container-toolkit", "nvidia-container-toolkit-ctr", _TOOLKIT),
    "nvidia-operator-validator": ("operator-validator", "nvidia-operator-validator", _VALIDATE),
    PLUGIN_POD: ("device-plugin", "nvidia-device-plugin", _STAND_IN_PLUGIN),
    "nvidia-mig-manager": ("mig-manager", "nvidia-mig-manager", f"{_HOLD_A_GPU}; {_IDLE}"),
}
LABELS = [f"nvidia.com/gpu.deploy.{label}" for label, _, _ in _PODS.values()]


@contextlib.contextmanager
def installed(node):
    host, cluster = node.host, node.cluster
    host.run("sh", "-c", f"tar --create --remove-files --ignore-failed-read --file {_PUT_ASIDE} {_HOSTS_OWN}")
    cluster.namespace(NAMESPACE)
    scripts = {name: path.read_text() for name, path in _SCRIPTS.items()}
    cluster.create([{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "lab"}, "data": scripts}], *INSIDE)
    cluster.create([_daemon_set(name, *details) for name, details in _PODS.items()], *INSIDE)
    cluster.kubectl("label", "node", NAME, *(f"{label}=true" for label in LABELS))
    try:
        wait_for("the validations", lambda: host.exists(f"{VALIDATIONS}/plugin-ready"), timeout=180)
        offers(node, 2)
        yield node
    finally:
        print(cluster.kubectl("logs", "--selector=app", "--prefix", "--tail=15", *INSIDE, check=False).stdout)
        cluster.kubectl("label", "node", NAME, *(f"{label}-" for label in LABELS))
        cluster.kubectl("delete", "namespace", NAMESPACE)
        host.run("umount", "--lazy", "--recursive", DRIVER_ROOT, check=False)
        host.run("sh", "-c", f"rm -rf --one-file-system /run/nvidia /var/log/pods/{NAMESPACE}_*")
        host.run("tar", "--extract", "--file", _PUT_ASIDE, "--directory=/")


def pods(node):
    """Return the UID of each DaemonSet's pod."""
    return {pod["metadata"]["labels"]["app"]: pod["metadata"]["uid"] for pod in node.cluster.get("pods", *INSIDE)}


def offers(node, count):
    """Wait until the kubelet has this many GPUs allocatable."""

    def probe():
        allocatable = node.cluster.get("node", NAME)["status"]["allocatable"]
        assert allocatable.get("nvidia.com/gpu") == str(count), allocatable
        return True

    wait_for(f"{count} GPUs to be allocatable", probe, timeout=180)


def use_real_plugin(node, xid):
    """Start NVIDIA's plugin anew, on a mock whose first GPU reports this Xid until it is reset."""
    folder = real_toolkit.folder()
    if not (folder / "bin/nvidia-device-plugin").exists():
        unavailable("the folder that REAL_NVIDIA names has no bin/nvidia-device-plugin")
    if not node.host.exists(f"{_REAL}/nvidia-device-plugin"):
        node.host.write(f"{_REAL}/libnvidia-ml.so.1", (folder / "mock/libnvidia-ml.so").read_bytes())
        node.host.write(f"{_REAL}/nvidia-device-plugin", (folder / "bin/nvidia-device-plugin").read_bytes(), 0o755)
        node.host.write(f"{_REAL}/no-shutdown.so", _without_shutdown())
    node.host.write(f"{STATE}/healthy.yaml", _mock_config())
    node.host.write(f"{STATE}/mock.yaml", _mock_config(failure={"mode": "ecc_uncorrectable", "xid": {"code": xid}}))
    label, container, _ = _PODS[PLUGIN_POD]
    node.cluster.kubectl("delete", "daemonset", PLUGIN_POD, "--cascade=foreground", *INSIDE)
    node.cluster.create([_daemon_set(PLUGIN_POD, label, container, _REAL_PLUGIN)], *INSIDE)


def _without_shutdown():
    """Return a library that keeps NVML open. The mock forgets a pending Xid when the plugin closes and reopens it."""
    with tempfile.NamedTemporaryFile() as library:
        run("gcc", "-shared", "-fPIC", "-xc", "-", "-o", library.name, input="int nvmlShutdown(void) { return 0; }")
        return Path(library.name).read_bytes()


def _mock_config(**first_gpu):
    devices = [
        {"index": index, "minor_number": index, "uuid": real_toolkit.UUIDS[index], "pci": {"bus_id": address}}
        for index, address in enumerate(GPUS)
    ]
    devices[0] |= first_gpu
    defaults = {"name": "NVIDIA L4", "architecture": "ada", "compute_capability": {"major": 8, "minor": 9}}
    system = {"driver_version": DRIVER, "nvml_version": f"12.{DRIVER}", "cuda_version_major": 12}
    return json.dumps({"version": "1.0", "system": system, "device_defaults": defaults, "devices": devices})


def _daemon_set(name, label, container, script):
    is_driver = name == DRIVER_POD
    shared = {"/run/nvidia": "DirectoryOrCreate", "/dev/nvidia0": "File"}
    if name == PLUGIN_POD:
        shared |= {"/var/lib/kubelet/device-plugins": "Directory", _REAL: "DirectoryOrCreate"}
        shared["/dev/nvidia1"] = "File"  # NVIDIA's mock shows only the GPUs whose device files are there.
    volumes = [
        {"name": f"v{n}", "hostPath": {"path": path, "type": kind}} for n, (path, kind) in enumerate(shared.items())
    ]
    mounts = [{"name": volume["name"], "mountPath": volume["hostPath"]["path"]} for volume in volumes]
    mounts[0]["mountPropagation"] = "Bidirectional" if is_driver else "HostToContainer"
    labels = {"app": name} | ({"app.kubernetes.io/component": "nvidia-driver"} if is_driver else {})
    pod = {
        "nodeSelector": {f"nvidia.com/gpu.deploy.{label}": "true"},
        "hostPID": is_driver,
        "terminationGracePeriodSeconds": 2,
        "volumes": [*volumes, {"name": "lab", "configMap": {"name": "lab"}}],
        "containers": [
            {
                "name": container,
                "image": images.EXPORTER,
                "imagePullPolicy": "Never",
                "command": ["sh", "-c", script.replace("$$", "$$$$")],
                "env": [{"name": "DRIVER_VERSION", "value": DRIVER}],
                "securityContext": {"privileged": True, "runAsUser": 0},
                "volumeMounts": [*mounts, {"name": "lab", "mountPath": "/lab"}],
            }
        ],
    }
    spec = {"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    return {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec}
